"""`cholesky`, `triangular-solve`, and the LAPACK custom calls behind `jax.numpy.linalg`."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from hlokit.interpreter import factorizations
from hlokit.interpreter.factorizations import adjoint, where_possible
from hlokit.interpreter.kernels import CUSTOM_CALLS, Context, Kernel, Maker, Value, kernel
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, Instruction

Options = dict[str, str]
# A routine takes its options and arrays with one batch dimension. None stands for an unused result.
Results = Sequence[Array | None]


@kernel("cholesky")
def _cholesky(instruction: Instruction, context: Context) -> Kernel:
    lower, dims = instruction.attrs.get("lower", False), instruction.shape.dims

    def run(a: Array) -> Array:
        matrices = widen(a).reshape(math.prod(dims[:-2]), *dims[-2:])
        factor, failed = factorizations.cholesky(matrices, lower)
        return np.where(failed[:, None, None], np.nan, factor).astype(a.dtype).reshape(dims)

    return run


@kernel("triangular-solve")
def _triangular_solve(instruction: Instruction, context: Context) -> Kernel:
    attrs = instruction.attrs
    transpose = attrs.get("transpose_a", "NO_TRANSPOSE").upper()
    return lambda a, b: factorizations.triangular_solve(
        widen(a),
        widen(b),
        left=attrs.get("left_side", False),
        lower=attrs.get("lower", False),
        unit=attrs.get("unit_diagonal", False),
        transpose=transpose in ("TRANSPOSE", "ADJOINT"),
        conjugate=transpose == "ADJOINT",
    ).astype(b.dtype, copy=False)


def _trsm(options: Options, a: Array, b: Array) -> Results:
    x = factorizations.triangular_solve(
        a,
        b,
        left=options["side"] == "L",
        lower=options["uplo"] == "L",
        unit=options["diag"] == "U",
        transpose=options["trans_x"] != "N",
        conjugate=options["trans_x"] == "C",
    )
    return [x]


def _geqp3(options: Options, a: Array, fixed: Array) -> Results:
    order = factorizations.column_pivots(a, fixed)
    packed, scales = factorizations.qr(np.take_along_axis(a, order[:, None], 2))
    return packed, order + 1, scales


def _orgqr(options: Options, a: Array, scales: Array) -> Results:
    identity = np.broadcast_to(np.eye(*a.shape[1:], dtype=a.dtype), a.shape)
    return [factorizations.reflect(a, scales, identity, conjugate=False)]


def _ormqr(options: Options, a: Array, scales: Array, c: Array) -> Results:
    conjugate = options["transpose"] == "true"
    if options["left"] == "true":
        return [factorizations.reflect(a, scales, c, conjugate=conjugate)]
    return [adjoint(factorizations.reflect(a, scales, adjoint(c), conjugate=not conjugate))]


def _if_finite(decompose: factorizations.Decomposition, a: Array) -> tuple[Sequence[Array], Array]:
    """Some LAPACK builds never return from a matrix that holds an infinity."""
    bad = ~np.asarray(np.isfinite(a).all(axis=(1, 2)))
    results, failed = where_possible(decompose, np.where(bad[:, None, None], 0, a))
    return results, failed | bad


def _syevd(options: Options, a: Array) -> Results:
    return factorizations.hermitian_eigen(a, options["uplo"] == "L")


def _gesdd(options: Options, a: Array) -> Results:
    if options["mode"] == "N":
        (values,), failed = _if_finite(lambda m: [np.linalg.svd(m, compute_uv=False)], a)
        return a, values, None, None, failed
    (u, values, vt), failed = _if_finite(lambda m: np.linalg.svd(m, options["mode"] == "A"), a)
    return a, values, u, vt, failed


def _geev(options: Options, a: Array) -> Results:
    (values, right), failed = _if_finite(np.linalg.eig, a)
    left = None
    if options["compute_left"] == "V":
        left = adjoint(np.linalg.pinv(right))
        left = left / np.linalg.norm(left, axis=1, keepdims=True)
    parts = [values] if a.dtype.kind == "c" else [values.real, values.imag]
    return *parts, left, right, failed


def _gtsv(options: Options, *operands: Array) -> Results:
    return *operands[:3], *factorizations.tridiagonal_solve(*operands)


# name: (routine, the rank of its first operand without the batch)
_ROUTINES: dict[str, tuple[Callable[..., Results], int]] = {
    "geev": (_geev, 2),
    "geqp3": (_geqp3, 2),
    "geqrf": (lambda options, a: factorizations.qr(a), 2),
    "getrf": (lambda options, a: factorizations.lu(a), 2),
    "gtsv": (_gtsv, 1),
    "potrf": (lambda options, a: factorizations.cholesky(a, options["uplo"] == "L"), 2),
    "trsm": (_trsm, 2),
    **dict.fromkeys(("gesdd", "gesvd"), (_gesdd, 2)),
    **dict.fromkeys(("heevd", "syevd"), (_syevd, 2)),
    **dict.fromkeys(("orgqr", "ungqr"), (_orgqr, 2)),
    **dict.fromkeys(("ormqr", "unmqr"), (_ormqr, 2)),
}


def lapack_options(instruction: Instruction) -> Options:
    """From MLIR's form, in which a letter is its code: `{uplo = 76 : ui8, left = true}`."""
    pairs = re.findall(r"(\w+) = (\d{1,3}|\w+)", instruction.attrs.get("backend_config", ""))
    return {key: chr(int(value)) if value.isdigit() else value for key, value in pairs}


def _lapack(routine: Callable[..., Results], rank: int) -> Maker:
    def make(instruction: Instruction, context: Context) -> Kernel:
        options, shapes = lapack_options(instruction), list(instruction.shape.leaves())

        def compute(values: Sequence[Array]) -> list[Array]:
            batch = values[0].shape[:-rank]
            flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in values]
            return [
                np.zeros(shape.dims, shape.numpy_dtype)
                if result is None
                else result.astype(shape.numpy_dtype, copy=False).reshape(shape.dims)
                for result, shape in zip(routine(options, *flat), shapes, strict=True)
            ]

        def run(*values: Array) -> Value:
            try:
                results = compute(values)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                # The verifier knows nothing of a custom call's signature.
                raise instruction.error(f"is not called as JAX calls it: {error}") from None
            return tuple(results) if instruction.shape.is_tuple else results[0]

        return run

    return make


CUSTOM_CALLS.update(
    (f"lapack_{letter}{name}_ffi", _lapack(*entry))
    for name, entry in _ROUTINES.items()
    for letter in "sdcz"
)
