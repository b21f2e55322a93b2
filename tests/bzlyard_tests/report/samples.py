"""Made-up runs for the report tests."""

import heapq
import random

from bzlyard.base.findings import Finding
from bzlyard.bazel.results import Attempt, Problem, Result, Status
from bzlyard.report.model import Plan, PoolPlan, Report, Saving, Savings

_START = 1_700_000_000.0
_POOLS = {"default": (0, 48), "gpu": (1, 8), "multi_gpu": (2, 2)}
_TROUBLE = {3: Status.FAILED, 10: Status.FLAKY, 44: Status.TIMEOUT, 57: Status.FAILED}


def large_report(count):
    """`count` tests on three pools, four of them in trouble."""
    rng = random.Random(1)
    free = {pool: [_START] * workers for pool, (_, workers) in _POOLS.items()}
    tests = []
    for number in range(count):
        pool = "multi_gpu" if number % 50 == 0 else "gpu" if number % 10 == 0 else "default"
        status = _TROUBLE.get(number, Status.PASSED)
        seconds = 300.0 if status is Status.TIMEOUT else round(rng.lognormvariate(1.2, 1), 2)
        start = free[pool][0] + rng.random()
        heapq.heapreplace(free[pool], start + seconds)
        package = f"compiler/passes/p{number % 40}"
        tests.append(
            Result(
                f"//{package}:case_{number:04}_test",
                status,
                pool,
                location=f"{package}/BUILD:{number}",
                seconds=seconds,
                queue_seconds=rng.random(),
                attempts=(Attempt(status, start, seconds),),
                log="" if status is Status.PASSED else "[ RUN ] Sum.Bad\nexpected 1, got 2\n",
            )
        )
    pools = [
        PoolPlan(name, gpus, tuple(test.label for test in tests if test.pool == name))
        for name, (gpus, _) in _POOLS.items()
    ]
    return Report(
        Plan("", "main", "ab12" * 10, False, ("a.cc",), count + 400, tuple(pools), (), ("-k",)),
        (Finding("wasted-gpu", "//a:t", "a/BUILD:3", "is on a GPU pool, but needs none"),),
        tuple(tests),
        savings=Savings(Saving(400, 380, 5400.0), Saving(41, 41, 300.0)),
        start=_START,
        seconds=700.0,
    )


def report_with(text):
    """A run with `text` in every field that a checkout or a test can fill."""
    attempts = (Attempt(Status.FAILED, _START, 1.0),)
    test = Result(
        text, Status.FAILED, text, text, text, text, False, 1.0, 0, attempts, (text,), text
    )
    return Report(
        Plan(text, text, "ab12", False, (text,), 1, (), (text,), (text,), (text,)),
        (Finding(text, text, text, text),),
        (test,),
        (Problem(text, text),),
    )
