"""How far the C++ edits of a repository's last commits reach. It builds nothing.

Each file is judged alone, so what only other files tell, such as a macro's use of `__LINE__`, does
not widen an edit here.

python -m benchmarks.trace_edits CHECKOUT [COMMITS]
"""

import re
import sys
from collections import Counter
from pathlib import Path

from bzlyard.trace.edits import Extent, classify
from bzlyard.trace.model import SpecialNames
from bzlyard.trace.sources.outline import is_cpp
from bzlyard.vcs.git import Git

_CPP = re.compile(r"\.(c|cc|cpp|cu|cuh|h|hpp|inc)$")
_TEST = re.compile(r"_test\.\w+$")


def extents(git: Git, commit: str, paths: list[str]) -> dict[str, Extent]:
    sides = (git.read_files(each, paths) for each in (f"{commit}^", commit))
    return {
        path: classify(path, old, new, SpecialNames()).extent
        if old and new and is_cpp(path)
        else Extent.GRAPH
        for path, old, new in zip(paths, *sides, strict=True)
    }


def main(checkout: str, count: str = "100") -> None:
    git = Git.containing(Path(checkout))
    everywhere: Counter[str] = Counter()
    outside_tests: Counter[str] = Counter()
    for commit in git.text(
        "rev-list", "--first-parent", f"--max-count={int(count)}", "HEAD"
    ).split():
        changed = git.paths("diff", "--name-only", "--no-renames", "-z", f"{commit}^", commit)
        found = extents(git, commit, list(filter(_CPP.search, changed)))
        own = [extent for path, extent in found.items() if not _TEST.search(path)]
        for tally, each in ((everywhere, found.values()), (outside_tests, own)):
            tally[str(max(each, key=list(Extent).index, default="no C++"))] += 1
    print("widest edit of each commit:", dict(everywhere))
    print("the same, leaving out *_test files:", dict(outside_tests))


if __name__ == "__main__":
    main(*sys.argv[1:])
