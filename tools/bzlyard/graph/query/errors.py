"""Finds, in what Bazel printed, why and where a package failed to load."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.files import decode, read_bytes
from bzlyard.graph.model import LoadError

_ENTRY = re.compile(r"^ERROR: (.*(?:\n(?:[\s.|`]|Error\b).*)*)", re.MULTILINE)
_LOCATED = re.compile(r"(/.*?):(\d+):\d+: (.*)", re.DOTALL)
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_FAILED = re.compile(r"error loading package '([^']*)'(?:: (.*))?", re.DOTALL)
_FLAWED = re.compile(r"package contains errors: ([^:\n]*)(?:: (.*))?", re.DOTALL)
_MODULE = re.compile(r"(?:initialization|compilation) of module '([^']*)'")
_LOAD = re.compile(r"""^load\(\s*["']([^"']*)""", re.MULTILINE)


class _Fault(NamedTuple):
    """An error with the files that led to it as (absolute path, line), outermost first."""

    frames: list[tuple[str, str]]
    message: str


class QueryErrors:
    """The errors of one query in the workspace at `root`."""

    def __init__(self, stderr: str, root: Path) -> None:
        self._root = root
        self.entries: list[str] = _ENTRY.findall(stderr)
        self.failed: dict[str, str] = {}
        """Why packages are missing from the output, by Bazel's names for them."""
        self.flawed: dict[str, str] = {}
        """Why packages in the output are incomplete, by their folders."""
        self._faults = []
        for entry in self.entries:
            if named := _FLAWED.match(entry):
                self.flawed[named[1]] = named[2] or self.flawed.get(named[1], "")
            elif named := _FAILED.search(entry):
                self.failed[named[1] if "//" in named[1] else f"//{named[1]}"] = named[2] or ""
            elif frames := _FRAME.findall(entry):
                last = re.search(r"^Error(?: in \w+)?: (.*)", entry, re.MULTILINE | re.DOTALL)
                frames = [frame for frame in frames if not frame[0].startswith("/virtual_")]
                self._faults.append(_Fault(frames, last[1] if last else entry))
            elif located := _LOCATED.match(entry):
                self._faults.append(_Fault([(located[1], located[2])], located[3]))

    def blames(self, build_file: str) -> bool:
        """Whether an error began in a BUILD file of the checkout."""
        return any(self._shown(p) == build_file for f in self._faults for p, _ in f.frames[:1])

    def explain(self, build_file: str, relative: str, said: str) -> LoadError:
        """Why a package failed. `relative` is `build_file` as a path inside its own repository."""
        module = _MODULE.search(said)
        culprit = module[1] if module else relative
        faults = [f for f in self._faults if f.frames and f.frames[0][0].endswith(f"/{culprit}")]
        exact = (build_file, culprit) if module else (build_file,)
        for fault in sorted(faults, key=lambda fault: self._shown(fault.frames[0][0]) not in exact):
            path, line = fault.frames[-1]
            return LoadError(f"{self._shown(path)}:{line}", fault.message)
        if not said:
            # Bazel prints a cycle once, for the first of the packages that load it.
            cycles = [entry for entry in self.entries if entry.startswith("cycle detected")]
            cycles.sort(key=lambda entry: relative not in entry.split())
            said = (*cycles, *self.entries, "Bazel did not load this package")[0]
        return LoadError(f"{build_file}:{self._line_of_load(build_file, said)}", said)

    def _shown(self, path: str) -> str:
        path = os.path.realpath(os.path.dirname(path)) + "/" + os.path.basename(path)
        if path.startswith(f"{self._root}/"):
            return path.removeprefix(f"{self._root}/")
        _, found, rest = path.partition("/external/")
        return f"external/{rest}" if found else path

    def _line_of_load(self, build_file: str, message: str) -> int:
        """The line of the `load` that a message is about; Bazel gives none."""
        try:
            text = decode(read_bytes(self._root / build_file))
        except OSError:
            return 1
        loads = [load for load in _LOAD.finditer(text) if load[1].lstrip("@") in message]
        return text.count("\n", 0, loads[0].start()) + 1 if loads else 1
