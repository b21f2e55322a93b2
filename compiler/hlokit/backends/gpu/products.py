"""Lowers a product and its epilogue to a cuBLASLt call."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from hlokit.backends.gpu import epilogues
from hlokit.backends.gpu.codegen import loops, scalars
from hlokit.backends.gpu.codegen.elemental import Elemental, Stored
from hlokit.backends.gpu.codegen.indices import Indices, row_major_strides
from hlokit.backends.gpu.codegen.kernel import lane_count
from hlokit.backends.gpu.codegen.loops import Site
from hlokit.backends.gpu.codegen.movement import placed
from hlokit.backends.gpu.program import Buffer, Gemm, LibraryCall, Matrix
from hlokit.ir import Instruction, Shape, dtypes

_FP8 = ("f8e4m3fn", "f8e5m2")
# Tensor cores add fp8 products in less than f32's precision, which a small product need not pay.
_MIN_FP8_WORK = 1 << 24

_Groups = tuple[Sequence[int], Sequence[int], Sequence[int]]  # Batch, rows, columns.


def _as_matrix(shape: Shape, groups: _Groups) -> Matrix | None:
    """How cuBLAS can read the array in place, if each group of dimensions has one stride."""
    strides, steps = row_major_strides(shape.dims), []
    for group in groups:
        dims = [d for d in group if shape.dims[d] > 1]
        if any(strides[a] != strides[b] * shape.dims[b] for a, b in itertools.pairwise(dims)):
            return None
        steps.append(strides[dims[-1]] if dims else 0)
    batch, row, column = steps
    rows, columns = (math.prod(shape.dims[d] for d in group) for group in groups[1:])
    if column <= 1:
        return Matrix(shape.dtype, False, row or columns, batch)
    return Matrix(shape.dtype, True, column, batch) if row <= 1 <= rows else None


def _operand(
    site: Site, value: Instruction, groups: _Groups, dtype: str, transposed: bool | None
) -> tuple[Buffer, Matrix]:
    """The operand where it is if that will do, or else rearranged by a kernel."""
    source, matrix = site.sources.get(value), _as_matrix(value.shape, groups)
    in_place = matrix and matrix.dtype == dtype and transposed in (None, matrix.transposed)
    if matrix and in_place and isinstance(source, Stored):
        return source.buffer, matrix
    batch, rows, columns = groups
    major, minor = (columns, rows) if transposed else (rows, columns)
    order = [*batch, *major, *minor]
    shape = Shape(dtype, tuple(value.shape.dims[d] for d in order))

    def element(e: Elemental, indices: Indices) -> str:
        return scalars.convert(value.shape.dtype, dtype, e.at(value, placed(indices, order)))

    lanes = lane_count(shape.size, [dtype])
    (buffer,) = loops.fill(site, shape, element, lanes=lanes, views=[shape.dims])
    leading, count = (math.prod(value.shape.dims[d] for d in group) for group in (minor, major))
    return buffer, Matrix(dtype, bool(transposed), leading, leading * count)


def _epilogue(
    site: Site, dot: Instruction, root: Instruction, types: Sequence[str], *, activates: bool
) -> tuple[Instruction, dict[str, Any], list[Buffer]]:
    """The last value that cuBLASLt can compute, `Gemm`'s fields for it, and their buffers."""
    node, dims, is_fp8 = dot, dot.shape.dims, types[0] in _FP8
    columns = range(len(dims) - len(dot.dot_dims.rhs_free(dot.operands[1].shape.rank)), len(dims))
    fields: dict[str, Any] = {}
    buffers: dict[str, Buffer] = {}
    while node is not root and node.user_count == 1:
        (user,) = node.users
        others = [operand for operand in user.operands if operand is not node]
        if user.opcode == "convert" and not buffers and user.shape.dtype == types[0] != "f32":
            return (node if is_fp8 else user), fields, []
        if len(others) != 1:
            break
        constant, side = epilogues.uniform(site, others[0]), epilogues.side_input(site, others[0])
        adds = user.opcode == "add" and not is_fp8 and "activation" not in fields
        if user.opcode == "multiply" and not fields and constant is not None and constant != 0:
            fields["alpha"] = constant
        elif user.opcode == "multiply" and not fields and is_fp8 and side:
            if side.dtype != "f32" or any(side.strides):
                break
            fields["scale"], buffers["scale"] = True, side.buffer
        elif adds and side and side.dtype == dot.shape.dtype:
            is_bias = epilogues.is_dense(side.strides, dims, columns) and side.dtype != "f64"
            name = "bias" if is_bias else "residual"
            whole = epilogues.is_dense(side.strides, dims, range(len(dims)))
            if name in fields or not (is_bias or whole):
                break
            fields[name], buffers[name] = True, side.buffer
        elif user.opcode == "maximum" and constant == 0 and activates:
            fields["activation"] = "relu"
        else:
            break
        node = user
    if activates and "activation" not in fields and (gelu := epilogues.gelu_of(site, node, root)):
        node, fields["activation"] = gelu, "gelu"
    return node, fields, [buffers[k] for k in ("scale", "residual", "bias") if k in buffers]


