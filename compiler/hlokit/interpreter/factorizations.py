"""Dense linear algebra that NumPy lacks, or has without LAPACK's outputs. All of it is batched."""

from collections.abc import Callable, Sequence

import numpy as np

from hlokit.ir import Array

Decomposition = Callable[[Array], Sequence[Array]]


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)


def _substitute(a: Array, x: Array, unit: bool) -> None:
    """Solves with the lower triangle of `a`, in place. Halving leaves most work to products."""
    half = a.shape[-1] // 2
    if half:
        _substitute(a[..., :half, :half], x[..., :half, :], unit)
        x[..., half:, :] -= a[..., half:, :half] @ x[..., :half, :]
        _substitute(a[..., half:, half:], x[..., half:, :], unit)
    elif not unit:
        x /= a


def triangular_solve(
    a: Array, b: Array, *, left: bool, lower: bool, unit: bool, transpose: bool, conjugate: bool
) -> Array:
    if not b.size:
        return b
    if conjugate:
        a = a.conj()
    if transpose == left:  # x a = b is the same as a' x' = b'.
        a, lower = a.swapaxes(-1, -2), not lower
    x = b if left else b.swapaxes(-1, -2)
    step = 1 if lower else -1
    x = np.array(x[..., ::step, :], order="C")
    _substitute(np.ascontiguousarray(a[..., ::step, ::step]), x, unit)
    x = x[..., ::step, :]
    return x if left else x.swapaxes(-1, -2)


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Of a[batch, m, n]: the packed factors, pivots from 1, and the first zero pivot from 1."""
    a = np.array(a, order="C")
    batch, steps = np.arange(len(a)), min(a.shape[1:])
    pivots = np.zeros((len(a), steps), np.int32)

    def factor(start: int, end: int) -> None:
        if end - start > 1:
            middle = (start + end) // 2
            factor(start, middle)
            eliminate(start, middle, end)
            factor(middle, end)
            return
        column = a[:, start:, start]
        row = start + np.argmax(np.abs(column.real) + np.abs(column.imag), axis=1)
        pivots[:, start] = row + 1
        a[batch, start], a[batch, row] = a[batch, row], a[batch, start]
        column[:, 1:] /= np.where(column[:, :1] == 0, 1, column[:, :1])

    def eliminate(start: int, middle: int, end: int) -> None:
        _substitute(a[:, start:middle, start:middle], a[:, start:middle, middle:end], unit=True)
        a[:, middle:, middle:end] -= a[:, middle:, start:middle] @ a[:, start:middle, middle:end]

    if not a.size:
        return a, pivots, np.zeros(len(a), np.int32)
    factor(0, steps)
    eliminate(0, steps, a.shape[2])
    singular = np.diagonal(a, axis1=1, axis2=2) == 0
    return a, pivots, np.where(singular.any(1), singular.argmax(1) + 1, 0)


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
    stand_in = np.eye(*a.shape[1:], dtype=a.dtype)
    try:
        return decompose(a), np.zeros(len(a), bool)
    except np.linalg.LinAlgError:
        if len(a) == 1:
            return decompose(stand_in[None]), np.ones(1, bool)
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
