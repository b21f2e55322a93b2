"""The part of cudnn-frontend that the back end uses, in NumPy, with a few made-up engines."""

import ctypes
import enum
import math
import os
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.hlokit_tests.gpu.emulator import emulated_cupy as cupy

data_type = SimpleNamespace(
    HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16, FLOAT=np.float32, BOOLEAN=np.bool_
)
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
knob_type = enum.Enum("knob_type", "TILE_SIZE STAGES")
numerical_note = enum.Enum("numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS")


class Plan(NamedTuple):
    engine: int
    knobs: dict
    tensor_ops: bool
    workspace: int
    milliseconds: float
    flaw: str = ""


PLANS = [
    Plan(9, {}, True, 0, 0.1, "does not build"),
    Plan(0, {knob_type.TILE_SIZE: 1}, True, 0, 5),
    Plan(1, {knob_type.TILE_SIZE: 1}, False, 64, 9),
    Plan(2, {}, True, 0, 1, "wrong"),
    Plan(0, {knob_type.TILE_SIZE: 4, knob_type.STAGES: 3}, True, 8192, 3),
    Plan(3, {}, False, 0, 0.5, "writes nothing"),
    Plan(1, {knob_type.TILE_SIZE: 2}, False, 256, 7),
]
VERSION = 91900
MAX_OPERATIONS = 100  # A larger graph has no plan.
executed = []
loaded = set()  # The libraries that it would find by name.

_POINTWISE = {
    **{name: getattr(np, name) for name in "abs add exp log sqrt tanh".split()},
    "binary_select": lambda a, b, mask: np.where(mask, a, b),
    "cmp_eq": np.equal,
    "cmp_ge": np.greater_equal,
    "cmp_gt": np.greater,
    "cmp_le": np.less_equal,
    "cmp_lt": np.less,
    "cmp_neq": np.not_equal,
    "div": np.divide,
    "erf": np.vectorize(math.erf),
    "mul": np.multiply,
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sub": np.subtract,
}


class cudnnGraphNotSupportedError(Exception):
    pass


def backend_version():
    return VERSION


def load_library(name):
    loaded.add(name)
    return f"lib{name}.so.13"


def create_handle():
    assert os.environ["CUDNN_FRONTEND_CUDART_LIB_NAME"] == "libcudart.so.13"
    assert loaded >= {"cublasLt", "cudart", "nvrtc"}
    return SimpleNamespace(stream=0, alive=True)


def set_stream(handle, stream):
    handle.stream = stream


def destroy_handle(handle):
    assert handle.stream in cupy.streams, "the handle's stream has been destroyed"
    handle.alive = False
    cupy.events.append("destroy cudnn")


def _convolve(x, w, padding, stride, dilation):
    """Cross-correlation, with as many groups as the channels imply."""
    assert x.ndim == w.ndim in (4, 5) and min(padding) >= 0
    x = np.pad(x, [(0, 0), (0, 0), *((edge, edge) for edge in padding)])
    extents = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, extents, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in stride + dilation)]
    groups, space = x.shape[1] // w.shape[1], windows.shape[2 : x.ndim]
    windows = windows.reshape(len(x), groups, w.shape[1], math.prod(space), -1)
    w = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    return np.einsum("ngcpt,gkct->ngkp", windows, w).reshape(len(x), -1, *space)


class Tensor(SimpleNamespace):
    def __getattr__(self, name):
        if name not in ("set_dim", "set_stride", "set_data_type", "set_output", "set_uid"):
            raise AttributeError(name)
        return lambda value: setattr(self, name.removeprefix("set_"), value) or self


class pygraph:
    def __init__(self, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert handle.stream in cupy.streams, "the handle's stream has been destroyed"
        self._inputs, self._nodes, self._plans, self._barred, self._built = [], [], [], set(), set()

    def tensor(self, dim, stride, data_type, name, uid):
        self._inputs.append(Tensor(dim=dim, stride=stride, data_type=data_type, uid=uid))
        return self._inputs[-1]

    def _node(self, function, *operands):
        self._nodes.append(Tensor(function=function, operands=operands))
        return self._nodes[-1]

    def conv_fprop(self, image, weight, padding, stride, dilation):
        return self._node(lambda x, w: _convolve(x, w, padding, stride, dilation), image, weight)

    def __getattr__(self, name):
        function = _POINTWISE[name]
        return lambda *operands: self._node(function, *operands)

    def validate(self):
        assert self._nodes[-1].output
        assert len({len(tensor.dim) for tensor in self._inputs + self._nodes}) == 1

    def build_operation_graph(self):
        pass

    def create_execution_plans(self, heuristics):
        if len(self._nodes) > MAX_OPERATIONS:
            raise cudnnGraphNotSupportedError("no engine proposed a plan")
        self._plans = list(PLANS)

    def create_execution_plan(self, engine_id, knobs):
        found = [plan for plan in PLANS if (plan.engine, plan.knobs) == (engine_id, knobs)]
        if not found:
            raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
        self._plans += found

    def select_numeric_notes(self, notes):
        self._barred |= {i for i, plan in enumerate(self._plans) if not plan.tensor_ops}

    def deselect_numeric_notes(self, notes):
        self._barred |= {i for i, plan in enumerate(self._plans) if plan.tensor_ops}

    def get_execution_plan_count(self):
        return len(self._plans)

    def build_plan_at_index(self, index):
        if index in self._barred or self._plans[index].flaw == "does not build":
            raise cudnnGraphNotSupportedError("Deselecting execution plan")
        self._built.add(index)

    def get_workspace_size_plan_at_index(self, index):
        return self._plans[index].workspace

    def get_engine_and_knobs_at_index(self, index):
        return self._plans[index][:2]

    def execute_plan_at_index(self, tensor_dict, workspace, index, handle):
        plan, inputs, nodes = self._plans[index], self._inputs, self._nodes
        assert index in self._built and len(tensor_dict) == len(inputs) + 1

        def memory(tensor):
            return cupy.view(tensor_dict[tensor.uid], tensor.data_type, tensor.dim, tensor.stride)

        def run():
            assert handle.alive
            executed.append(plan)
            cupy.events.append("cudnn")
            cupy.Stream.clock += plan.milliseconds
            ctypes.memset(workspace, 0, plan.workspace)
            values = {id(tensor): memory(tensor).astype(float) for tensor in inputs}
            for node in nodes:
                values[id(node)] = node.function(*(values[id(x)] for x in node.operands))
                if plan.flaw == "drops NaN" and node.function is _POINTWISE["relu"]:
                    values[id(node)] = np.fmax(values[id(node)], 0)
                assert list(values[id(node)].shape) == node.dim
            if plan.flaw != "writes nothing":
                memory(nodes[-1])[...] = values[id(nodes[-1])] + (plan.flaw == "wrong")

        cupy.enqueue(handle.stream, np.errstate(all="ignore")(run))
