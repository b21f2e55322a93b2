"""Runs a file again until no operation in it fails because of an unknown value. See `guards`."""

from collections.abc import Callable, Mapping, Sequence

from bzlyard.base.files import decode
from bzlyard.graph.label import Label
from bzlyard.graph.static.eval.failures import StarlarkFailure
from bzlyard.graph.static.eval.guards import Attempts
from bzlyard.graph.static.eval.host import Host
from bzlyard.graph.static.repositories import Repositories


class Recovery:
    """`guarded` are the files that the interpreter must guard. The set grows with each failure."""

    def __init__(self, host: Host, repositories: Repositories, is_late: Callable[[], bool]) -> None:
        self.guarded: frozenset[Label] = frozenset()
        self._host, self._repositories, self._is_late = host, repositories, is_late
        self._absent_symbols: dict[str, dict[str, str]] = {}

    def start_job(self) -> None:
        """Only a .bzl file stays guarded, since other packages share its module."""
        self.guarded = frozenset(x for x in self.guarded if x.endswith((".bzl", ".scl")))

    def note_absent_load(self, path: str, label: Label, symbols: Mapping[str, str]) -> None:
        """Records that the file at `path` takes these symbols from a model or a stand-in."""
        known = self._absent_symbols.setdefault(path, {})
        known.update({name: f"{label}%{symbol}" for name, symbol in symbols.items()})

    def run(
        self, evaluate: Callable[[], None], unknowns: Callable[[StarlarkFailure], Sequence[str]]
    ) -> None:
        """`evaluate` starts afresh each time. `unknowns` gives the stand-ins behind a failure.

        Raises a Failure that no unknown value can have caused.
        """
        host = self._host
        outer, host.attempts = host.attempts, Attempts()
        try:
            while True:
                guarded = self.guarded
                host.attempts.restart()
                try:
                    return evaluate()
                except StarlarkFailure as failure:
                    if self._is_late() or not failure.frames:
                        raise
                    reasons = unknowns(failure) or self._gap_in_model(failure)
                    files = {label for path in failure.paths for label in host.labels.get(path, ())}
                    if not files <= guarded and (reasons or failure.may_concern_sets):
                        self.guarded |= files
                    elif not (reasons and host.attempts.give_up_innermost(reasons)):
                        raise
        finally:
            host.attempts = outer

    def _gap_in_model(self, failure: StarlarkFailure) -> list[str]:
        """The symbol whose model, or whose version in the prelude, lacks what the code asks for."""
        path, _, number = failure.location.rpartition(":")
        for label in self._host.labels.get(path, ()):
            lines = decode(self._repositories.read(label)).split("\n")
            line = "".join(lines[int(number) - 1 : int(number)])
            return failure.incomplete_symbols(line, self._absent_symbols.get(path, {}))
        return []