def lower(site: Site, dot: Instruction, root: Instruction) -> Buffer:
    assembler, d = site.assembler, dot.dot_dims
    lhs, rhs = (epilogues.unconverted(site, operand) for operand in dot.operands)
    left = d.lhs_batch_dims, d.lhs_free(lhs.shape.rank), d.lhs_contracting_dims
    right = d.rhs_batch_dims, d.rhs_contracting_dims, d.rhs_free(rhs.shape.rank)
    batch, m, k = (math.prod(lhs.shape.dims[i] for i in group) for group in left)
    n = math.prod(rhs.shape.dims[i] for i in right[2])
    types = [lhs.shape.dtype, rhs.shape.dtype]
    is_real = all(map(dtypes.is_float, [*types, dot.shape.dtype]))
    sizes = batch, m, n, k
    if not assembler.libraries or not is_real or k < 2 or not 0 < min(sizes) <= max(sizes) < 2**31:
        return loops.compute(site, root, "dot")[0]

    fp8 = (
        assembler.capability >= 89
        and set(types) in ({_FP8[0]}, set(_FP8))
        and dot.shape.dtype != "f64"
        and (n % 16, k % 16, m % 16) == (0, 0, 0)
        and m * n * k >= _MIN_FP8_WORK
    )
    if not fp8:
        choices = ["f64"] if dot.shape.dtype == "f64" else ["bf16", "f16", "f32", "f64"]
        types = [next(c for c in choices if all(epilogues.is_exact(t, c) for t in types))] * 2
    a, a_matrix = _operand(site, lhs, left, types[0], False if fp8 else None)
    b, b_matrix = _operand(site, rhs, right, types[1], True if fp8 else None)

    results = ["f32", "f16", "bf16"] if fp8 else [scalars.wide_type(types[0]), types[0]]
    tf32 = assembler.tf32 and types[0] == "f32" and not wants_full_precision(dot)

    def call(last: Instruction, *, activates: bool) -> Buffer:
        """Computes `last`: one library call, and a kernel for what that leaves."""
        done, fields, buffers = dot, dict[str, Any](), list[Buffer]()
        if dot.shape.dtype in results:
            done, fields, buffers = _epilogue(site, dot, last, types, activates=activates)
        dtype = done.shape.dtype if done.shape.dtype in results else results[0]
        shape = done.shape.with_dtype(dtype)
        target = assembler.scratch(shape)

        def element(e: Elemental, indices: Indices) -> str:
            return scalars.convert(done.shape.dtype, dtype, e.at(done, indices))

        def fallback() -> Buffer:
            if fields.get("activation") == "relu":  # The library's may turn out to lose NaN.
                return call(done, activates=False)
            return loops.fill(site, shape, element, kind="dot")[0]

        instead = epilogues.steps_into(assembler, target, fallback)
        gemm = Gemm(batch, m, n, k, a_matrix, b_matrix, dtype, tf32, **fields)
        name = site.instruction.name
        assembler.add(LibraryCall((a, b, *buffers), (target,), name, gemm, instead))
        stored = Stored(target, dtype="" if dtype == done.shape.dtype else dtype)
        return epilogues.finish(site, done, stored, last)

    return call(root, activates=types[0] in ("f16", "bf16", "f32"))


def wants_full_precision(op: Instruction) -> bool:
    return "highest" in op.attrs.get("operand_precision", "").lower()
