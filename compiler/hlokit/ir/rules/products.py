"""Shape rules of products, transforms and linear algebra."""

import re

from hlokit.ir import dtypes
from hlokit.ir.attributes import ConvDims, DotDims, Ints
from hlokit.ir.rules.rule import Operation, Rule, check, check_dims, check_same, windowed
from hlokit.ir.shapes import Shape


def _product_dtype(op: Operation) -> str:
    """A product may accumulate into any type. Left unsaid, it is the wider operand's."""
    if op.written is not None:
        return op.declared_array.dtype
    return max((operand.dtype for operand in op.operands[:2]), key=dtypes.bits)


def _dot(op: Operation) -> Shape:
    lhs, rhs = op.operands[:2]
    d = DotDims.of(op.attrs)
    check_dims(d.lhs_batch_dims + d.lhs_contracting_dims, lhs.rank, "the left dimensions")
    check_dims(d.rhs_batch_dims + d.rhs_contracting_dims, rhs.rank, "the right dimensions")
    for kind, left, right in (
        ("batch", d.lhs_batch_dims, d.rhs_batch_dims),
        ("contracting", d.lhs_contracting_dims, d.rhs_contracting_dims),
    ):
        sizes = [lhs.dims[i] for i in left], [rhs.dims[i] for i in right]
        check(sizes[0] == sizes[1], f"the {kind} sizes {sizes[0]} and {sizes[1]} differ")
    dims = [lhs.dims[i] for i in d.lhs_batch_dims + d.lhs_free(lhs.rank)]
    return Shape(_product_dtype(op), (*dims, *(rhs.dims[i] for i in d.rhs_free(rhs.rank))))


def ragged_prefix(d: DotDims, ragged: int, rank: int) -> Ints:
    """The dimensions of a ragged dot's left operand that its group sizes may vary along."""
    contracts = ragged in d.lhs_contracting_dims
    order = d.lhs_batch_dims + (d.lhs_contracting_dims if contracts else d.lhs_free(rank))
    return order[: order.index(ragged)]


def _ragged_dot(op: Operation) -> Shape:
    lhs, rhs, sizes = op.operands
    d, plain, grouped = DotDims.of(op.attrs), _dot(op), op.attrs.get("rhs_group_dims", ())
    check(len(op["lhs_ragged_dims"]) == 1, "needs exactly one of lhs_ragged_dims")
    check_dims(op["lhs_ragged_dims"], lhs.rank, "lhs_ragged_dims")
    (ragged,) = op["lhs_ragged_dims"]
    prefix = tuple(lhs.dims[axis] for axis in ragged_prefix(d, ragged, lhs.rank))
    fits = sizes.rank and sizes.dims[:-1] in ((), prefix) and dtypes.is_integer(sizes.dtype)
    check(fits, f"the group sizes must be integers, after the dimensions {list(prefix)} or none")
    if ragged not in d.lhs_free(lhs.rank):
        check(not grouped, "has rhs_group_dims, but its ragged dimension is batched or contracted")
        groups = sizes.dims[-1:] if ragged in d.lhs_contracting_dims else ()
        return plain.with_dims(groups + plain.dims)
    free = d.rhs_free(rhs.rank)
    check(len(grouped) == 1 and grouped[0] in free, "needs one free dimension in rhs_group_dims")
    check(rhs.dims[grouped[0]] == sizes.dims[-1], f"needs {rhs.dims[grouped[0]]} group sizes")
    place = plain.rank - len(free) + free.index(grouped[0])
    return plain.with_dims(plain.dims[:place] + plain.dims[place + 1 :])


def _scaled_dot(op: Operation) -> Shape:
    for operand, scale in zip(op.operands, op.operands[2:], strict=False):
        pairs = zip(operand.dims, scale.dims, strict=False)
        divides = scale.rank in (0, operand.rank) and all(n and size % n == 0 for size, n in pairs)
        check(divides, f"the dimensions of the scale {scale} must divide those of {operand}")
    return _dot(op)


