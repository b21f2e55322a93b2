"""The size of a generated trace as large as XLA's, and what it adds to a selection.

python -m benchmarks.trace_size FOLDER [TESTS FUNCTIONS]

Each test executes a tenth to a third of the functions, drawn at random, which is the worst case for
the file's size. FOLDER gets a workspace in which every test depends on 100 sources; the trace's
other files are only names, and each of their functions may link a static initializer.
"""

import random
import resource
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base import process
from bzlyard.base.files import write_atomic
from bzlyard.ci.narrowing import read_source
from bzlyard.trace.configuration import configuration_of
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.model import Executed, ObjectFile, Summary, Test, TracedFile
from bzlyard.trace.store import write_trace
from bzlyard.vcs.git import Git

_FUNCTIONS_A_FILE = 40
_LINKS_A_FILE = 18  # As in XLA.


def executed(tests: int, files: int) -> Iterator[Executed]:
    rng = random.Random(0)
    for number in range(tests):
        bound = rng.randint(26, 85)
        table = bytes(byte < bound for byte in range(256))
        flags = bytearray(rng.randbytes(files * (_FUNCTIONS_A_FILE + 1)).translate(table))
        flags[:: _FUNCTIONS_A_FILE + 1] = b"\1" * files
        yield Executed(Test(f"//:t{number}", 1.0), flags)


def cpu_seconds(root: Path, *options: str) -> tuple[float, int]:
    """The least of two runs of `affected`, and how many tests it prints."""
    times = []
    for _ in range(2):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "bzlyard", "affected", "--base=HEAD", *options]
        done = process.run(command, cwd=root)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return round(min(times), 2), len(done.stdout.splitlines())


def main(folder: str, tests: str = "5500", functions: str = "300000") -> None:
    root, trace = Path(folder, "workspace").absolute(), Path(folder, "trace").absolute()
    sources = {
        f"src/f{file}.cc": "".join(
            f"int F{file}_{n}() {{ return 1; }}\n" for n in range(_FUNCTIONS_A_FILE)
        )
        for file in range(100)
    }
    build = (
        'cc_library(name = "all_code", srcs = glob(["src/*"]))\n'
        f'[cc_test(name = "t%d" % n, deps = [":all_code"]) for n in range({tests})]\n'
    )
    for path, text in (sources | {"BUILD": build, "MODULE.bazel": ""}).items():
        write_atomic(root / path, text)
    git = Git(root)
    git.output("init")
    git.output("add", ".")
    git.output("-c", "user.name=b", "-c", "user.email=b@example.com", "commit", "-m", "Start")
    index = FunctionIndex(sources, partial(read_source, root))
    commit, configuration = git.text("rev-parse", "HEAD"), configuration_of(root, [])
    numbers = range(len(sources), int(functions) // _FUNCTIONS_A_FILE)
    rng = random.Random(0)
    links = {n: tuple(rng.choices(numbers, k=_LINKS_A_FILE)) for n in numbers}
    others = (TracedFile(f"src/f{n}.cc", _FUNCTIONS_A_FILE, links=links[n]) for n in numbers)
    files, objects = (*index.files, *others), {n: ObjectFile(False, links[n]) for n in numbers}
    keys = index.keys + index.keys[:1] * len(numbers)
    defined = {f"F{file}_{n}": (file,) for file in numbers for n in range(_FUNCTIONS_A_FILE)}
    names = replace(index.names, definitions=index.names.definitions | defined)
    names = replace(names, linking=frozenset(defined))
    summary = Summary(commit, configuration, files, names, objects=objects)
    write_trace(trace, summary, keys, executed(int(tests), len(files)))
    print(f"{trace.stat().st_size / 2**20:.0f} MiB")
    for count in (1, 100):
        for path in list(sources)[:count]:
            write_atomic(root / path, sources[path].replace("return 1", "return 2", 1))
        alone, traced = cpu_seconds(root), cpu_seconds(root, f"--trace={trace}")
        print(f"{count} edited files: (CPU s, tests) {alone} by the graph, {traced} with the trace")


if __name__ == "__main__":
    main(*sys.argv[1:])
