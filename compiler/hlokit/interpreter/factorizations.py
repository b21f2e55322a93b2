"""Dense linear algebra that NumPy lacks, or has without LAPACK's outputs. All of it is batched."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.ir import Array

Decomposition = Callable[[Array], Sequence[Array]]


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)


def _routine(library: str, name: str, a: Array) -> Callable[..., Any]:
    """From SciPy's BLAS or LAPACK, which XLA calls too. Importing it takes a while."""
    linalg = importlib.import_module("scipy.linalg")
    routine: Callable[..., Any] = getattr(linalg, f"get_{library}_funcs")(name, dtype=a.dtype)
    return routine


def triangular_solve(
    a: Array, b: Array, *, left: bool, lower: bool, unit: bool, transpose: bool, conjugate: bool
) -> Array:
    if not b.size:
        return b
    trsm, x = _routine("blas", "trsm", a), np.empty(b.shape, b.dtype)
    options = {"side": not left, "lower": lower, "trans_a": transpose + conjugate, "diag": unit}
    for index in np.ndindex(b.shape[:-2]):
        x[index] = trsm(1, a[index], b[index], **options)
    return x


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Of a[batch, m, n]: the packed factors, pivots from 1, and the first zero pivot from 1."""
    factors = np.empty_like(a, shape=a.swapaxes(1, 2).shape, order="C").swapaxes(1, 2)
    pivots, singular = np.zeros((len(a), min(a.shape[1:])), np.int32), np.zeros(len(a), np.int32)
    getrf = _routine("lapack", "getrf", a)
    for i in range(len(a) if a.size else 0):
        factors[i], pivots[i], singular[i] = getrf(a[i])
    return factors, pivots + 1, singular


def hermitian_eigen(a: Array, lower: bool) -> tuple[Array, Array, Array]:
    """Of a[batch, n, n]: the eigenvectors, the eigenvalues, and LAPACK's status."""
    vectors, values = np.empty(a.shape, a.dtype), np.empty(a.shape[:2], a.real.dtype)
    status = np.zeros(len(a), np.int32)
    decompose = _routine("lapack", "heevd" if a.dtype.kind == "c" else "syevd", a)
    for i in range(len(a) if a.size else 0):
        values[i], vectors[i], status[i] = decompose(a[i], lower=lower)
    return vectors, values, status


def reflect(reflectors: Array, scales: Array, c: Array, *, conjugate: bool) -> Array:
    """Q c, or Q* c, where Q is the product of Householder reflectors stored as by `geqrf`."""
    c = np.array(c, order="C")
    order = range(scales.shape[-1])
    for j in order if conjugate else reversed(order):
        v = reflectors[:, j:, j : j + 1].copy()
        v[:, 0] = 1
        scale = scales[:, j, None, None]
        c[:, j:] -= (scale.conj() if conjugate else scale) * v * (adjoint(v) @ c[:, j:])
    return c


def qr(a: Array) -> tuple[Array, Array]:
    packed, scales = np.linalg.qr(a, mode="raw")
    return packed.swapaxes(-1, -2), scales


def column_pivots(a: Array, fixed: Array) -> Array:
    """The order that `geqp3` gives the columns: the fixed ones, then by remaining norm."""
    rest = a.astype(np.result_type(a.dtype, np.float64))
    batch = np.arange(len(a))
    order = np.argsort(fixed == 0, axis=1, kind="stable")
    for j in range(min(a.shape[1:])):
        norms = np.linalg.norm(rest, axis=1)
        best = j + np.argmax(np.take_along_axis(norms, order[:, j:], 1), axis=1)
        best = np.where(fixed[batch, order[:, j]] != 0, j, best)
        order[batch, j], order[batch, best] = order[batch, best], order[batch, j]
        norm = norms[batch, order[:, j], None]
        unit = (rest[batch, :, order[:, j]] / np.where(norm == 0, 1, norm))[..., None]
        rest -= unit * (adjoint(unit) @ rest)
    return order


def tridiagonal_solve(below: Array, diagonal: Array, above: Array, b: Array) -> tuple[Array, Array]:
    """Gaussian elimination with partial pivoting. Also tells which systems are singular."""
    length = diagonal.shape[1]
    # Each row holds its three coefficients and then its right-hand sides.
    rows = np.concatenate([np.stack([below, diagonal, above], -1), b], -1).swapaxes(0, 1).copy()
    rows[-1:, :, 2] = 0

    def shifted(row: Array) -> Array:
        return np.concatenate([row[:, 1:3], np.zeros_like(row[:, :1]), row[:, 3:]], -1)

    for i in range(length):
        rows[i] = shifted(rows[i])
        if i + 1 < length:
            swap = np.abs(rows[i + 1, :, :1]) > np.abs(rows[i, :, :1])
            rows[i : i + 2] = np.where(swap, rows[i : i + 2][::-1], rows[i : i + 2])
            rows[i + 1] -= rows[i + 1, :, :1] / rows[i, :, :1] * rows[i]
    x = np.zeros((length + 2, *b.shape[::2]), b.dtype)
    for i in reversed(range(length)):
        row = rows[i]
        x[i] = (row[:, 3:] - row[:, 1:2] * x[i + 1] - row[:, 2:3] * x[i + 2]) / row[:, :1]
    return x[:length].swapaxes(0, 1), (rows[:, :, 0] == 0).any(0)


def where_possible(decompose: Decomposition, a: Array) -> tuple[Sequence[Array], Array]:
    """The results for a batch, and which matrices failed. NumPy raises for the whole batch."""
    identity = np.eye(*a.shape[1:], dtype=a.dtype)
    try:
        return decompose(a), np.zeros(len(a), bool)
    except np.linalg.LinAlgError:
        if len(a) == 1:
            return decompose(identity[None]), np.ones(1, bool)
    (first, first_failed), (second, second_failed) = (
        where_possible(decompose, half) for half in np.array_split(a, 2)
    )
    joined = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    return joined, np.concatenate([first_failed, second_failed])


def cholesky(a: Array, lower: bool) -> tuple[Array, Array]:
    """The factor from one triangle of a[batch, n, n], and which are not positive definite."""
    source = a if lower else adjoint(a)
    (factor,), failed = where_possible(lambda m: [np.linalg.cholesky(m)], source)
    return factor if lower else adjoint(factor), failed
