"""Checks the GPU back end on this machine's GPU, and writes the results to one Markdown file.

    python -m tests.hlokit_tests.gpu.device_check [STAGE...] [--output FILE]

It needs neither Bazel nor the network, and goes on past a failure. The exit status is 0 if all is
well, 1 if anything failed or was not reached, and 2 if there is no GPU.
"""

import argparse
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tests.hlokit_tests.gpu import isolation
from tests.hlokit_tests.gpu.isolation import Outcome

_ROOT = Path(__file__).parents[3]
_TESTS = str(Path(__file__).with_name("test_device.py"))
_TEST_SECONDS = 100


class _Stage(NamedTuple):
    share: int  # Of the time. What a stage does not use passes to the later ones.
    tests: str = ""  # For pytest's -k.
    sanitizer: str = ""


# Only these kernels use shared memory and barriers.
_COOPERATING = "test_sample and (scan- or order- or reduce- or transpose-) or factorizations"
_STAGES = {
    "basics": _Stage(2, "test_basic"),
    "tests": _Stage(4, "not test_basic"),
    "memcheck": _Stage(4, "test_sample or test_jax_program", "memcheck"),
    "racecheck": _Stage(3, _COOPERATING, "racecheck"),
    "synccheck": _Stage(2, _COOPERATING, "synccheck"),
    "benchmark": _Stage(3),
}


def _environment() -> dict[str, str]:
    """Lets the checkout run where it is not installed."""
    path = [str(_ROOT / folder) for folder in ("", "compiler", "tools")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [*path, os.environ.get("PYTHONPATH")])),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def _run_tests(stage: _Stage, deadline: float, processes: int) -> list[Outcome]:
    # The processes would otherwise each start a BLAS thread for every core.
    environment, wrapper = _environment() | {"OPENBLAS_NUM_THREADS": "2"}, []
    if stage.sanitizer:
        if not shutil.which("compute-sanitizer"):
            return [Outcome(stage.sanitizer, "not run", "compute-sanitizer is not on PATH")]
        # The libraries probe the driver with calls that are meant to fail.
        options = f"--tool={stage.sanitizer}", "--error-exitcode=9", "--report-api-errors=no"
        wrapper = ["compute-sanitizer", *options]
        environment |= {"HLOKIT_TEST_SANITIZING": "1", "JAX_PLATFORMS": "cpu"}
    return isolation.run(
        [_TESTS, "-k", stage.tests],
        environment,
        deadline=deadline,
        test_seconds=_TEST_SECONDS,
        processes=processes,
        wrapper=wrapper,
    )


def _run_benchmark(deadline: float) -> list[Outcome]:
    command = [sys.executable, "-m", "benchmarks.gpu"]
    status, output = isolation.run_until(deadline, command, _environment())
    return [Outcome("benchmark", "passed" if status == 0 else "failed", output)]


def _counts(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _report(results: Mapping[str, tuple[list[Outcome], float]]) -> str:
    lines = ["# hlokit on this GPU", "", "| Stage | Result | Seconds |", "|---|---|---:|"]
    lines += [
        f"| {name} | {_counts(found)} | {took:.0f} |" for name, (found, took) in results.items()
    ]
    for stage, (outcomes, _) in results.items():
        for name, status, detail in outcomes:
            if status == "passed" and detail:
                lines += ["", f"## {name}", "", detail.strip()]
            elif status != "passed":
                lines += ["", f"## {stage}: {name} ({status})"]
                lines += ["", "```", detail.strip(), "```"] if detail else []
    return "\n".join(lines) + "\n"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(_STAGES))
    parser.add_argument("--output", type=Path, default=Path("gpu-results.md"), metavar="FILE")
    parser.add_argument("--seconds", type=float, default=570, help="the limit for all stages")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 12))
    args = parser.parse_args(argv)
    if unknown := set(args.stages) - set(_STAGES):
        parser.error(f"there is no stage {min(unknown)!r}")
    stages = {name: s for name, s in _STAGES.items() if name in (args.stages or _STAGES)}
    end, shares = time.monotonic() + args.seconds, sum(stage.share for stage in stages.values())
    results: dict[str, tuple[list[Outcome], float]] = {}
    for name, stage in stages.items():
        started = time.monotonic()
        deadline = started + (end - started) * stage.share / shares
        shares -= stage.share
        if stage.tests:
            outcomes = _run_tests(stage, deadline, 1 if name == "basics" else max(args.jobs, 1))
        else:
            outcomes = _run_benchmark(deadline)
        results[name] = outcomes, time.monotonic() - started
        args.output.write_text(_report(results))
        print(f"{name}: {_counts(outcomes)} in {results[name][1]:.0f} s", flush=True)
        if all(outcome.status == "skipped" for outcome in outcomes):
            print(outcomes[0].detail, file=sys.stderr)
            return 2
    print(f"The results are in {args.output}")
    statuses = {outcome.status for outcomes, _ in results.values() for outcome in outcomes}
    return 0 if statuses <= {"passed", "skipped"} else 1


if __name__ == "__main__":
    sys.exit(main())
