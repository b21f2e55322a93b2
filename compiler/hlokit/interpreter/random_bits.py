"""`rng-bit-generator`, bit for bit as XLA's, and `rng`.

The algorithms are those of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import math

import numpy as np

from hlokit.interpreter import numerics
from hlokit.interpreter.kernels import Context, Kernel, Value, kernel
from hlokit.ir import Array, Instruction, Shape, dtypes

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_LOW = 2**32 - 1


def _halves(x: Array) -> tuple[Array, Array]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _threefry(key: int, counters: Array) -> tuple[Array, Array]:
    keys = [key & _LOW, key >> 32, (key ^ key >> 32 ^ 0x1BD11BDA) & _LOW]
    a, b = _halves(counters)
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group & _LOW)
    return a, b


def _threefry_bits(state: list[int], dims: tuple[int, ...], wide: bool) -> tuple[list[int], Array]:
    key, counter = state[:2]
    # A counter gives two words. They form one u64, or neighbours along one dimension.
    halved = list(dims or (1,))
    axis = next((d for d, size in enumerate(halved) if size % 2 == 0), halved.index(max(halved)))
    length = halved[axis]
    if not wide:
        halved[axis] = -(-length // 2)
    count = math.prod(halved)
    words = _threefry(key, (np.arange(count, dtype=np.uint64) + counter).reshape(halved))
    if wide:
        bits = np.stack(words, -1).view(np.uint64)
    else:
        halved[axis] *= 2
        bits = np.stack(words, axis + 1).reshape(halved).take(np.arange(length), axis)
    return [key, (counter + count) % 2**64, *state[2:]], bits.reshape(dims)


def _philox_bits(state: list[int], dims: tuple[int, ...], wide: bool) -> tuple[list[int], Array]:
    # With a state of two words, the key doubles as the high half of the counter.
    key, low, high = (*state, state[0])[:3]
    size = math.prod(dims)
    count = -(-size // (2 if wide else 4))
    lows = np.arange(count, dtype=np.uint64) + low
    a, b, c, d = *_halves(lows), *_halves((lows < low).astype(np.uint64) + high)
    for round_number in range(10):
        first = _halves(a.astype(np.uint64) * 0xD2511F53)
        second = _halves(c.astype(np.uint64) * 0xCD9E8D57)
        a = second[1] ^ b ^ (key + round_number * 0x9E3779B9 & _LOW)
        c = first[1] ^ d ^ ((key >> 32) + round_number * 0xBB67AE85 & _LOW)
        b, d = second[0], first[0]
    bits = np.stack([a, b, c, d], -1).reshape(-1).view(np.uint64 if wide else np.uint32)
    carry, low = divmod(low + count, 2**64)
    return [key, low, (high + carry) % 2**64][: len(state)], bits[:size].reshape(dims)


@kernel("rng-bit-generator")
def _rng_bit_generator(instruction: Instruction, context: Context) -> Kernel:
    state_shape, shape = instruction.shape.elements
    if state_shape not in (Shape("u64", (2,)), Shape("u64", (3,))):
        raise instruction.error(f"the state must be u64[2] or u64[3], not {state_shape}")
    if not shape.is_array or shape.dtype[0] in "pc":
        raise instruction.error(f"cannot generate {shape}")
    threefry = instruction.attrs.get("algorithm") == "rng_three_fry"
    generate, width = _threefry_bits if threefry else _philox_bits, dtypes.bits(shape.dtype)

    def run(state: Array) -> Value:
        new_state, bits = generate(state.tolist(), shape.dims, width == 64)
        narrowed = bits.astype(dtypes.to_numpy(f"u{width}"))
        return np.array(new_state, np.uint64), narrowed.view(shape.numpy_dtype)

    return run


@kernel("rng")
def _rng(instruction: Instruction, context: Context) -> Kernel:
    """XLA fixes only the distribution, so these numbers are not XLA's."""
    shape, generator = instruction.shape, np.random.default_rng()
    if [operand.shape for operand in instruction.operands] != [Shape(shape.dtype)] * 2:
        raise instruction.error(f"takes two {shape.dtype} scalars")

    def run(first: Array, second: Array) -> Array:
        a, b = first.astype(np.float64), second.astype(np.float64)
        if instruction.attrs.get("distribution") == "rng_normal":
            return numerics.convert(a + b * generator.standard_normal(shape.dims), shape.dtype)
        values = a + (b - a) * generator.random(shape.dims)
        result = numerics.convert(
            values if dtypes.is_float(shape.dtype) else values // 1, shape.dtype
        )
        return np.where(result < second, result, first)  # Rounding can reach the open end.

    return run
