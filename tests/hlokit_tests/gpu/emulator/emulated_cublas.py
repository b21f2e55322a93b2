"""cuBLASLt's C interface in NumPy: column-major, with the rules that its manual states."""

import ctypes
import itertools

import ml_dtypes
import numpy as np

from tests.hlokit_tests.gpu.emulator import emulated_cupy as cupy

_TYPES = {
    0: np.float32,
    1: np.float64,
    2: np.float16,
    14: ml_dtypes.bfloat16,
    28: ml_dtypes.float8_e4m3fn,
    29: ml_dtypes.float8_e5m2,
}
_ATTRIBUTE_BYTES = {
    "MatmulDesc": {3: 4, 4: 4, 7: 4, 8: 8, 17: 8},
    "MatrixLayout": {5: 4, 6: 8},
    "MatmulPreference": {1: 8, 3: 4, 5: 4, 6: 4, 7: 4, 8: 4},
}
_NOT_SUPPORTED, _WORKSPACE, _MAX_BATCH = 15, 4096, 65535


class Library:
    declines = False
    drops_nan = False

    def __init__(self):
        self._objects, self._handles = {}, itertools.count(1 << 40)

    def __getattr__(self, name):
        for verb in ("Create", "Destroy", "SetAttribute"):
            if name.endswith(verb):
                kind = name.removeprefix("cublasLt").removesuffix(verb)
                return lambda *arguments: getattr(self, f"_{verb.lower()}")(kind, *arguments) or 0
        raise AttributeError(name)

    def _create(self, kind, handle, *arguments):
        handle._obj.value = next(self._handles)
        self._objects[handle._obj.value] = {"made": [getattr(a, "value", a) for a in arguments]}

    def _destroy(self, kind, handle):
        del self._objects[handle.value]
        cupy.events.append(f"destroy cublas {kind}".strip())

    def _setattribute(self, kind, handle, attribute, value, size):
        assert size.value == ctypes.sizeof(value._obj) == _ATTRIBUTE_BYTES[kind][attribute]
        self._objects[handle.value][attribute] = value._obj.value

    def cublasLtMatmulAlgoGetHeuristic(
        self, handle, operation, a, b, c, d, preference, count, result, found
    ):
        self._objects[operation.value]["preference"] = self._objects[preference.value]
        operation, a, b, d = (self._objects[x.value] for x in (operation, a, b, d))
        types = tuple(layout["made"][0] for layout in (a, b, d))
        if types[0] >= 28:
            aligned = all(size % 16 == 0 for layout in (a, b) for size in layout["made"][1:])
            fits = aligned and (operation[3], operation[4]) == (1, 0) and types[:2] != (29, 29)
        else:
            fits = types in [(0, 0, 0), (1, 1, 1), (2, 2, 2), (2, 2, 0), (14, 14, 14), (14, 14, 0)]
        assert fits and operation["made"] in ([[70, 1]] if types[0] == 1 else [[68, 0], [77, 0]])
        result._obj.workspace_size, found._obj.value = _WORKSPACE, 1
        return _NOT_SUPPORTED * self.declines

    def cublasLtMatmul(
        self, handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout,
        algorithm, workspace, workspace_size, stream,
    ):  # fmt: skip
        def matrix(address, layout, alignment_attribute):
            layout = self._objects[layout.value]
            code, rows, columns, leading = layout["made"]
            assert leading >= rows and layout.get(5, 1) <= _MAX_BATCH
            promised = settings["preference"][alignment_attribute]
            second = address.value + layout.get(6, 0) * np.dtype(_TYPES[code]).itemsize
            assert address.value % promised == second % promised == 0
            dims, strides = (layout.get(5, 1), rows, columns), (layout.get(6, 0), 1, leading)
            return cupy.view(address.value, _TYPES[code], dims, strides)

        assert handle.value in self._objects and workspace_size.value >= _WORKSPACE
        settings, alpha, beta = dict(self._objects[operation.value]), alpha._obj, beta._obj
        assert isinstance(alpha, ctypes.c_double) == (settings["made"][1] == 1)
        layouts = a_layout, b_layout, c_layout, d_layout
        a, b, c, d = map(matrix, (a, b, c, d), layouts, (5, 6, 7, 8))

        def run():
            cupy.events.append("cublas")
            ctypes.memset(workspace.value, 0, _WORKSPACE)
            x, y = (m.mT if settings[flag] else m for m, flag in ((a, 3), (b, 4)))
            result = alpha.value * (x.astype(float) @ y.astype(float))
            if 17 in settings:
                result *= cupy.view(settings[17], np.float32, ())
            if beta.value:
                result += beta.value * c.astype(float)
            if settings[7] & 4:
                result += cupy.view(settings[8], d.dtype, (d.shape[1], 1)).astype(float)
            if settings[7] & 2:
                result = (np.fmax if self.drops_nan else np.maximum)(result, 0)
            if settings[7] & 32:
                result *= (1 + np.tanh((2 / np.pi) ** 0.5 * (result + 0.044715 * result**3))) / 2
            assert result.shape == d.shape
            d[...] = result

        cupy.enqueue(stream.value or 0, np.errstate(all="ignore")(run))
        return 0
