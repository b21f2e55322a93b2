"""Convolutions through cuDNN's graph API."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

from hlokit.backends.gpu import libraries
from hlokit.backends.gpu.program import Conv, ConvPlan
from hlokit.ir import HloError

_TYPES = {"f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT"}
_WORKSPACE_LIMIT = 1 << 30


class Cudnn:
    def __init__(self, current_stream: Callable[[], int]) -> None:
        self._current_stream = current_stream
        try:
            # cuDNN opens these by name, which need not find pip's copies; it then aborts.
            paths = {name: libraries.load(name) for name in ("cudart", "cublasLt", "nvrtc")}
            # Left to itself, the frontend takes CUDA 12's runtime if it can load that too.
            os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", paths["cudart"])
            self.api: Any = import_module("cudnn")
            self.version = int(self.api.backend_version())
            self.handle = self.api.create_handle()
        except (ImportError, OSError, RuntimeError) as error:
            raise HloError(f"convolutions need cuDNN ({error}); {libraries.INSTALL}") from None
        self.errors = (self.api.cudnnGraphNotSupportedError, ImportError, RuntimeError, ValueError)

    def _follow_stream(self) -> None:
        """The handle remembers the stream that it last ran on, which may be gone by now."""
        self.api.set_stream(handle=self.handle, stream=self._current_stream())

    def close(self) -> None:
        self._follow_stream()
        self.api.destroy_handle(self.handle)

    def _graph(self, conv: Conv) -> Any:
        """The operation graph. The uids count from 1: the inputs, then the output."""
        self._follow_stream()
        types = self.api.data_type
        graph = self.api.pygraph(
            io_data_type=getattr(types, _TYPES[conv.inputs[0].dtype]),
            intermediate_data_type=types.FLOAT,
            compute_data_type=types.FLOAT,
            handle=self.handle,
        )
        values = [
            graph.tensor(
                dim=list(tensor.dims),
                stride=list(tensor.strides),
                data_type=getattr(types, _TYPES[tensor.dtype]),
                name=f"input{uid}",
                uid=uid,
            )
            for uid, tensor in enumerate(conv.inputs, 1)
        ]
        output = conv.output

        def add(value: Any) -> None:
            value.set_dim(list(output.dims)).set_stride(list(output.strides))
            values.append(value)

        add(
            graph.conv_fprop(
                image=values[0],
                weight=values[1],
                padding=list(conv.padding),
                stride=list(conv.stride),
                dilation=list(conv.dilation),
            )
        )
        for operation in conv.epilogue:
            add(getattr(graph, operation.name)(*(values[i] for i in operation.operands)))
            if operation.name.startswith("cmp_"):
                values[-1].set_data_type(types.BOOLEAN)
        values[-1].set_output(True).set_data_type(getattr(types, _TYPES[output.dtype]))
        values[-1].set_uid(len(conv.inputs) + 1)
        graph.validate()
        graph.build_operation_graph()
        return graph

    def _restrict(self, graph: Any, tensor_ops: bool | None) -> None:
        """Bars the plans that use tensor cores, or those that do not; None bars neither."""
        notes = self.api.numerical_note
        if tensor_ops:
            graph.select_numeric_notes([notes.TENSOR_CORE])
        elif tensor_ops is not None:
            graph.deselect_numeric_notes([notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS])

    def _built(self, conv: Conv, tensor_ops: bool | None) -> Iterator["Convolution"]:
        """The plans that build, in the order of cuDNN's heuristic."""
        try:
            graph = self._graph(conv)
            graph.create_execution_plans([self.api.heur_mode.A, self.api.heur_mode.FALLBACK])
            self._restrict(graph, tensor_ops)
        except self.errors:
            return
        for index in range(graph.get_execution_plan_count()):
            try:
                convolution = Convolution(self, graph, index)
            except self.errors:
                continue
            if convolution.workspace_bytes <= _WORKSPACE_LIMIT:
                yield convolution

    def candidates(self, conv: Conv) -> list[ConvPlan]:
        plans: list[ConvPlan] = []
        for tensor_ops in (True, False) if conv.tensor_ops else (False,):
            for built in self._built(conv, tensor_ops):
                with contextlib.suppress(*self.errors):  # A plan may have no engine of its own.
                    engine, knobs = built.graph.get_engine_and_knobs_at_index(built.index)
                    named = dict(sorted((knob.name, int(value)) for knob, value in knobs.items()))
                    plan = ConvPlan(int(engine), named, tensor_ops, built.workspace_bytes)
                    if plan not in plans:
                        plans.append(plan)
        return plans

    def prepare(self, conv: Conv, plan: ConvPlan | None) -> "Convolution | None":
        """Exactly `plan`; or else the heuristic's choice, if it has any."""
        if plan is None:
            return next(self._built(conv, None if conv.tensor_ops else False), None)
        try:
            graph = self._graph(conv)
            knobs = {getattr(self.api.knob_type, name): value for name, value in plan.knobs.items()}
            graph.create_execution_plan(plan.engine, knobs)
            self._restrict(graph, plan.tensor_ops)
            convolution = Convolution(self, graph, graph.get_execution_plan_count() - 1)
            if convolution.workspace_bytes == plan.workspace_bytes:
                return convolution
            problem = f"it now needs a workspace of {convolution.workspace_bytes} bytes"
        except (*self.errors, AttributeError, TypeError) as error:
            problem = str(error)
        raise HloError(
            f"cuDNN {self.version} cannot run the recorded plan on this device ({problem}); "
            "autotune again, or remove cudnn_plan from the instruction"
        )


class Convolution:
    """One built plan of a graph."""

    def __init__(self, cudnn: Cudnn, graph: Any, index: int) -> None:
        self._cudnn, self.graph, self.index = cudnn, graph, index
        graph.build_plan_at_index(index)
        self.workspace_bytes = int(graph.get_workspace_size_plan_at_index(index))

    def __call__(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        cudnn, tensors = self._cudnn, dict(enumerate(addresses, 1))
        try:
            cudnn.api.set_stream(handle=cudnn.handle, stream=stream)
            self.graph.execute_plan_at_index(tensors, workspace, self.index, cudnn.handle)
        except cudnn.errors as error:
            raise HloError(f"cuDNN failed to run a convolution: {error}") from None

    def close(self) -> None:
        self.graph = None
