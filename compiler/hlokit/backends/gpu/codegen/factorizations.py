"""`cholesky`, `triangular-solve`, and the LAPACK custom calls behind `jax.numpy.linalg`.

One block takes each matrix, which it works on in double precision.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hlokit.backends.gpu.codegen import scalars
from hlokit.backends.gpu.codegen.kernel import item_size
from hlokit.backends.gpu.codegen.loops import Site
from hlokit.backends.gpu.program import Buffer, Ints
from hlokit.interpreter.linear_algebra import lapack_options
from hlokit.ir import Instruction, dtypes

_Options = Mapping[str, str]


@dataclass(frozen=True)
class _Routine:
    """Arrays are named as the code names them, and their dimensions leave out the batch."""

    code: str
    inputs: Mapping[str, Ints]
    results: Sequence[str]  # An empty name is a result that is not computed.
    zeroed: Mapping[str, Ints] = field(default_factory=dict)


def _potrf(options: _Options, dims: Sequence[Ints]) -> _Routine:
    n, view = dims[0][0], "a" if options["uplo"] == "L" else "a.t()"
    return _Routine(f"linalg::cholesky({view}, info);", {"a": (n, n)}, ["a", "info"], {"info": ()})


def _trsm(options: _Options, dims: Sequence[Ints]) -> _Routine:
    """x a = b is the same as a' x' = b'."""
    left = options["side"] == "L"
    n, flip = dims[1][not left], (options["trans_x"] != "N") == left
    flags = (options["uplo"] == "L") != flip, options["diag"] == "U", options["trans_x"] == "C"
    views = "a.t()" if flip else "a", "b" if left else "b.t()"
    code = f"linalg::substitute({', '.join([*views, *(str(flag).lower() for flag in flags)])});"
    return _Routine(code, {"a": (n, n), "b": dims[1]}, ["b"])


def _getrf(options: _Options, dims: Sequence[Ints]) -> _Routine:
    zeroed = {"pivots": (min(dims[0]),), "info": ()}
    return _Routine("linalg::lu(a, pivots, info);", {"a": dims[0]}, ["a", *zeroed], zeroed)


def _geqrf(options: _Options, dims: Sequence[Ints]) -> _Routine:
    zeroed = {"scales": (min(dims[0]),)}
    return _Routine("linalg::qr(a, scales);", {"a": dims[0]}, ["a", "scales"], zeroed)


def _geqp3(options: _Options, dims: Sequence[Ints]) -> _Routine:
    m, n = dims[0]
    return _Routine(
        "linalg::pivoted_qr(a, fixed, order, scales, norms);",
        {"a": (m, n), "fixed": (n,)},
        ["a", "order", "scales"],
        {"order": (n,), "scales": (min(m, n),), "norms": (n,)},
    )


def _reflectors(dims: Sequence[Ints]) -> dict[str, Ints]:
    return {"a": dims[0], "scales": (min(*dims[0], *dims[1]),)}


def _orgqr(options: _Options, dims: Sequence[Ints]) -> _Routine:
    code = "q.identity(); linalg::reflect(a, scales, q, false);"
    return _Routine(code, _reflectors(dims), ["q"], {"q": dims[0]})


def _ormqr(options: _Options, dims: Sequence[Ints]) -> _Routine:
    adjoint, m = options["transpose"] == "true", dims[0][0]
    if options["left"] == "true":
        code, c = f"linalg::reflect(a, scales, c, {int(adjoint)});", (m, dims[2][1])
    else:
        call = f"linalg::reflect(a, scales, c.t(), {int(not adjoint)});"
        code, c = f"c.conjugate(); {call} c.conjugate();", (dims[2][0], m)
    return _Routine(code, _reflectors(dims) | {"c": c}, ["c"])


def _syevd(options: _Options, dims: Sequence[Ints]) -> _Routine:
    n = dims[0][0]
    return _Routine(
        f"spectra::eigh(a, {int(options['uplo'] == 'L')}, vectors, values, info, work);",
        {"a": (n, n)},
        ["vectors", "values", "info"],
        {"vectors": (n, n), "values": (n,), "info": (), "work": (2, n)},
    )


def _gesdd(options: _Options, dims: Sequence[Ints]) -> _Routine:
    (m, n), k, mode = dims[0], min(dims[0]), options["mode"]
    arguments = "a, values, u, vt" if m >= n else "a.t(), values, vt.t(), u.t()"
    u, vt = ((m, m), (n, n)) if mode == "A" else ((m, k), (k, n))
    return _Routine(
        f"spectra::svd({arguments}, info, scales);",
        {"a": (m, n)},
        ["a", "values", *(["", ""] if mode == "N" else ["u", "vt"]), "info"],
        {"values": (k,), "u": u, "vt": vt, "info": (), "scales": (k,)},
    )


def _geev(options: _Options, dims: Sequence[Ints]) -> _Routine:
    n = dims[0][0]
    values = ["values"] if options["complex"] else ["values", "imaginary"]
    zeroed: dict[str, Ints] = {"values": (n,), "imaginary": (n,), "left": (n, n), "right": (n, n)}
    zeroed |= {"info": (), "q": (n, n), "work": (n, n)}
    code = f"spectra::eig(a, {', '.join(zeroed)});"
    return _Routine(code, {"a": (n, n)}, [*values, "left", "right", "info"], zeroed)


