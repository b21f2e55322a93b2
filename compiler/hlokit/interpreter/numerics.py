"""Arithmetic where NumPy's differs from XLA's, or where NumPy has none."""

import functools
import math
from typing import Any

import numpy as np

from hlokit.ir import Array, dtypes


def working_type(name: str) -> str:
    """The type to compute in: NumPy is slow at the narrow types, or lacks them."""
    if dtypes.is_float(name) and dtypes.bits(name) < 32:
        return "f32"
    if dtypes.is_integer(name) and dtypes.bits(name) < 8:
        return name[0] + "8"
    return name


def widen(x: Array) -> Array:
    return x.astype(dtypes.to_numpy(working_type(dtypes.from_numpy(x.dtype))), copy=False)


def convert(x: Array, target: str) -> Array:
    """A float saturates as it becomes an integer, and NaN becomes zero."""
    source, dtype = dtypes.from_numpy(x.dtype), dtypes.to_numpy(target)
    if source == target:
        return x
    x = widen(x)
    if dtypes.is_complex(source) and not dtypes.is_complex(target) and target != "pred":
        x = x.real
    if x.dtype.kind != "f" or not dtypes.is_integer(target):
        return x.astype(dtype, copy=False)
    low, high = dtypes.integer_range(target)
    working = dtypes.to_numpy(working_type(target))
    # `high + 1` and `low` are powers of two or zero, and so exact; `high` may not be.
    above, below = x >= float(high + 1), x <= float(low)
    result = np.where(above | below | np.isnan(x), 0, x).astype(working)
    np.copyto(result, working.type(high), where=above)
    np.copyto(result, working.type(low), where=below)
    return result.astype(dtype, copy=False)


def as_signed(x: Array) -> Array:
    return x.view(f"i{x.itemsize}")


def as_unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def total_order(x: Array) -> Array:
    """Integers that order as -NaN < -inf < -0 < +0 < inf < NaN. Other types pass through."""
    name = dtypes.from_numpy(x.dtype)
    if not dtypes.is_float(name) or dtypes.bits(name) < 16:
        x = widen(x)
    if not dtypes.is_float(name):
        return x
    bits = as_signed(x)
    width = 8 * x.itemsize
    key: Array = bits ^ ((bits >> width - 1) & (1 << width - 1) - 1)
    return key


def repack(x: Array, target: str) -> Array:
    """The same little-endian bits, as a flat array of another type."""
    before, after = dtypes.bits(dtypes.from_numpy(x.dtype)), dtypes.bits(target)
    flat = np.ascontiguousarray(x).reshape(-1)
    if before != after and min(before, after) < 8:  # NumPy gives a narrow element a whole byte.
        octets = flat.view(np.uint8).reshape(-1, x.itemsize)
        bits = np.unpackbits(octets, axis=1, count=before, bitorder="little")
        flat = np.packbits(bits.reshape(-1, after), axis=1, bitorder="little").reshape(-1)
    return flat.view(dtypes.to_numpy(target))


def divide_integers(a: Array, b: Array) -> Array:
    """Rounds toward zero. Division by zero gives all ones."""
    quotient = (a - np.fmod(a, b)) // b
    return np.asarray(np.where(b == 0, ~a.dtype.type(0), quotient))


def remainder_integers(a: Array, b: Array) -> Array:
    return np.where(b == 0, a, np.fmod(a, b))


def power_integers(base: Array, exponent: Array) -> Array:
    """A negative power is 0 unless the base is 1 or -1."""
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), base.dtype.type(0), result)


def power_floats(base: Array, exponent: Array) -> Array:
    """NumPy may take a square root for the power ½, and so get -0 and -inf wrong."""
    if (halves := exponent == 0.5).any():
        base = np.where(halves & ((base == 0) | np.isinf(base)), np.abs(base), base)
    return np.asarray(np.power(base, exponent))


def multiply_high(a: Array, b: Array, bits: int) -> Array:
    if bits < 64:
        wide = np.dtype(f"{a.dtype.kind}8")
        high = (a.astype(wide) * b.astype(wide)) >> bits
        return np.asarray(high).astype(a.dtype)
    x, y, mask = as_unsigned(a), as_unsigned(b), 0xFFFFFFFF
    first = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    second = (x & mask) * (y >> 32) + (first & mask)
    high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)
    if a.dtype.kind == "i":
        high = high - y * (a < 0) - x * (b < 0)
    return np.asarray(high).astype(a.dtype)


