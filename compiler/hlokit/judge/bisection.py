"""Finds the first pass that changes a module's results, among hlokit's or in a dump of XLA's."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hlokit.ir import HloError, Instruction, Module, Shape, print_module, verify
from hlokit.judge import opponents
from hlokit.judge.compare import Verdict, compare
from hlokit.judge.inputs import Inputs, fill_elided
from hlokit.passes import Flags, registry, run_passes
from hlokit.passes.pipeline import expand_pipelines
from hlokit.runtime.program import array_shapes

# module_0007.jit_f.0012.simplification.after_algsimp.before_dce.txt, and the two ends.
_DUMP = re.compile(
    r"(?P<module>(?:\d+\.)?module_\d+\..+?)\.(?:"
    r"(?P<number>\d{4,})\.(?P<pipeline>.*?)\.after_(?P<after>.*?)(?:\.before_.*?)?"
    r"|(?P<first>before_optimizations)|\S*after_optimizations"
    r")\.(?:txt|hlo\.pb)"
)
_FOLDS_ELIDED = "it may have folded an elided constant; dump with --xla_dump_large_constants"


class Stage(NamedTuple):
    """A module as one pass left it."""

    name: str
    source: str  # The file that holds it, or the pass's place in the pipeline.
    load: Callable[[], Module]  # Raises HloError if it is not a valid module.


@dataclass
class Bisection:
    compared: int = 0
    culprit: Stage | None = None
    verdict: Verdict = field(default_factory=Verdict)
    modules: tuple[Module, Module] | None = None  # The last good one and the first bad one.
    # Those that could not be compared, with why.
    skipped: list[tuple[Stage, str]] = field(default_factory=list)


def own_stages(module: Module, names: Sequence[str], flags: Flags) -> Iterator[Stage]:
    """The module, then what each of hlokit's passes makes of it. Load them in order."""
    current = module.clone()

    def apply(name: str) -> Module:
        try:
            run_passes(current, [name], flags)
        except HloError:
            raise
        except Exception as error:
            raise HloError(f"it raises {type(error).__name__}: {error}") from error
        verify(current)
        return current.clone()

    steps = expand_pipelines(names, flags)
    for name in steps:
        registry.load(name)  # A misspelt name is the user's mistake, and no pass's.
    yield Stage("the input", "", lambda: module)
    for number, name in enumerate(steps, 1):
        yield Stage(name, f"pass {number} of {len(steps)}", functools.partial(apply, name))


def dumped_stages(folder: Path, read: Callable[[str], Module]) -> dict[str, list[Stage]]:
    """For each module in an `--xla_dump_to` folder, its stages in order."""
    found: dict[str, dict[float, Stage]] = {}
    for path in sorted(folder.iterdir(), key=lambda path: path.suffix != ".txt"):
        if dump := _DUMP.fullmatch(path.name):
            if dump["number"]:
                place, name = float(dump["number"]), f"{dump['after']} (in {dump['pipeline']})"
            elif dump["first"]:
                place, name = -1.0, "the input"
            else:
                place, name = math.inf, "one of the passes after the last dump"
            # A proto comes later and wins, since it keeps large constants.
            stage = Stage(name, str(path), functools.partial(read, str(path)))
            found.setdefault(dump["module"], {})[place] = stage
    return {name: [stages[p] for p in sorted(stages)] for name, stages in sorted(found.items())}


def _signature(module: Module) -> list[Shape]:
    return [Shape(s.dtype, s.dims) for s in array_shapes(p.shape for p in module.entry.parameters)]


def _derived_from(elided: Sequence[Instruction], module: Module) -> set[str]:
    """The names of these constants, and of all that a pass could compute from their true values."""
    constant, derived = set[Instruction](), set(elided)
    for op in (op for computation in module.computations for op in computation):
        if op.opcode != "parameter" and constant.issuperset(op.operands):
            constant.add(op)
            if not derived.isdisjoint(op.operands):
                derived.add(op)
    return {op.name for op in derived}


def find_culprit(
    stages: Iterable[Stage],
    trials: Callable[[Module], Iterable[Inputs]],
    *,
    foreign: bool,
    seed: int = 0,
    timeout: float = 0,
) -> Bisection:
    """Holds each stage that changed something against the first. Faults need not last, so no stage
    is passed over.

    A `foreign` compiler may relax IEEE 754, and use ops that the interpreter lacks; for hlokit's
    own passes a module that cannot run is a fault.
    """
    found = Bisection()
    baseline = last_good = None
    previous, last_unknown = "", set[str]()
    for stage in stages:
        try:
            module = stage.load()
            text, previous = previous, print_module(module)
            if text == previous:
                continue
            unknown = _derived_from(fill_elided(module, seed, by_name=False), module)
            opponent = opponents.other_module(module, stage.name)
        except HloError as error:
            if foreign:
                found.skipped.append((stage, str(error).splitlines()[0]))
                continue
            if baseline is None:
                raise
            return Bisection(found.compared, stage, Verdict("crash", message=str(error)))
        if baseline is None or last_good is None:
            baseline = module
        elif _signature(module) != _signature(baseline):
            found.skipped.append((stage, "it changes the parameters"))
            baseline = module
        else:
            opponent = dataclasses.replace(opponent, relaxed=foreign, excess_precision=foreign)
            try:
                verdict = compare(baseline, opponent, trials(baseline), timeout)
            except HloError as error:  # The first stage does not run: that is no pass's fault.
                found.skipped.append((stage, str(error).splitlines()[0]))
                continue
            if verdict.is_fault and unknown != last_unknown:
                found.skipped.append((stage, _FOLDS_ELIDED))
                baseline = module
            elif verdict.is_fault:
                modules = last_good, module
                return Bisection(found.compared + 1, stage, verdict, modules, found.skipped)
            else:
                found.compared += 1
                found.verdict.unspecified |= verdict.unspecified
        last_good, last_unknown = module, unknown
    return found
