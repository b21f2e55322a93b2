"""How far the C++ edits of a repository's last commits reach. It builds nothing.

python -m benchmarks.trace_edits CHECKOUT [COMMITS]
"""

import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from bzlyard.ci.narrowing import read_source
from bzlyard.trace.edits import Extent, classify
from bzlyard.trace.index import Index
from bzlyard.trace.model import Names
from bzlyard.trace.sources.outline import is_cpp
from bzlyard.vcs.git import Git

_CPP = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hpp|inc)$")
_TEST = re.compile(r"_test\.\w+$")


def extents(git: Git, commit: str, paths: list[str], names: Names) -> dict[str, Extent]:
    sides = (git.read_files(each, paths) for each in (f"{commit}^", commit))
    return {
        path: classify(path, old, new, names).extent
        if old and new and is_cpp(path)
        else Extent.GRAPH
        for path, old, new in zip(paths, *sides, strict=True)
    }


def main(checkout: str, count: str = "100") -> None:
    git = Git.containing(Path(checkout))
    names = Index(git.paths("ls-files", "-z"), partial(read_source, git.top)).names
    everywhere: Counter[str] = Counter()
    outside_tests: Counter[str] = Counter()
    for commit in git.text(
        "rev-list", "--first-parent", f"--max-count={int(count)}", "HEAD"
    ).split():
        changed = git.paths("diff", "--name-only", "--no-renames", "-z", f"{commit}^", commit)
        found = extents(git, commit, list(filter(_CPP.search, changed)), names)
        own = [extent for path, extent in found.items() if not _TEST.search(path)]
        for tally, each in ((everywhere, found.values()), (outside_tests, own)):
            tally[str(max(each, key=list(Extent).index, default="no C++"))] += 1
    print("widest edit of each commit:", dict(everywhere))
    print("the same, leaving out *_test files:", dict(outside_tests))


if __name__ == "__main__":
    main(*sys.argv[1:])
