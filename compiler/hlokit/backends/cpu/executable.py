"""A module, ready to run on the CPU."""

import functools
import time
from collections.abc import Callable, Mapping

from hlokit.backends.cpu import codegen, native
from hlokit.backends.cpu.tiling import by_tiles
from hlokit.backends.profile import Profile
from hlokit.interpreter import evaluator, products
from hlokit.interpreter.kernels import Consuming, Context, Kernel, Maker, Runner, Value
from hlokit.ir import Computation, Instruction, Module

_PRODUCTS = products.makers(products.Routines(native.matmul, native.conv1x1))
_MAX_GENERATED = 20_000  # Instructions. Python compiles a longer function slowly.
# A profile lists what these contain, or nothing, in their place.
_UNPROFILED = frozenset("call conditional constant get-tuple-element tuple while".split())


class _Compiler(evaluator.Compiler):
    def __init__(self, extra: Mapping[str, Maker]) -> None:
        super().__init__({"fusion": self._fusion, **_PRODUCTS, **extra})
        self._may_inline = "fusion" not in extra
        self._tiled = functools.cache(lambda body: by_tiles(body, self))

    def _fusion(self, instruction: Instruction, context: Context) -> Kernel:
        return Consuming(self._tiled(instruction.callee) or context.compile(instruction.callee))

    def _inlines(self, fusion: Instruction) -> bool:
        is_flat = all(i.opcode != "fusion" for i in fusion.callee.instructions)
        return self._may_inline and is_flat and self._tiled(fusion.callee) is None

    def translate(self, computation: Computation) -> Runner:
        if len(computation) > _MAX_GENERATED:
            return super().translate(computation)
        return codegen.generate(computation, self, self._inlines)


class _ProfilingCompiler(evaluator.Compiler):
    """Runs the kernels one by one, so that each can be timed."""

    def __init__(self, extra: Mapping[str, Maker], profile: Profile) -> None:
        super().__init__(extra)
        self._profile, self._untimed = profile, _Compiler(extra)

    def constant(self, instruction: Instruction) -> Value:
        return self._untimed.constant(instruction)

    def kernel(self, instruction: Instruction) -> tuple[Callable[..., Value], bool]:
        if instruction.opcode in _UNPROFILED:
            return super().kernel(instruction)
        record, started = self._profile.of(instruction), time.perf_counter()
        kernel, consumes = self._untimed.kernel(instruction)
        record.setup_seconds += time.perf_counter() - started

        def run(values: list[Value]) -> Value:
            started, setup_before = time.perf_counter(), native.setup_seconds()
            result = kernel(values) if consumes else kernel(*values)
            setup = native.setup_seconds() - setup_before
            record.run_seconds += time.perf_counter() - started - setup
            record.setup_seconds += setup
            record.calls += 1
            return result

        return run, True


def compile_module(
    module: Module, profile: Profile | None = None, kernels: Mapping[str, Maker] | None = None
) -> evaluator.Executable:
    """`kernels` adds to the table of kernels, or overrides it, by opcode."""
    extra = kernels or {}
    compiler = _ProfilingCompiler(extra, profile) if profile else _Compiler(extra)
    return evaluator.Executable(module, compiler)
