"""The baseline options of `pins check` and `pools check`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from bzlyard.base.baseline import Accepted, key_of, read_baseline, write_baseline
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, UserError
from bzlyard.base.findings import Finding
from bzlyard.cli.output import note


def add_baseline_options(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add("--baseline", metavar="FILE", help=f"the accepted findings; default: {default}")
    add("--no-baseline", action="store_true", help="report accepted findings too")
    add("--update-baseline", action="store_true", help="accept all the present findings")


class Baseline:
    """The baseline that a command line chose.

    `checked` says whether this run looked at a label; entries for other labels are left alone.
    """

    def __init__(
        self, args: argparse.Namespace, default: Path, checked: Callable[[str], bool]
    ) -> None:
        if args.update_baseline and args.no_baseline:
            raise UserError("give --update-baseline or --no-baseline, not both")
        self._path = Path(args.directory, args.baseline) if args.baseline else default
        self._checked = checked
        self._accepted: set[Accepted] = set()
        required = args.baseline and not args.update_baseline
        if not args.no_baseline and (required or self._path.exists()):
            self._accepted = read_baseline(self._path, f"{args.command} check")

    def not_accepted(self, findings: Sequence[Finding], *, complete: bool) -> list[Finding]:
        """Drops the accepted findings. After a `complete` check, tells of entries with none."""
        unused = self._accepted.difference(map(key_of, findings)) if complete else ()
        if stale := sum(self._checked(entry.label) for entry in unused):
            note(f"{stale} entries of the baseline no longer apply; use --update-baseline")
        return [finding for finding in findings if key_of(finding) not in self._accepted]

    def update(self, findings: Sequence[Finding], *, complete: bool) -> int:
        """Accepts the findings, and returns the exit code."""
        if not complete:
            note("the baseline stays as it is, since not everything could be checked")
            return EXIT_CANNOT_RUN
        accepted = {entry for entry in self._accepted if not self._checked(entry.label)}
        accepted.update(map(key_of, findings))
        write_baseline(self._path, accepted)
        note(f"wrote {len(accepted)} findings to {self._path}")
        return EXIT_CLEAN
