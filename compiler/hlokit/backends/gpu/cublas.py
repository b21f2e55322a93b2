"""Matrix products through cuBLASLt's C interface, for which CuPy has no binding."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import (
    byref,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from hlokit.backends.gpu import libraries
from hlokit.backends.gpu.program import Gemm, Matrix
from hlokit.ir import HloError, Shape

# The values are those of library_types.h, cublas_api.h and cublasLt.h.
_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14, "f8e4m3fn": 28, "f8e5m2": 29}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER, _A_SCALE_POINTER = 3, 4, 7, 8, 17
_EPILOGUE_DEFAULT, _EPILOGUE_BIAS, _ACTIVATIONS = 1, 4, {"": 0, "relu": 2, "gelu": 32}
_BATCH_COUNT, _STRIDED_BATCH_OFFSET = 5, 6
_MAX_WORKSPACE_BYTES, _REDUCTION_SCHEME_MASK, _MIN_ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_REDUCTION_SCHEME_COMPUTE_TYPE = 2
_INVALID_VALUE, _ARCH_MISMATCH, _NOT_SUPPORTED = 7, 8, 15

_WORKSPACE_LIMIT = 32 << 20  # What NVIDIA recommends for Hopper.
_ALIGNMENT = 16
_MAX_BATCH = 65535  # Some kernels put the batch in a dimension of the grid that ends there.


class _HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_size", c_size_t),
        ("state", c_int32),
        ("waves", c_float),
        ("reserved", c_int32 * 4),
    )


def _batch_bytes(matrix: Matrix) -> int:
    return matrix.batch_stride * Shape(matrix.dtype).byte_size


def _load() -> Any:
    try:
        return ctypes.CDLL(libraries.load("cublasLt"))
    except (ImportError, OSError, RuntimeError):
        raise HloError(f"matrix products need cuBLAS; {libraries.INSTALL}") from None


class Cublas:
    """Every argument is a ctypes object of the declared width, or an `int` for a C enum."""

    def __init__(self) -> None:
        self.library = _load()
        self.handle = c_void_p()
        self.call("Create", byref(self.handle))

    def call(self, name: str, *arguments: Any, allowed: Sequence[int] = ()) -> int:
        status = int(getattr(self.library, f"cublasLt{name}")(*arguments))
        if status and status not in allowed:
            raise HloError(f"cublasLt{name} failed with status {status}")
        return status

    def close(self) -> None:
        self.library.cublasLtDestroy(self.handle)

    def prepare(self, gemm: Gemm) -> "Product | None":
        """None if the library has no algorithm for it."""
        product = Product(self, gemm)
        try:
            if product.choose_algorithm():
                return product
        except BaseException:
            product.close()
            raise
        product.close()
        return None


class Product:
    """cuBLAS is column-major, so it is asked for the transpose: its A is our right operand."""

    def __init__(self, cublas: Cublas, gemm: Gemm) -> None:
        self._cublas, self._gemm = cublas, gemm
        self._created: list[tuple[str, c_void_p]] = []
        self._choice = _HeuristicResult()
        self._result = Matrix(gemm.dtype, False, gemm.n, gemm.m * gemm.n)
        # A large batch runs in pieces of one size, so that one algorithm does for all. The last
        # piece then computes a few matrices again.
        self._piece = math.ceil(gemm.batch / math.ceil(gemm.batch / _MAX_BATCH))
        self._starts = [*range(0, gemm.batch - self._piece, self._piece), gemm.batch - self._piece]

    @property
    def workspace_bytes(self) -> int:
        return int(self._choice.workspace_size)

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self._cublas.call(f"{kind}Create", byref(handle), *arguments)
        self._created.append((kind, handle))
        return handle

    def _set(self, kind: str, handle: c_void_p, attribute: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        self._cublas.call(f"{kind}SetAttribute", handle, attribute, byref(value), size)

    def _layout(self, matrix: Matrix, rows: int, columns: int) -> c_void_p:
        minor, major = (rows, columns) if matrix.transposed else (columns, rows)
        sizes = c_uint64(minor), c_uint64(major), c_int64(matrix.leading)
        layout = self._create("MatrixLayout", _TYPES[matrix.dtype], *sizes)
        if self._gemm.batch > 1:
            self._set("MatrixLayout", layout, _BATCH_COUNT, c_int32(self._piece))
            self._set("MatrixLayout", layout, _STRIDED_BATCH_OFFSET, c_int64(matrix.batch_stride))
        return layout

    def _point_at(self, scale: int, bias: int) -> None:
        if self._gemm.scale:
            self._set("MatmulDesc", self._operation, _A_SCALE_POINTER, c_void_p(scale))
        if self._gemm.bias:
            self._set("MatmulDesc", self._operation, _BIAS_POINTER, c_void_p(bias))

    def choose_algorithm(self) -> bool:
        g, double = self._gemm, self._gemm.dtype == "f64"
        compute = _COMPUTE_64F if double else _COMPUTE_32F_FAST_TF32 if g.tf32 else _COMPUTE_32F
        self._operation = self._create("MatmulDesc", compute, _TYPES["f64" if double else "f32"])
        epilogue = _ACTIVATIONS[g.activation] | _EPILOGUE_BIAS * g.bias
        self._set("MatmulDesc", self._operation, _TRANSA, c_int32(g.rhs.transposed))
        self._set("MatmulDesc", self._operation, _TRANSB, c_int32(g.lhs.transposed))
        self._set("MatmulDesc", self._operation, _EPILOGUE, c_uint32(epilogue or _EPILOGUE_DEFAULT))
        self._point_at(_ALIGNMENT, _ALIGNMENT)  # The heuristic looks only at their alignment.
        self._a, self._b = self._layout(g.rhs, g.k, g.n), self._layout(g.lhs, g.m, g.k)
        self._d = self._layout(self._result, g.m, g.n)

        kind = "MatmulPreference"
        preference = self._create(kind)
        self._set(kind, preference, _MAX_WORKSPACE_BYTES, c_uint64(_WORKSPACE_LIMIT))
        # Partial sums of a split product are otherwise rounded to the output's type.
        self._set(
            kind, preference, _REDUCTION_SCHEME_MASK, c_uint32(_REDUCTION_SCHEME_COMPUTE_TYPE)
        )
        matrices = g.rhs, g.lhs, self._result, self._result
        for attribute, matrix in zip(_MIN_ALIGNMENTS, matrices, strict=True):
            # The promise is for every matrix of the batch, and only the first starts the buffer.
            alignment = math.gcd(_ALIGNMENT, _batch_bytes(matrix) if g.batch > 1 else 0)
            self._set(kind, preference, attribute, c_uint32(alignment))
        found = c_int32()
        status = self._cublas.call(
            "MatmulAlgoGetHeuristic",
            *(self._cublas.handle, self._operation, self._a, self._b, self._d, self._d),
            *(preference, 1, byref(self._choice), byref(found)),
            allowed=(_INVALID_VALUE, _ARCH_MISMATCH, _NOT_SUPPORTED),
        )
        return not status and found.value > 0

    def __call__(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        """`addresses` are those of the operands, in `Gemm`'s order, and then the result's."""
        g, (lhs, rhs, *rest, result) = self._gemm, addresses
        scale, residual, bias = (rest.pop(0) if has else 0 for has in (g.scale, g.residual, g.bias))
        self._point_at(scale, bias)
        scalar = c_double if g.dtype == "f64" else c_float
        bases, matrices = (
            (rhs, lhs, residual or result, result),
            (g.rhs, g.lhs, *[self._result] * 2),
        )
        for start in self._starts:
            a, b, c, d = (
                c_void_p(base + start * _batch_bytes(matrix))
                for base, matrix in zip(bases, matrices, strict=True)
            )
            self._cublas.call(
                "Matmul",
                *(self._cublas.handle, self._operation, byref(scalar(g.alpha))),
                *(a, self._a, b, self._b, byref(scalar(g.residual)), c, self._d, d, self._d),
                byref(self._choice),  # Its first member is the algorithm.
                *(c_void_p(workspace), c_size_t(self.workspace_bytes), c_void_p(stream)),
            )

    def close(self) -> None:
        while self._created:
            kind, handle = self._created.pop()
            getattr(self._cublas.library, f"cublasLt{kind}Destroy")(handle)
