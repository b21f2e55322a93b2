"""What `diff`, `reduce` and `bisect` share: their options, and how they print a verdict."""

import argparse
import contextlib
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hlokit.cli import options
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, HloError, Instruction, Module, print_instruction
from hlokit.judge import inputs, opponents, rounding, xla
from hlokit.judge.compare import Verdict
from hlokit.judge.inputs import Inputs
from hlokit.judge.opponents import Opponent
from hlokit.passes import Flags
from hlokit.runtime import archives
from hlokit.runtime.limits import check_sizes
from hlokit.runtime.program import array_shapes

OPPONENTS = ("xla", "no-opt", "gpu")
_LINE_WIDTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--inputs", metavar="IN.npz", help="use these inputs, and make none")
    options.add_seed(parser)
    parser.add_argument(
        "--trials",
        type=options.count,
        metavar="N",
        help="how many sets of inputs to make (default: 7 to 84, by the module's size)",
    )
    parser.add_argument(
        "--timeout",
        type=options.seconds,
        default=120,
        metavar="SECONDS",
        help="the limit on one run of either side (default: %(default)s; 0: none)",
    )
    options.add_flags(parser)


def add_save(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save",
        metavar="FOLDER",
        default=os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR", "."),
        help="where the inputs that show a fault go (default: here, or a Bazel test's outputs)",
    )


def save(path: str, found: Inputs, args: argparse.Namespace) -> str:
    """Gives the file that holds the inputs. Its name follows from them, so it replaces no other."""
    if args.inputs is not None:
        return str(args.inputs)
    digest = hashlib.sha256(b"".join(x.tobytes() for x in found.arrays)).hexdigest()[:8]
    target = Path(args.save, f"{'stdin' if path == '-' else Path(path).stem}-{digest}.npz")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        archives.write_arrays(str(target), found.arrays)
    except (HloError, OSError) as error:  # The fault is worth reporting all the same.
        return f"not saved: {error}"
    return str(target)


@contextlib.contextmanager
def opponent(name: str, args: argparse.Namespace) -> Iterator[Opponent]:
    Flags.parse(args.flag)  # A wrong flag is reported once, and not for each module.
    if name == "xla":
        with xla.opponent(args.timeout) as running:
            yield running
    else:
        yield (opponents.gpu if name == "gpu" else opponents.passes)(args.flag)


def read(path: str, args: argparse.Namespace) -> Module:
    """The verified module, with seeded values for the constants that its text leaves out."""
    return read_all([path], args)[0]


def read_all(paths: Sequence[str], args: argparse.Namespace) -> list[Module]:
    """Elided constants correspond by name, if all modules have the same names, or else by shape."""
    modules = [options.read_verified(path) for path in paths]
    names = {frozenset(c.name for c in inputs.elided_constants(module)) for module in modules}
    for path, module in zip(paths, modules, strict=True):
        check_sizes(module)
        if count := len(inputs.fill_elided(module, args.seed, by_name=len(names) == 1)):
            filled = f"{count} constant{'s' * (count != 1)} printed as {{...}}"
            print(f"hlokit: {path}: made up values for {filled}", file=sys.stderr)
    return modules


def trials(module: Module, args: argparse.Namespace) -> Iterable[Inputs]:
    if args.inputs is not None:
        shapes = array_shapes(parameter.shape for parameter in module.entry.parameters)
        return [Inputs("given", archives.read_arrays(args.inputs, shapes))]
    return inputs.trials(module, args.seed, args.trials or inputs.default_trials(module))


def place(instruction: Instruction) -> str:
    """`file:line: name = shape opcode(...)`, on one line of printable text."""
    shown = instruction.clone(())
    shown.operands = instruction.operands
    shown.shape = shown.attrs.pop(rounding.DECLARED, shown.shape)
    for key in ("metadata", "backend_config"):
        shown.attrs.pop(key, None)
    text = print_instruction(shown)
    text = text if len(text) <= _LINE_WIDTH else text[: _LINE_WIDTH - 3] + "..."
    return f"{instruction.location!r}: {text}" if instruction.location else text


def number(x: Array) -> str:
    return str(widen(np.asarray(x))[()])


def findings(verdict: Verdict, first: str, second: str) -> list[str]:
    """The lines that say how the two sides differ, or what is unspecified."""
    lines = [verdict.message] if verdict.message else []
    for m in verdict.mismatches[:5]:
        where = f"at {list(m.index)} " if m.index else ""
        allowed = f" (tolerance {m.tolerance:.2g})" if m.tolerance else ""
        lines.append(
            f"result {m.result}: {m.count:,} of {m.size:,} elements; {where}{first} gives "
            f"{number(m.expected)} and {second} {number(m.actual)}{allowed}"
        )
    if len(verdict.mismatches) > 5:
        lines.append(f"and {len(verdict.mismatches) - 5} more results")
    for reason, instruction in verdict.unspecified.items():
        lines += [f"HLO leaves open {reason}:", f"  {place(instruction)}"]
    return lines
