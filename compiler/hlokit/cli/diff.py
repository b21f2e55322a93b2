"""`hlokit diff`."""

import argparse
import collections
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hlokit.cli import judging
from hlokit.ir import HloError, Module, Shape
from hlokit.judge import locate, opponents
from hlokit.judge.compare import FAULTS, Verdict, compare
from hlokit.judge.opponents import Opponent
from hlokit.runtime.program import array_shapes

_NOT_RUN = "could not run"
_Report = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="two modules to compare; or, with --against, any number of files and folders",
    )
    parser.add_argument(
        "--against", choices=judging.OPPONENTS, help="(default for one module: xla)"
    )
    judging.add_arguments(parser)
    judging.add_save(parser)
    parser.add_argument(
        "--format", choices=["text", "json"], default="text", help="json: one object a line"
    )


def _paths(names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if not os.path.isdir(name):
            yield name
        elif found := sorted(Path(name).rglob("*.hlo")):
            yield from map(str, found)
        else:
            raise HloError(f"there is no .hlo file in {name}")


def _report(path: str, verdict: Verdict, lines: list[str], args: argparse.Namespace) -> _Report:
    report: _Report = {"file": path, "outcome": verdict.outcome, "trials": verdict.trials}
    report |= {"details": lines, "unspecified": list(verdict.unspecified)}
    if verdict.inputs is not None:
        report["input_kind"] = verdict.inputs.kind
        if verdict.inputs.arrays:
            report["inputs"] = judging.save(path, verdict.inputs, args)
    return report


def _against(path: str, opponent: Opponent, args: argparse.Namespace) -> _Report:
    module = judging.read(path, args)
    verdict = compare(module, opponent, judging.trials(module, args), args.timeout)
    first = "no-opt" if args.against == "no-opt" else "hlokit"
    report = _report(path, verdict, judging.findings(verdict, first, opponent.name), args)
    if verdict.inputs is not None and verdict.outcome != "hang":
        found = locate.first_divergence(module, opponent, verdict.inputs, args.timeout)
        report["first_divergence"] = found.name
        report["details"].append(f"first diverges at {judging.place(found)}")
    return report


def _parameters(module: Module) -> str:
    shapes = array_shapes(parameter.shape for parameter in module.entry.parameters)
    return Shape.tuple_of(shapes).text(layout=False)


def _pair(first: str, second: str, args: argparse.Namespace) -> _Report:
    a, b = judging.read_all([first, second], args)
    if _parameters(a) != _parameters(b):
        raise HloError(f"{first} takes {_parameters(a)}, but {second} takes {_parameters(b)}")
    verdict = compare(a, opponents.other_module(b, second), judging.trials(a, args), args.timeout)
    report = _report(first, verdict, judging.findings(verdict, first, second), args)
    if verdict.inputs is not None and verdict.mismatches:
        found, partner = locate.first_divergent_pair(a, b, verdict.inputs)
        report["first_divergence"] = found.name
        report["details"] += [
            f"first diverges at {judging.place(found)}",
            f"             and {judging.place(partner)}",
        ]
    return report


def _print(report: _Report, args: argparse.Namespace) -> None:
    if args.format == "json":
        print(json.dumps(report), flush=True)
        return
    heading = f"{report['file']}: {report['outcome']}"
    if "input_kind" in report:
        heading += f", on {report['input_kind']} inputs"
    elif count := report.get("trials"):
        heading += f", on {count} set{'s' * (count != 1)} of inputs"
    saved = [f"inputs: {report['inputs']}"] if "inputs" in report else []
    print(heading, *(f"  {line}" for line in report["details"] + saved), sep="\n", flush=True)


def _reports(args: argparse.Namespace) -> Iterator[_Report]:
    if args.against is None and len(args.files) == 2:
        yield _pair(args.files[0], args.files[1], args)
        return
    if args.against is None and len(args.files) > 2:
        raise HloError("give two modules, or say what to hold each against with --against")
    paths = list(_paths(args.files))
    with judging.opponent(args.against or "xla", args) as opponent:
        for path in paths:
            try:
                yield _against(path, opponent, args)
            except (HloError, MemoryError) as error:
                if len(paths) == 1 and args.format == "text":
                    raise
                details = (str(error) or "out of memory").splitlines()
                yield {"file": path, "outcome": _NOT_RUN, "details": details}


def run(args: argparse.Namespace) -> int:
    counts = collections.Counter[str]()
    for report in _reports(args):
        counts[report["outcome"]] += 1
        _print(report, args)
    if counts.total() > 1 and args.format == "text":
        print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()))
    return 1 if counts.keys() & FAULTS else 2 if _NOT_RUN in counts else 0