def _gtsv(options: _Options, dims: Sequence[Ints]) -> _Routine:
    inputs = dict.fromkeys(("below", "d", "above"), dims[3][:1]) | {"b": (dims[3][0], dims[3][1])}
    code = "linalg::tridiagonal_solve(below, d, above, b, info);"
    return _Routine(code, inputs, [*inputs, "info"], {"info": ()})


_ROUTINES: dict[str, Callable[[_Options, Sequence[Ints]], _Routine]] = {
    "geev": _geev,
    "geqp3": _geqp3,
    "geqrf": _geqrf,
    "getrf": _getrf,
    "gtsv": _gtsv,
    "potrf": _potrf,
    "trsm": _trsm,
    **dict.fromkeys(("gesdd", "gesvd"), _gesdd),
    **dict.fromkeys(("heevd", "syevd"), _syevd),
    **dict.fromkeys(("orgqr", "ungqr"), _orgqr),
    **dict.fromkeys(("ormqr", "unmqr"), _ormqr),
}
NAMES = (
    "cholesky",
    "triangular-solve",
    *(f"custom-call lapack_{letter}{name}_ffi" for name in _ROUTINES for letter in "sdcz"),
)


def _as_lapack(op: Instruction) -> tuple[str, dict[str, str]]:
    if op.opcode == "custom-call":
        return op.attrs["custom_call_target"][8:-4], lapack_options(op)
    transposes = {"TRANSPOSE": "T", "ADJOINT": "C"}
    return "potrf" if op.opcode == "cholesky" else "trsm", {
        "uplo": "L" if op.attrs.get("lower") else "U",
        "side": "L" if op.attrs.get("left_side") else "R",
        "diag": "U" if op.attrs.get("unit_diagonal") else "N",
        "trans_x": transposes.get(op.attrs.get("transpose_a", "").upper(), "N"),
    }


def _checked_routine(op: Instruction) -> tuple[_Routine, int, str]:
    """The routine, the number of matrices and the type to work in."""
    name, options = _as_lapack(op)
    shapes, results = [operand.shape for operand in op.operands], list(op.shape.leaves())
    try:  # The verifier knows nothing of a custom call's signature.
        batch = shapes[0].dims[: -1 if name == "gtsv" else -2]
        is_complex = dtypes.is_complex(shapes[0].dtype)
        options["complex"] = "yes" * is_complex
        routine = _ROUTINES[name](options, [shape.dims[len(batch) :] for shape in shapes])
        arrays = {**routine.inputs, **routine.zeroed}
        names = routine.results if op.opcode == "custom-call" else routine.results[:1]
        for shape, key in zip(shapes + results, [*routine.inputs, *names], strict=True):
            if not shape.is_array or (key and shape.dims != batch + arrays[key]):
                raise ValueError(f"{shape} does not fit")
            if key == "a" and len(arrays[key]) != 2:
                raise ValueError(f"{shape} is not a matrix")
    except (LookupError, TypeError, ValueError) as error:
        raise op.error(f"is not called as JAX calls it: {error}") from None
    return routine, math.prod(batch), "c128" if is_complex or name == "geev" else "f64"


def factorize(site: Site, op: Instruction, inputs: Sequence[Buffer]) -> list[Buffer]:
    (routine, count, work_type), assembler = _checked_routine(op), site.assembler
    named = list(zip(op.shape.leaves(), routine.results, strict=False))
    results = [(assembler.scratch if name else assembler.zeros)(shape) for shape, name in named]
    if not count:
        return results
    arrays = {**routine.inputs, **routine.zeroed}
    total = sum(map(math.prod, arrays.values()))
    kernel = site.start().kernel
    work = kernel.write(assembler.scratch(count * total * item_size(work_type)), work_type)
    operands = dict(zip(routine.inputs, zip(inputs, op.operands, strict=True), strict=True))
    line, offset = kernel.code.line, 0
    for name, dims in arrays.items():
        (rows, columns), size, value = (1, 1, *dims)[-2:], math.prod(dims), f"{work_type}{{}}"
        if name in operands:
            buffer, dtype = operands[name][0], operands[name][1].shape.dtype
            element = f"{kernel.read(buffer, dtype)}[(s64)blockIdx.x * {size} + i]"
            value = scalars.convert(dtype, work_type, element)
        start = f"{work} + (s64)blockIdx.x * {total} + {offset}"
        fields = f"{start}, {rows}, {columns}, {columns}, 1"
        line(f"const linalg::Matrix<{work_type}> {name} = {{{fields}}};")
        line(f"EACH(i, {size}) {name}[i] = {value};")
        offset += size
    line(f"__syncthreads(); {routine.code} __syncthreads();")
    for (shape, name), result in zip(named, results, strict=True):
        if name:
            size, value = shape.size // count, scalars.convert(work_type, shape.dtype, f"{name}[i]")
            target = f"{kernel.write(result, shape.dtype)}[(s64)blockIdx.x * {size} + i]"
            line(f"EACH(i, {size}) {target} = {value};")
    kernel.launch("factorization", count, 32 if total <= 1024 else 256)
    return results
