"""`dot`, `convolution` and `fft`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hlokit.interpreter import numerics
from hlokit.interpreter.kernels import KERNELS, Context, Kernel, Maker, Value, kernel
from hlokit.interpreter.movement import inverse, zeros
from hlokit.interpreter.windows import windows
from hlokit.ir import Array, Instruction, WindowDim, dtypes

# A convolution copies out about this many elements of patches at a time, to stay in cache.
_PATCH_ELEMENTS = 1 << 19


class Routines(NamedTuple):
    """The matrix products that `dot` and `convolution` come down to."""

    matmul: Callable[[Array, Array], Array] = np.matmul
    conv1x1: Callable[[Array, Array], Array] = np.matmul  # Of pixels with any strides.


def _accumulating(instruction: Instruction, product: Callable[[Array, Array], Array]) -> Kernel:
    """Runs `product` in a type wide enough for the operands and the result."""
    shapes = [instruction.shape, *(operand.shape for operand in instruction.operands)]
    if not all(shape.size for shape in shapes):
        return lambda *_: zeros(instruction.shape)
    types = [numerics.working_type(shape.dtype) for shape in shapes]
    inexact = [name for name in types if name[0] in "fc"]
    dtype = np.result_type(*map(dtypes.to_numpy, inexact or types[:1]))
    # Integer products are exact in f64 while their sums stay below 2^53, and BLAS is far faster.
    terms = min(shape.size for shape in shapes[1:])
    exact = not inexact and sum(dtypes.bits(s.dtype) for s in shapes[1:]) + terms.bit_length() < 53
    if not exact and all(shape.numpy_dtype == dtype for shape in shapes):
        return product

    def run(lhs: Array, rhs: Array) -> Array:
        result = product(*(numerics.widen(x).astype(float if exact else dtype) for x in (lhs, rhs)))
        return numerics.convert(result.astype(np.int64) if exact else result, shapes[0].dtype)

    return run


def dot(routines: Routines, instruction: Instruction, context: Context) -> Kernel:
    d, dims = instruction.dot_dims, instruction.shape.dims
    left, right = (operand.shape.dims for operand in instruction.operands)
    left_groups = (d.lhs_batch_dims, d.lhs_free(len(left)), d.lhs_contracting_dims)
    right_groups = (d.rhs_batch_dims, d.rhs_contracting_dims, d.rhs_free(len(right)))
    left_order, right_order = sum(left_groups, ()), sum(right_groups, ())
    batch, rows, inner = (math.prod(left[i] for i in group) for group in left_groups)
    leading = (batch,) if batch > 1 else ()

    def product(lhs: Array, rhs: Array) -> Array:
        a = lhs.transpose(left_order).reshape(*leading, rows, inner)
        b = rhs.transpose(right_order).reshape(*leading, inner, -1)
        return matmul(a, b, routines).reshape(dims)

    return _accumulating(instruction, product)


def matmul(a: Array, b: Array, routines: Routines) -> Array:
    # BLAS takes neither zero strides nor matrices that are strided both ways.
    a, b = (
        x if x.itemsize in x.strides[-2:] and min(x.strides[-2:]) > 0 else np.ascontiguousarray(x)
        for x in (a, b)
    )
    return routines.matmul(a, b)


def _has_gaps(w: WindowDim) -> bool:
    return w.pad_low > 0 or w.pad_high > 0 or w.base_dilation > 1


def _skipping_gaps(x: Array, view: Array, weights: Array, window: tuple[WindowDim, ...]) -> Array:
    """Padding and the holes of `lhs_dilate` are not zeros: no infinite weight meets them."""
    inside = windows(np.ones(x.shape[1:-2], bool), np.array(False), window)
    result = np.zeros((*view.shape[: len(window) + 2], weights.shape[-1]), x.dtype)
    for place in np.ndindex(*weights.shape[: len(window)]):
        terms = np.einsum("...gi,igo->...go", view[..., *place], weights[place])
        result += np.where(inside[..., *place][..., None, None], terms, 0)
    return result


def _convolve(x: Array, weights: Array, window: tuple[WindowDim, ...], routines: Routines) -> Array:
    """x[batch, spatial..., group, in] with weights[spatial..., in, group, out]."""
    rank = len(window)
    groups, inputs, outputs = x.shape[-2], x.shape[-1], weights.shape[-1]
    unit = WindowDim(1)
    view: Value = windows(x, np.zeros((), x.dtype), (unit, *window, unit, unit))
    view = view[:, *[slice(None)] * (rank + 2), 0, ..., 0, 0]  # [batch, at..., group, in, place...]
    positions, places = view.shape[: rank + 1], weights.shape[:rank]
    if any(map(_has_gaps, window)) and not np.isfinite(weights).all():
        return _skipping_gaps(x, view, weights, window)
    if inputs == 1 and groups > outputs and math.prod(places) <= 128:
        result = np.zeros((*positions, groups, outputs), x.dtype)
        for place in np.ndindex(*places):  # Depthwise: the products are too small for BLAS.
            result += view[..., *place] * weights[place][0]
        return result
    if groups == 1 and math.prod(places) == 1:
        pixels = view[..., 0, :, *[0] * rank]
        return routines.conv1x1(pixels, weights.reshape(inputs, outputs))[..., None, :]
    patches = view.transpose(rank + 1, *range(rank + 1), *range(rank + 3, view.ndim), rank + 2)
    matrices = np.moveaxis(weights, -2, 0).reshape(groups, -1, outputs)

    def multiply(part: Array) -> Array:
        rows = part.reshape(groups, -1, matrices.shape[1])
        product = (
            matmul(rows[0], matrices[0], routines)
            if groups == 1
            else matmul(rows, matrices, routines)
        )
        return np.moveaxis(product.reshape(*part.shape[: rank + 2], outputs), 0, -2)

    if patches.size <= _PATCH_ELEMENTS or math.prod(places) == 1:
        return multiply(patches)
    # Whole images at a time if they fit, otherwise bands of one image.
    result = np.empty((*positions, groups, outputs), x.dtype)
    budget = max(_PATCH_ELEMENTS, 64 * groups * matrices.shape[1])
    image = patches.size // len(x)
    images = max(budget // image, 1)
    band = max(budget * positions[1] // image, 1)
    for first in range(0, len(x), images):
        for row in range(0, positions[1], band):
            part = np.s_[first : first + images, row : row + band]
            result[part] = multiply(patches[:, *part])
    return result


def convolution(routines: Routines, instruction: Instruction, context: Context) -> Kernel:
    d, window = instruction.conv_dims, instruction.window
    batch_groups = instruction.attrs.get("batch_group_count", 1)
    groups = instruction.attrs.get("feature_group_count", 1) * batch_groups
    flipped = tuple(i for i, w in enumerate(window) if w.reversed)
    order = inverse((d.output_batch, *d.output_spatial, d.output_feature))

    def product(lhs: Array, rhs: Array) -> Array:
        x = lhs.transpose(d.input_batch, *d.input_spatial, d.input_feature)
        if batch_groups > 1:
            x = np.moveaxis(x.reshape(groups, -1, *x.shape[1:]), 0, -2)
        else:
            x = x.reshape(*x.shape[:-1], groups, -1)
        weights = np.flip(
            rhs.transpose(*d.kernel_spatial, d.kernel_input, d.kernel_output), flipped
        )
        weights = weights.reshape(*weights.shape[:-1], groups, -1)
        result = _convolve(np.ascontiguousarray(x), weights, window, routines)
        return result.reshape(*result.shape[:-2], -1).transpose(order)

    return _accumulating(instruction, product)


def makers(routines: Routines) -> dict[str, Maker]:
    return {
        "convolution": functools.partial(convolution, routines),
        "dot": functools.partial(dot, routines),
    }


KERNELS.update(makers(Routines()))


@kernel("fft")
def _fft(instruction: Instruction, context: Context) -> Kernel:
    shape, lengths = instruction.shape, instruction.attrs["fft_length"]
    transform: Callable[..., Value] = getattr(np.fft, instruction.attrs["fft_type"].lower() + "n")
    axes = range(-len(lengths), 0)
    if not shape.size:
        return lambda _: zeros(shape)
    return lambda x: transform(x, lengths, axes).astype(shape.numpy_dtype, copy=False)