def _convolution(op: Operation) -> Shape:
    lhs, rhs = op.operands
    d: ConvDims = op["dim_labels"]
    window = op.attrs.get("window", ())
    groups = op.attrs.get("feature_group_count", 1)
    batch_groups = op.attrs.get("batch_group_count", 1)
    rank = len(d.input_spatial) + 2
    check(lhs.rank == rhs.rank == rank, f"dim_labels need operands of rank {rank}")
    spatial = windowed([lhs.dims[i] for i in d.input_spatial], window)
    sizes = [rhs.dims[i] for i in d.kernel_spatial]
    check(sizes == [w.size for w in window], f"the window must have the kernel's size, {sizes}")
    check(min(groups, batch_groups) == 1, "one group count must be 1 and the other positive")
    batch, features = lhs.dims[d.input_batch], lhs.dims[d.input_feature]
    inputs, outputs = rhs.dims[d.kernel_input], rhs.dims[d.kernel_output]
    check(features == inputs * groups, f"{features} input features are not {groups} x {inputs}")
    divides = outputs % (groups * batch_groups) == 0 and batch % batch_groups == 0
    check(divides, "the group count must divide the output features and a grouped batch")
    dims = {d.output_batch: batch // batch_groups, d.output_feature: outputs}
    dims.update(zip(d.output_spatial, spatial, strict=True))
    return Shape(_product_dtype(op), tuple(dims[i] for i in range(rank)))


def _square(shape: Shape) -> Shape:
    check(shape.rank >= 2 and shape.dims[-1] == shape.dims[-2], f"{shape} is not square")
    check(shape.dtype[0] in "fbc", f"is not defined on {shape.dtype}")
    return shape


def _triangular_solve(op: Operation) -> Shape:
    a, b = _square(op.operands[0]), op.operands[1]
    check(a.rank == b.rank, "the operands differ in rank")
    size = b.dims[-2 if op.attrs.get("left_side") else -1]
    check_same(a, b.with_dims((*b.dims[:-2], size, size)), "the matrix")
    return b


def _fft(op: Operation) -> Shape:
    operand, kind, lengths = op.operands[0], op["fft_type"], tuple(op["fft_length"])
    check(kind in ("FFT", "IFFT", "RFFT", "IRFFT"), "fft_type must be FFT, IFFT, RFFT or IRFFT")
    check(1 <= len(lengths) <= operand.rank, f"fft_length does not fit {operand}")
    takes = ("f32", "f64") if kind == "RFFT" else ("c64", "c128")
    check(operand.dtype in takes, f"{kind} is not defined on {operand.dtype}")
    batch = operand.dims[: -len(lengths)]
    full = batch + lengths
    half = (*full[:-1], full[-1] and full[-1] // 2 + 1)
    check_same(operand, operand.with_dims(half if kind == "IRFFT" else full), "the operand")
    if kind == "RFFT":
        return Shape("c64" if operand.dtype == "f32" else "c128", half)
    return Shape(dtypes.real_of(operand.dtype) if kind == "IRFFT" else operand.dtype, full)


def _batch_norm(op: Operation) -> Shape:
    operand = op.operands[0]
    check(dtypes.is_float(operand.dtype), f"is not defined on {operand.dtype}")
    check(
        re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", str(op["epsilon"])),
        "epsilon must be a number",
    )
    check_dims([op["feature_index"]], operand.rank, "feature_index")
    feature = operand.with_dims([operand.dims[op["feature_index"]]])
    for number, other in enumerate(op.operands[1:], 1):
        expected = operand if (op.opcode, number) == ("batch-norm-grad", 4) else feature
        check_same(other, expected, f"operand {number}")
    inference = op.opcode == "batch-norm-inference"
    return operand if inference else Shape.tuple_of([operand, feature, feature])


RULES: dict[str, Rule] = {
    **{f"batch-norm-{kind}": _batch_norm for kind in ("grad", "inference", "training")},
    "cholesky": lambda op: _square(op.operands[0]),
    "convolution": _convolution,
    "dot": _dot,
    "fft": _fft,
    "ragged-dot": _ragged_dot,
    "scaled-dot": _scaled_dot,
    "triangular-solve": _triangular_solve,
}