def low_bits(x: Array, bits: int) -> Array:
    """The two's complement of a `bits`-wide integer, unsigned."""
    return as_unsigned(x) if bits >= 8 else as_unsigned(x) & (1 << bits) - 1


def count_leading_zeros(x: Array, bits: int) -> Array:
    smeared = low_bits(x, bits)
    for step in range(bits.bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    count: Array = bits - np.bitwise_count(smeared)
    return count


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def sign(x: Array) -> Array:
    """Keeps the sign of zero."""
    return np.where(x == 0, x, np.sign(x))


def logistic(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def complex_of(real: Array, imaginary: Array) -> Array:
    # `real + 1j * imaginary` would turn an infinite part into NaN.
    dims = np.broadcast_shapes(real.shape, imaginary.shape)
    result = np.empty(dims, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def complex_log1p(z: Array) -> Array:
    """NumPy takes log(1 + z), which loses a small real part."""
    x, y = z.real, z.imag
    near = complex_of(np.log1p(x * (2 + x) + y * y) / 2, np.arctan2(y, 1 + x))
    return np.where(np.abs(z) < 0.5, near, np.log1p(z))


def extremum(ufunc: np.ufunc, a: Array, b: Array) -> Array:
    """`maximum` or `minimum` of floats, in which -0 is less than +0."""
    result = np.asarray(ufunc(a, b))
    for side in (a, b):
        if side.size and not any(side.strides):
            constant = side.flat[0]
            if constant != 0:
                return result
            if ufunc is np.maximum and not np.signbit(constant):
                result += 0  # -0 + 0 is +0.
                return result
    if (equal := a == b).any():
        merge = np.bitwise_and if ufunc is np.maximum else np.bitwise_or
        return np.where(equal, merge(as_signed(a), as_signed(b)).view(a.dtype), result)
    return result


_ERF_STEPS, _ERF_LIMIT = 256, 6


@functools.cache
def _erf_table(dtype: np.dtype[Any]) -> list[Array]:
    """Taylor coefficients of erf at each grid point, the highest first."""
    grid = np.arange(_ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    slope = 2 / math.sqrt(math.pi) * np.exp(-grid * grid)
    table = [np.array([math.erf(x) for x in grid])]
    previous, hermite = np.zeros_like(grid), np.ones_like(grid)
    for n in range(6 if dtype == np.float64 else 3):
        table.append((-1) ** n * hermite * slope / math.factorial(n + 1))
        previous, hermite = hermite, 2 * grid * hermite - 2 * n * previous
    return [row.astype(dtype) for row in reversed(table)]


def erf(x: Array) -> Array:
    magnitude = np.minimum(np.abs(x), _ERF_LIMIT)
    nearest = np.rint(magnitude * _ERF_STEPS)
    offset, index = magnitude - nearest / _ERF_STEPS, nearest.astype(np.intp)
    highest, *rest = _erf_table(x.dtype)
    result = highest.take(index, mode="clip")  # NaN gives any index, and stays in `offset`.
    for row in rest:
        result *= offset
        result += row.take(index, mode="clip")
    signed: Array = np.copysign(result, x)
    return signed


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds to nearest even in a narrower format that has no subnormals."""
    had_exponent, had_mantissa = dtypes.float_bits(x.dtype)
    result = wide = widen(x)
    if mantissa_bits < had_mantissa:
        bits = as_unsigned(wide)
        dropped = int(np.finfo(wide.dtype).nmant) - mantissa_bits
        bits = bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)
        result = (bits >> dropped << dropped).view(wide.dtype)
    if exponent_bits < had_exponent:
        bias = (1 << exponent_bits - 1) - 1
        magnitude = np.abs(result)
        result = np.where(magnitude >= 2.0 ** (bias + 1), np.copysign(np.inf, wide), result)
        result = np.where(magnitude < 2.0 ** (1 - bias), np.copysign(0, wide), result)
    return np.where(np.isnan(wide), wide, result).astype(x.dtype)
