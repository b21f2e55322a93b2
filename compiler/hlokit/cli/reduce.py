"""`hlokit reduce`."""

import argparse
import contextlib
import itertools
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hlokit.backends.files import write_atomically
from hlokit.cli import judging, options
from hlokit.ir import HloError, Module, print_module
from hlokit.judge import inputs
from hlokit.judge.compare import compare
from hlokit.judge.inputs import Inputs
from hlokit.judge.reduce import Arguments, Reducer, Test, instruction_count
from hlokit.runtime import archives

_Start = tuple[Test, Arguments, list[int]]  # The last numbers the results that differ.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_module(parser)
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument("--against", choices=judging.OPPONENTS, help="keep the difference from this")
    goal.add_argument(
        "--test",
        metavar="CMD",
        help="keep this shell command exiting with 0; the module's path replaces {} or is appended",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="always holds the best module so far"
    )
    judging.add_arguments(parser)


def _succeeds(command: str, timeout: float) -> bool:
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", command], stdin=silent, stdout=silent, stderr=silent, process_group=0
    ) as child:
        try:
            return child.wait(timeout or None) == 0
        except subprocess.TimeoutExpired:
            return False
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


@contextlib.contextmanager
def _by_command(module: Module, args: argparse.Namespace) -> Iterator[_Start]:
    with tempfile.TemporaryDirectory(prefix="hlokit-reduce-") as folder:
        path = Path(folder, "candidate.hlo")
        template = args.test if "{}" in args.test else f"{args.test} {{}}"
        command = template.replace("{}", shlex.quote(str(path)))

        def test(candidate: Module, _: Arguments) -> tuple[bool, Arguments]:
            path.write_text(print_module(candidate), "utf-8")
            return _succeeds(command, args.timeout), None

        if not test(module, None)[0]:
            raise HloError(f"`{template}` does not exit with 0 for {args.file}: nothing to reduce")
        yield test, None, []


@contextlib.contextmanager
def _by_difference(module: Module, args: argparse.Namespace) -> Iterator[_Start]:
    with judging.opponent(args.against, args) as opponent:
        first = compare(module, opponent, judging.trials(module, args), args.timeout)
        if first.inputs is None:
            raise HloError(
                f"{args.file} is {first.outcome} against {args.against}: nothing to reduce"
            )

        def test(candidate: Module, inherited: Arguments) -> tuple[bool, Arguments]:
            # An edit may lose the values that showed the fault, where others still would.
            count = min(inputs.default_trials(candidate), 2 * len(inputs.KINDS))
            given = [] if inherited is None else [Inputs("given", inherited)]
            trials = itertools.chain(given, inputs.trials(candidate, args.seed, count))
            try:
                verdict = compare(candidate, opponent, trials, args.timeout)
            except HloError:
                return False, None
            return verdict.outcome == first.outcome, verdict.inputs and verdict.inputs.arrays

        yield test, first.inputs.arrays, [mismatch.result for mismatch in first.mismatches]


def run(args: argparse.Namespace) -> int:
    with contextlib.suppress(OSError):
        if os.path.samefile(args.file, args.output):
            raise HloError(f"--output would replace {args.file}; name another file")
    module = judging.read(args.file, args) if args.against else options.read_verified(args.file)
    saved_inputs = f"{args.output}.npz"

    def keep(best: Module, arguments: Arguments) -> None:
        if arguments is not None:
            archives.write_arrays(saved_inputs, arguments)
        write_atomically(args.output, lambda file: file.write(print_module(best).encode()))
        if sys.stderr.isatty():
            print(f"{instruction_count(best):,} instructions\x1b[K", end="\r", file=sys.stderr)

    with (_by_difference if args.against else _by_command)(module, args) as start:
        test, arguments, suspects = start
        keep(module, arguments)
        reducer = Reducer(module, arguments, test, keep, args.timeout)
        try:
            reducer.run(suspects)
        finally:  # After Ctrl-C too, which may have come between the two files.
            keep(reducer.best, reducer.arguments)
            counts = f"{instruction_count(module):,} -> {instruction_count(reducer.best):,}"
            print(f"{args.output}: {counts} instructions, in {reducer.tests:,} tests")
            if args.against:
                check = ["diff", args.output, "--against", args.against, "--inputs", saved_inputs]
                flags = [f"--flag={flag}" for flag in args.flag]
                print("see it with:", shlex.join(["hlokit", *check, *flags]))
    return 0
