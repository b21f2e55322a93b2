"""`bzlyard pins`."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN
from bzlyard.base.secrets import mask_flag
from bzlyard.cli.baseline import Baseline, add_baseline_options
from bzlyard.cli.options import add_format, add_subcommand, workspace_from
from bzlyard.cli.output import note_errors, print_findings, print_json, print_lines
from bzlyard.cli.tables import aligned
from bzlyard.pins.check import check_pins, check_python_pins, check_yanked
from bzlyard.pins.listing import choose_pins, list_pins
from bzlyard.pins.model import Pin
from bzlyard.pins.pylocks.pins import PythonPin, find_pins
from bzlyard.pins.upstream.access import access_by_flags

_BASELINE = "bzlyard-pins-baseline.json"
_FIELDS = "name version location patches kind rule repository systems shadowed".split()


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary, run in (
        ("list", "list every pin, with its version, its place and its patches", _list),
        ("check", "find pins that are unverified, moving, yanked, shadowed or at odds", _check),
    ):
        command = add_subcommand(commands, name, summary, run)
        command.add_argument("names", nargs="*", metavar="NAME", help="default: every pin")
        add_format(command)
        if run is _check:
            online = "also ask the registries on the network which versions are yanked"
            command.add_argument("--online", action="store_true", help=online)
            add_baseline_options(command, _BASELINE)


def _list(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    found = list_pins(workspace)
    pins = choose_pins([*found.pins, *map(_as_pin, find_pins(workspace.root))], args.names)
    if args.format == "json":
        print_json({"pins": [_record(pin) for pin in pins], "errors": found.errors})
    else:
        print_lines(aligned([_row(pin) for pin in pins]))
    note_errors(found.errors)
    return EXIT_CANNOT_RUN if found.errors else EXIT_CLEAN


def _as_pin(pin: PythonPin) -> Pin:
    return Pin(pin.name, "python", pin.version, pin.location)


def _record(pin: Pin) -> dict[str, object]:
    more = {"urls": [mask_flag(url) for url in pin.urls], "hash": pin.checksum}
    return {field: getattr(pin, field) for field in _FIELDS} | more


def _row(pin: Pin) -> Sequence[str]:
    count = len(pin.patches)
    remarks = [f"{count} patch{'es' * (count > 1)}"] if count else []
    remarks += ["shadowed"] if pin.shadowed else []
    return pin.name, pin.version or "-", pin.kind, pin.location, ", ".join(remarks)


def _check(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    found = list_pins(workspace)
    python = find_pins(workspace.root)
    chosen = choose_pins([*found.pins, *map(_as_pin, python)], args.names, related=True)
    places = {pin.location for pin in chosen}
    findings = [*check_pins(workspace.root, found.pins), *check_python_pins(python)]
    access = replace(access_by_flags(workspace.root, ()), offline=not args.online)
    findings += check_yanked(access, [pin for pin in found.pins if pin.location in places])
    findings = [finding for finding in findings if finding.location in places]
    labels = {label for pin in chosen for label in (pin.name, f"@{pin.repository}")}
    baseline = Baseline(
        args, workspace.root / _BASELINE, lambda label: not args.names or label in labels
    )
    note_errors(found.errors)
    if args.update_baseline:
        return baseline.update(findings, complete=not found.errors)
    new = baseline.not_accepted(findings, complete=not found.errors)
    code = print_findings(new, args.format, errors=found.errors, baselined=len(findings) - len(new))
    return EXIT_CANNOT_RUN if found.errors else code
