"""What a module's reference run is held against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hlokit.ir import Array, Module, verify
from hlokit.passes import Flags, run_passes
from hlokit.runtime.program import compile_verified, interpret

Run = Callable[..., list[Array]]  # From the parameters' arrays to the results', all flattened.


class OpponentFailure(Exception):
    """The opponent crashed or hung on a module that the reference runs."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


@dataclass(frozen=True)
class Opponent:
    """`compile` raises HloError for a module that it does not take."""

    name: str
    compile: Callable[[Module], Run]
    relaxed: bool = False  # It may flush subnormals and lose a zero's sign.
    excess_precision: bool = False  # It may hold values in a wider type, and not overflow.
    has_own_time_limit: bool = False


def reference(module: Module) -> Run:
    """The interpreter, running a verified module as it is written."""
    return interpret(module)


def passes(flags: Sequence[str] = ()) -> Opponent:
    """The CPU back end after hlokit's own passes."""

    def compile_module(module: Module) -> Run:
        copy, parsed = module.clone(), Flags.parse(flags)
        try:
            run_passes(copy, ["default"], parsed)
            verify(copy)
        except MemoryError:
            raise
        except Exception as error:
            message = f"the passes fail with {type(error).__name__}: {error}"
            raise OpponentFailure("crash", message.splitlines()[0]) from error
        return compile_verified(copy, optimize=False)

    return Opponent("the passes", compile_module)


def gpu(flags: Sequence[str] = ()) -> Opponent:
    return Opponent(
        "the GPU",
        lambda module: compile_verified(module, backend="gpu", flags=flags),
        excess_precision=True,
    )


def other_module(other: Module, name: str) -> Opponent:
    """Runs `other`, whichever module it is held against."""
    run = reference(other)
    return Opponent(name, lambda _: run)
