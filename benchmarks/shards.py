"""Checks the split on a real checkout: `python benchmarks/shards.py CHECKOUT [PATTERN...]`.

Its tests get made-up times with a heavy tail (Pareto, cut at Bazel's longest timeout). Each shard
is a dry run of its own, and the reports are merged.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bzlyard.base.process import run
from bzlyard.history.times import render_times
from bzlyard.report.model import Report
from bzlyard.report.reading import read_report

_TAIL, _SHORTEST, _LONGEST = 0.9, 2, 3600


def _bzlyard(folder: Path, *words: str) -> Report:
    run([sys.executable, "-m", "bzlyard", *words, "--history=off", f"--report={folder}"])
    return read_report(folder)


def _excess(loads: list[float]) -> str:
    return f"{max(loads) / (sum(loads) / len(loads)) - 1:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    ci = ("-C", args.checkout, "ci", "--dry-run", "--no-checks", *args.patterns)
    rng, count = random.Random(args.seed), args.shards
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole = _bzlyard(folder / "whole", *ci)
        times = {t.label: min(_LONGEST, _SHORTEST * rng.paretovariate(_TAIL)) for t in whole.tests}
        (file := folder / "times.json").write_bytes(render_times(times))
        shards = [
            _bzlyard(folder / f"shards/{i}", *ci, f"--shard={i}/{count}", f"--times={file}")
            for i in range(1, count + 1)
        ]
        merged = _bzlyard(folder / "merged", "shards", "merge", str(folder / "shards"))
    seen = Counter(test.label for shard in shards for test in shard.tests)
    print(f"{len(times):,} tests; each in exactly one shard: {seen == Counter(times.keys())}")
    print(f"one run is {whole.status}, and the merge {merged.status}")
    print("pool: tests, the longest shard above the mean, the longest test as a share of the mean")
    for pool in (None, *(pool.name for pool in whole.plan.pools)):
        parts = [[times[t.label] for t in s.tests if pool in (None, t.pool)] for s in shards]
        loads, every = [sum(part) for part in parts], [each for part in parts for each in part]
        longest = max(every) / (sum(every) / count)
        print(f"  {pool or 'all'}: {len(every):,}, {_excess(loads)}, {longest:.0%}")


if __name__ == "__main__":
    main()
