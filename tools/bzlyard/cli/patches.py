"""`bzlyard patches`."""

import argparse
import posixpath
import textwrap
from collections.abc import Iterator, Sequence

import msgspec

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, EXIT_FINDINGS, UserError
from bzlyard.base.findings import split_location
from bzlyard.base.signals import termination_as_interrupt
from bzlyard.bump.choice import choose_given
from bzlyard.bump.edits import Editor
from bzlyard.bump.model import BumpRequest
from bzlyard.bump.offers import Upstream
from bzlyard.bump.patch_edits import names_patch
from bzlyard.bump.patch_trials import try_without_each
from bzlyard.bump.settings import read_settings
from bzlyard.cli.options import add_format, add_subcommand, workspace_from
from bzlyard.cli.output import note, note_errors, print_json, print_lines
from bzlyard.cli.upstream import (
    access_from,
    add_upstream_options,
    prover_from,
)
from bzlyard.pins.editing import Draft
from bzlyard.pins.listing import choose_pins
from bzlyard.pins.model import Pin
from bzlyard.pins.patches.checking import Checker
from bzlyard.pins.patches.parse import parse_patch
from bzlyard.pins.patches.references import unreferenced_patches
from bzlyard.pins.patches.series import PatchStatus, Verdict
from bzlyard.pins.upstream.access import Access


class _Row(msgspec.Struct):
    pin: str
    patch: str
    status: PatchStatus
    location: str
    message: str = ""
    hunk: str = ""
    pin_location: str = ""
    rebases: bool = False
    needless: bool | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    check = add_subcommand(commands, "check", "apply each pin's patches as Bazel would", _check)
    add = check.add_argument
    add("names", nargs="*", metavar="NAME", help="default: every pin")
    add("--to", metavar="VERSION", help="check against this version in place of the pinned one")
    add("--needless", action="store_true", help="drop each patch in turn, and run the tests")
    add("--patch", metavar="PATH", action="append", help="report only this patch; repeatable")
    add_upstream_options(check)
    add_format(check)


def _check(args: argparse.Namespace) -> int:
    if args.to and (len(args.names) != 1 or args.needless):
        raise UserError("--to is for one NAME, and not for --needless")
    workspace = workspace_from(args)
    draft, access = Draft(workspace), access_from(args, workspace)
    pins = choose_pins(draft.pins.pins, args.names, related=True)
    rows = list(_rows(args, draft, access, [pin for pin in pins if not pin.shadowed]))
    rows += _unreferenced(draft, pins, bool(args.names))
    for name in args.patch or ():
        if not any(names_patch([name], row.patch) for row in rows):
            raise UserError(f"--patch {name} names no patch of these pins")
    rows = [row for row in rows if not args.patch or names_patch(args.patch, row.patch)]
    if args.needless:
        _mark_needless(args, draft, rows)
    if args.format == "json":
        print_json({"patches": rows, "errors": draft.pins.errors})
    else:
        print_lines(line for row in rows for line in _text(row))
    note_errors(draft.pins.errors)
    unchecked = [
        r for r in rows if r.status is PatchStatus.UNCHECKED and not r.patch.startswith("@")
    ]
    for message in dict.fromkeys(f"{r.pin_location}: {r.pin}: {r.message}" for r in unchecked):
        note(f"error: {message}")
    if unchecked or draft.pins.errors:
        return EXIT_CANNOT_RUN
    fine = (PatchStatus.APPLIES, PatchStatus.UNCHECKED)
    return EXIT_FINDINGS if any(r.status not in fine or r.needless for r in rows) else EXIT_CLEAN


def _rows(
    args: argparse.Namespace, draft: Draft, access: Access, pins: Sequence[Pin]
) -> Iterator[_Row]:
    checker = Checker(access, run_commands=args.run_patch_cmds)
    moved = _moved(args.to, draft, access, pins) if args.to else {}
    seen = set()
    for pin in pins:
        if not pin.patches or (
            args.patch and not any(names_patch(args.patch, p) for p in pin.patches)
        ):
            continue
        try:
            old = pin if pin in moved else None
            verdicts = checker.verdicts(moved.get(pin, pin), draft.sources.read, old)
        except UserError as error:
            verdicts = [Verdict(path, PatchStatus.UNCHECKED, error.message) for path in pin.patches]
        # One name in both WORKSPACE and MODULE.bazel needs two rows only where they differ.
        fresh = [v for v in verdicts if (pin.name, v.patch, v.status) not in seen]
        seen |= {(pin.name, v.patch, v.status) for v in verdicts}
        for v in fresh:
            place, rebases = f"{v.patch}:{v.line}", v.rebased is not None
            yield _Row(pin.name, v.patch, v.status, place, v.message, v.hunk, pin.location, rebases)


def _moved(version: str, draft: Draft, access: Access, pins: Sequence[Pin]) -> dict[Pin, Pin]:
    settings = read_settings(draft.workspace).for_pin([n for pin in pins for n in pin.names])
    update = choose_given(tuple(pins), Upstream(access, settings, pins), version, "", note)
    editor = Editor(BumpRequest(), access, draft.workspace.root)
    return dict(editor.move_pins(draft, update, [])[1]) if update else {}


def _unreferenced(draft: Draft, pins: Sequence[Pin], only_theirs: bool) -> Iterator[_Row]:
    """Such a file is put down to the pin that is defined, or has its patches, in its folder."""
    owners: dict[str, set[str]] = {}
    for pin in pins:
        for path in (split_location(pin.location)[0], *pin.patches):
            owners.setdefault(posixpath.dirname(path), set()).add(pin.repository or pin.name)
    # A declaration that could not be read may be the one that uses it.
    paths = (
        ()
        if draft.pins.errors
        else unreferenced_patches(draft.workspace.root, draft.pins, draft.sources)
    )
    for path in paths:
        near = owners.get(posixpath.dirname(path), set())
        if near or not only_theirs:
            name = min(near) if len(near) == 1 else ""
            yield _Row(name, path, PatchStatus.UNREFERENCED, f"{path}:1", "nothing uses it")


def _mark_needless(args: argparse.Namespace, draft: Draft, rows: Sequence[_Row]) -> None:
    patches = [
        path
        for path in dict.fromkeys(row.patch for row in rows if row.status is PatchStatus.APPLIES)
        if parse_patch(path, draft.sources.read(path) or b"", 0, lenient=True).sections
    ]
    with termination_as_interrupt():
        prover = prover_from(args, draft.workspace)
        needs = {
            need.patch: need for need in try_without_each(draft.workspace, patches, prover, note)
        }
    for row in rows:
        if need := needs.get(row.patch):
            word = {True: "needless", False: "needed", None: "not known to be needless"}
            row.needless, row.message = need.needless, f"{word[need.needless]}: {need.message}"


def _text(row: _Row) -> Iterator[str]:
    rebases = "a bump would rebase it" if row.rebases else ""
    message = "; ".join(filter(None, (row.message, rebases)))
    yield ": ".join(filter(None, (row.location, row.status, row.pin, message)))
    if row.hunk:
        yield textwrap.indent(row.hunk, "    ", lambda line: True)
