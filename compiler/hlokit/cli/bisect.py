"""`hlokit bisect`."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from hlokit.cli import judging, options
from hlokit.ir import HloError
from hlokit.judge import bisection, locate
from hlokit.judge.bisection import Bisection, Stage
from hlokit.passes import Flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE_OR_FOLDER",
        help="a module, for hlokit's passes; or a folder that XLA filled, given "
        "--xla_dump_to=FOLDER --xla_dump_hlo_pass_re=.*",
    )
    parser.add_argument(
        "--passes", default="default", metavar="A,B", help="hlokit's (default: `default`)"
    )
    parser.add_argument("--module", default="", metavar="TEXT", help="in the names of the dumps")
    judging.add_arguments(parser)
    judging.add_save(parser)


def _pipelines(args: argparse.Namespace) -> dict[str, Iterable[Stage]]:
    if not os.path.isdir(args.file):
        names, flags = args.passes.replace(",", " ").split(), Flags.parse(args.flag)
        return {args.file: bisection.own_stages(judging.read(args.file, args), names, flags)}
    dumps = bisection.dumped_stages(Path(args.file), options.read_verified)
    chosen = {name: s for name, s in dumps.items() if args.module in name and len(s) > 1}
    if not chosen:
        matching = f" with {args.module!r} in its name" if args.module else ""
        raise HloError(
            f"{args.file} has no module{matching} at two stages; run XLA with "
            f"XLA_FLAGS='--xla_dump_to={args.file} --xla_dump_hlo_pass_re=.*'"
        )
    return dict(chosen)


def _describe(name: str, found: Bisection, args: argparse.Namespace) -> list[str]:
    verdict, count = found.verdict, found.compared
    lines = judging.findings(verdict, "the input", "the pass's output")
    lines += [f"not compared: {stage.name}: {reason}" for stage, reason in found.skipped[-5:]]
    if found.culprit is None:
        skipped = f", {len(found.skipped)} not" if found.skipped else ""
        changes = f"{count} change{'s' * (count != 1)} compared{skipped}"
        outcome = "found no wrong pass" if found.skipped else "no pass changes the results"
        return [f"{name}: {outcome} ({changes})", *lines]
    if found.modules and verdict.inputs:
        if verdict.mismatches:
            before, after = locate.first_divergent_pair(*found.modules, verdict.inputs)
            lines += [f"before: {judging.place(before)}", f"after:  {judging.place(after)}"]
        if verdict.inputs.arrays:
            lines.append(f"inputs: {judging.save(name, verdict.inputs, args)}")
    what = "fails" if verdict.outcome == "crash" else "changes the results"
    return [f"{name}: {found.culprit.name} {what}", found.culprit.source, *lines]


def run(args: argparse.Namespace) -> int:
    results = []
    for name, stages in _pipelines(args).items():
        found = bisection.find_culprit(
            stages,
            lambda module: judging.trials(module, args),
            foreign=os.path.isdir(args.file),
            seed=args.seed,
            timeout=args.timeout,
        )
        print(*_describe(name, found, args), sep="\n  ", flush=True)
        results.append(found)
    if any(found.culprit for found in results):
        return 1
    return 2 if any(found.skipped for found in results) else 0
