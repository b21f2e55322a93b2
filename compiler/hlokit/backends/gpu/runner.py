"""A program loaded on a device: its memory, its library plans and its CUDA graphs."""

import itertools
import os
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from hlokit.backends.gpu.cublas import Product
from hlokit.backends.gpu.cudnn_graphs import Convolution
from hlokit.backends.gpu.device import Device, Function, Memory
from hlokit.backends.gpu.nan_check import drops_nan
from hlokit.backends.gpu.program import (
    Copy,
    Gemm,
    Launch,
    LibraryCall,
    Program,
    Repeat,
    Seed,
    Step,
    Steps,
    Switch,
    While,
    Zero,
    kind_of,
)
from hlokit.backends.profile import Profile
from hlokit.ir import TOKEN, HloError, Instruction, Shape

Action = Callable[[], None]

_MAX_GRAPHS = 16  # For each run of steps; each holds one set of argument and result addresses.
_ON_HOST = (Repeat, Seed, Switch, While)


class Runner:
    """Nothing here refers to the executable, so the device can release it after that is gone."""

    def __init__(self, device: Device, program: Program, profile: Profile | None) -> None:
        self._device, self._program, self._profile = device, program, profile
        self._visible = program.input_count + program.output_count
        self._addresses = [0] * (self._visible + len(program.constants) + len(program.scratch))
        self._graphs: list[OrderedDict[tuple[int, ...], Action | None]] = []
        self._plans: dict[bytes, Product | Convolution | None] = {}
        self._functions: dict[str, Function] = {}
        self._memory: dict[int, Memory] = {}
        self._workspace: Memory = None
        self._main: Action | None = None

    def run(self, addresses: Sequence[int]) -> None:
        """Queues the program on the inputs and outputs at these addresses."""
        if self._main is None:
            main = self._block(self._program.steps)
            sizes = [plan.workspace_bytes for plan in self._plans.values() if plan]
            self._workspace = self._device.allocate(max(sizes, default=0))
            self._main = main
        self._addresses[: self._visible] = addresses
        self._main()

    def release(self) -> None:
        """Graphs refer to plans, kernels and memory, so they go first."""
        self._main = None
        for graphs in self._graphs:
            graphs.clear()
        self._graphs.clear()
        for plan in self._plans.values():
            if plan:
                plan.close()
        self._plans.clear()
        self._functions.clear()
        self._memory.clear()
        self._workspace = None

    def _allocate(self, step: Step) -> None:
        constants = self._program.constants
        for buffer in step.reads + step.writes:
            number = buffer - self._visible
            if number >= 0 and buffer not in self._memory:
                if number < len(constants):
                    memory = self._device.upload(np.frombuffer(constants[number], np.uint8))
                else:
                    memory = self._device.allocate(self._program.scratch[number - len(constants)])
                self._memory[buffer], self._addresses[buffer] = memory, memory.ptr

    def _plan(self, step: LibraryCall) -> Product | Convolution | None:
        key = msgspec.msgpack.encode((step.call, step.plan))
        if key not in self._plans:
            try:
                self._plans[key] = self._prepare(step)
            except HloError as error:
                raise HloError(f"{step.name}: {error.message}") from None
        return self._plans[key]

    def _prepare(self, step: LibraryCall) -> Product | Convolution | None:
        """None if the library has no algorithm for the call, or one that loses a NaN."""
        plan: Product | Convolution | None
        if isinstance(step.call, Gemm):
            plan = self._device.cublas.prepare(step.call)
        else:
            plan = self._device.cudnn.prepare(step.call, step.plan)
        if plan and drops_nan(self._device, step.call, plan):
            plan.close()
            return None
        return plan

    def _chosen(self, steps: Steps) -> Iterator[Step]:
        """The steps, with the fallback for each library call that this device cannot make."""
        for step in steps:
            if isinstance(step, LibraryCall) and not self._plan(step):
                if not any(isinstance(inner, LibraryCall) for inner in step.instead):
                    library = "cuBLAS" if isinstance(step.call, Gemm) else "cuDNN"
                    message = f"{step.name}: {library} has no algorithm, so a slower kernel runs"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                yield from self._chosen(step.instead)
            else:
                self._allocate(step)
                yield step

    def _block(self, steps: Steps) -> Action:
        actions: list[Action] = []
        groups = itertools.groupby(self._chosen(steps), lambda s: isinstance(s, _ON_HOST))
        for is_control, group in groups:
            actions += map(self._control, group) if is_control else [self._segment(list(group))]

        def run() -> None:
            for action in actions:
                action()

        return run

    def _control(self, step: Step) -> Action:
        """The host decides, so all but a counted loop wait for the device."""

        def read(dtype: str) -> int:
            return int(self._device.download(self._addresses[step.reads[0]], Shape(dtype)))

        def seed() -> None:
            fresh = self._device.upload(np.frombuffer(os.urandom(8), np.uint8))
            self._device.copy(self._addresses[step.writes[0]], fresh.ptr, 8)

        if isinstance(step, Seed):
            return seed
        if isinstance(step, Switch):
            branches, on_pred = list(map(self._block, step.branches)), step.on_pred

            def switch() -> None:
                index = 1 - read("pred") if on_pred else read("s32")
                branches[index if 0 <= index < len(branches) else -1]()

            return switch
        assert isinstance(step, Repeat | While)
        body = self._block(step.body)
        if isinstance(step, Repeat):
            count = step.count

            def repeat() -> None:
                for _ in range(count):
                    body()

            return repeat
        condition = self._block(step.condition)

        def loop() -> None:
            condition()
            while read("pred"):
                body()
                condition()

        return loop

    def _segment(self, steps: Sequence[Step]) -> Action:
        """Steps with no decision between them, which replay as one CUDA graph.

        A graph holds its addresses, so one is recorded when a set of them comes a second time.
        """
        actions = [self._timed(step) if self._profile else self._action(step) for step in steps]
        visible = sorted(
            {b for step in steps for b in step.reads + step.writes if b < self._visible}
        )
        graphs: OrderedDict[tuple[int, ...], Action | None] = OrderedDict()
        self._graphs.append(graphs)

        def launch_each() -> None:
            for action in actions:
                action()

        def run() -> None:
            key = tuple([self._addresses[buffer] for buffer in visible])
            if key not in graphs:
                launch_each()
                graphs[key] = None
                if len(graphs) > _MAX_GRAPHS:
                    graphs.popitem(last=False)
                return
            graph = graphs[key] = graphs[key] or self._recorded(launch_each)
            graphs.move_to_end(key)
            graph()

        return launch_each if self._profile else run

    def _recorded(self, work: Action) -> Action:
        """A capture fails if a library, or another thread, waits for the device during it."""
        try:
            return self._device.capture(work)
        except (HloError, RuntimeError) as error:
            message = f"cannot record a CUDA graph ({error}), so launches are made one by one"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return work

    def _action(self, step: Step) -> Action:
        device, addresses, buffers = self._device, self._addresses, step.reads + step.writes
        if isinstance(step, Copy):
            return lambda: device.copy(addresses[buffers[1]], addresses[buffers[0]], step.size)
        if isinstance(step, Zero):
            return lambda: device.fill(addresses[buffers[0]], step.size, 0)
        if isinstance(step, LibraryCall):
            plan = self._plan(step)
            assert plan
            return lambda: plan([addresses[b] for b in buffers], self._workspace.ptr, device.stream)
        assert isinstance(step, Launch)
        if step.kernel not in self._functions:
            self._functions[step.kernel] = device.load(
                step.kernel, self._program.kernels[step.kernel]
            )
        return lambda: self._functions[step.kernel](
            step.blocks, step.threads, [*(addresses[b] for b in buffers), *step.scalars]
        )

    def _timed(self, step: Step) -> Action:
        assert self._profile
        kind, started = kind_of(step), time.perf_counter()
        record = self._profile.of(Instruction(kind, TOKEN, name=getattr(step, "name", kind)))
        action = self._action(step)
        record.setup_seconds += time.perf_counter() - started

        def run() -> None:
            record.run_seconds += self._device.seconds(action)
            record.calls += 1

        return run
