"""Times cuDNN's plans for each convolution, and records the fastest that gives right results."""

import contextlib
import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from hlokit.backends.gpu import convolutions, lowering, nvrtc
from hlokit.backends.gpu.device import Device
from hlokit.backends.gpu.nan_check import drops_nan
from hlokit.backends.gpu.program import Conv, ConvPlan, LibraryCall, Program, Step, Zero
from hlokit.backends.gpu.runner import Runner
from hlokit.backends.gpu.storage import cache_directory, store
from hlokit.ir import Array, Builder, HloError, Instruction, Module, Shape
from hlokit.passes.fusion.kinds import fusion_kind
from hlokit.passes.support.rewriting import kernel_computations

_VERSION = 1
_CALLS_A_TIMING, _TIMINGS = 10, 3
_FILE_LOCK = threading.Lock()


class _Results(msgspec.Struct):
    version: int
    plans: dict[str, dict[str, ConvPlan]]  # By device and library, then by the graph's digest.


def _path() -> Path:
    return cache_directory() / f"autotune-v{_VERSION}.json"


def _read() -> _Results:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        results = msgspec.json.decode(_path().read_bytes(), type=_Results)
        if results.version == _VERSION:
            return results
    return _Results(_VERSION, {})


def _remember(setting: str, digest: str, plan: ConvPlan) -> None:
    with _FILE_LOCK:
        results = _read()
        results.plans.setdefault(setting, {})[digest] = plan
        store(_path(), msgspec.json.format(msgspec.json.encode(results)) + b"\n")


def _alone(op: Instruction) -> Module:
    """A module of only this instruction, with no plan."""
    builder = Builder("autotune")
    copy = builder.computation.add(op.clone([builder.parameter(x.shape) for x in op.operands]))
    convolutions.record_plan(copy, None)
    return Module("autotune", builder.build(copy))


def _is_close(actual: Array, expected: Array, tolerance: float) -> bool:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(actual, expected, tolerance, tolerance * scale, equal_nan=True))


class _Bench:
    """Runs variants of one convolution's program on the same random inputs."""

    def __init__(self, device: Device, module: Module) -> None:
        self._device, self._shape = device, module.entry.root.shape
        random = np.random.default_rng(0)
        shapes: Sequence[Shape] = [parameter.shape for parameter in module.entry.parameters]
        arrays = [np.asarray(random.uniform(-1, 1, s.dims)).astype(s.numpy_dtype) for s in shapes]
        self._memory = [*map(device.upload, arrays), device.allocate(self._shape.byte_size)]

    def measure(self, program: Program, *, timed: bool = False) -> tuple[Array, float]:
        runner, addresses = Runner(self._device, program, None), [m.ptr for m in self._memory]
        try:
            # The second run records the graph, so the later ones leave out the host's share.
            runs = range(2 + _TIMINGS if timed else 1)
            seconds = [self._device.seconds(lambda: runner.run(addresses)) for _ in runs]
            return self._device.download(addresses[-1], self._shape), min(seconds[-_TIMINGS:])
        finally:
            self._device.synchronize()
            runner.release()


def _usable(device: Device, graph: Conv, plan: ConvPlan) -> bool:
    """Whether the plan can be built again from its record, and keeps NaN."""
    try:
        built = device.cudnn.prepare(graph, plan)
        return built is not None and not drops_nan(device, graph, built)
    except (HloError, MemoryError):
        return False


def _fastest(
    device: Device, module: Module, program: Program, call: LibraryCall, op: Instruction
) -> ConvPlan | None:
    assert isinstance(call.call, Conv)
    graph = call.call
    candidates = [plan for plan in device.cudnn.candidates(graph) if _usable(device, graph, plan)]
    if not candidates:
        return None
    bench = _Bench(device, module)
    general, sources = lowering.lower(module, device.arch, libraries=False)
    kernels = nvrtc.KERNELS.get_all(sources, device.arch)
    expected, _ = bench.measure(msgspec.structs.replace(general, kernels=kernels))
    types = {graph.inputs[0].dtype, graph.output.dtype}
    size = Shape(graph.output.dtype, graph.output.dims).byte_size

    def with_steps(*instead_of_call: Step) -> Program:
        steps = [new for s in program.steps for new in (instead_of_call if s is call else [s])]
        return msgspec.structs.replace(program, steps=tuple(steps))

    timed = []
    for plan in candidates:
        planned = msgspec.structs.replace(call, plan=plan)
        exact = types == {"f32"} and not plan.tensor_ops
        tolerance = 1e-4 if exact else 3e-2 if "bf16" in types else 1e-2
        with contextlib.suppress(HloError, MemoryError):
            # A plan that writes nothing must not pass on the strength of the one before.
            actual, _ = bench.measure(with_steps(Zero((), call.writes, size), planned))
            if _is_close(actual, expected, tolerance):
                _, seconds = bench.measure(with_steps(*[planned] * _CALLS_A_TIMING), timed=True)
                timed.append((seconds, plan))
    if not timed:
        raise op.error(f"none of cuDNN's {len(candidates)} plans gave the right result")
    return min(timed, key=lambda pair: pair[0])[1]


def autotune(module: Module, device: Device, *, tf32: bool) -> None:
    """Records a plan in each convolution that cuDNN runs, in place of any that it had."""
    for op in (i for computation in kernel_computations(module) for i in computation.instructions):
        if op.opcode != "convolution" and (op.opcode != "fusion" or fusion_kind(op) != "conv"):
            continue
        alone = _alone(op)
        program, sources = lowering.lower(alone, device.arch, tf32=tf32)
        call = next((step for step in program.steps if isinstance(step, LibraryCall)), None)
        if call is None:
            continue
        with device.use():
            setting = f"{device.name} ({device.arch}), cuDNN {device.cudnn.version}"
            digest = hashlib.sha256(msgspec.json.encode(call.call)).hexdigest()
            plan = _read().plans.get(setting, {}).get(digest)
            if plan is None:
                kernels = nvrtc.KERNELS.get_all(sources, device.arch)
                program = msgspec.structs.replace(program, kernels=kernels)
                if plan := _fastest(device, alone, program, call, op):
                    _remember(setting, digest, plan)
        convolutions.record_plan(op, plan)
