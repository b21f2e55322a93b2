"""`bzlyard deps`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from bzlyard.base.baseline import Accepted, read_baseline, write_baseline
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, EXIT_FINDINGS, UserError
from bzlyard.cli.options import add_format, add_patterns, add_subcommand, workspace_from
from bzlyard.cli.output import note, note_errors, print_findings, print_json, print_lines
from bzlyard.deps.linter import Linter
from bzlyard.deps.model import REASONS, LintReport


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)

    command = add_subcommand(commands, "check", "find missing and unused dependencies", _check)
    _add_scope(command)
    add_format(command, ("buildozer", "sarif", "github"))
    command.add_argument("--no-baseline", action="store_true", help="report accepted findings too")
    command.add_argument(
        "--update-baseline", action="store_true", help="accept all the present findings"
    )
    command.add_argument(
        "--show-withheld", action="store_true", help="list the findings that were held back"
    )

    command = add_subcommand(commands, "fix", "edit BUILD files to settle the findings", _fix)
    _add_scope(command)
    add_format(command)
    command.add_argument("--diff", action="store_true", help="write nothing; print the edits")
    command.add_argument(
        "--unsafe", action="store_true", help="also make the removals that are not proven"
    )
    command.add_argument("--no-bazel", action="store_true", help="do not prove edits with Bazel")
    command.add_argument("--job", metavar="NAME", help="the job of `bzlyard ci` to prove them with")

    command = add_subcommand(commands, "filter", "drop false findings from bant's output", _filter)
    add_patterns(command)
    add_format(command)
    command.add_argument("--bant", metavar="PROGRAM", help="run this bant; default: read stdin")
    command.add_argument(
        "--bant-arg", action="append", default=[], metavar="ARG", help="an option for bant"
    )


def _add_scope(command: argparse.ArgumentParser) -> None:
    add_patterns(command)
    command.add_argument(
        "--base", metavar="REV", help="only findings that the change since REV brings"
    )
    command.add_argument("--baseline", metavar="FILE", help="leave the findings in FILE alone")


def _chosen_baseline(args: argparse.Namespace) -> Path | None:
    return Path(args.directory, args.baseline) if args.baseline else None


def _check(args: argparse.Namespace) -> int:
    if args.update_baseline and (args.base is not None or args.no_baseline):
        raise UserError("--update-baseline takes neither --base nor --no-baseline")
    linter = Linter(workspace_from(args), args.patterns, args.base)
    errors, path = linter.scope.errors(inside=True), _chosen_baseline(args)
    if args.update_baseline:
        return _update_baseline(linter, path or linter.baseline_path)
    baseline: set[Accepted] = set()
    if not args.no_baseline:
        baseline = read_baseline(path, "deps check") if path else linter.usual_baseline()
    _, report = linter.run(baseline)
    _print_report(args, linter, report)
    _summarise(report, args.show_withheld)
    if args.base is None and not errors:
        settled = [
            each for each in baseline - report.accepted if linter.scope.has_label(each.label)
        ]
        if settled:
            note(f"{len(settled)} entries of the baseline no longer apply; use --update-baseline")
        for number in report.unused_rules if not args.patterns else ():
            place = linter.workspace.config.location("deps", "ignore", number)
            note(f"warning: {place}: unused rule: {linter.settings.ignore[number].reason}")
    return _exit_code(linter, bool(report.proposals))


def _print_report(args: argparse.Namespace, linter: Linter, report: LintReport) -> None:
    if args.format in ("text", "json"):
        print_findings(
            report.findings,
            args.format,
            errors=linter.scope.errors(inside=True),
            checked=report.checked,
            unchecked=dict(sorted(report.unchecked.items())),
            ignored=report.ignored,
            baselined=len(report.accepted),
            **({"withheld": report.withheld} if args.show_withheld else {}),
        )
        return
    from bzlyard.deps import formats

    if args.format == "buildozer":
        print_lines(formats.buildozer_lines(linter.scope.graph, report.proposals))
    elif args.format == "sarif":
        prefix = _folder_in_repository(linter.workspace.root)
        print_json(formats.sarif(report.findings, linter.scope.errors(inside=True), prefix))
    else:
        from bzlyard.report.annotations import annotation

        prefix = _folder_in_repository(linter.workspace.root)
        rows = [
            (e.location, "bzlyard could not run", e.message)
            for e in linter.scope.errors(inside=True)
        ]
        rows += [(f.location, f.code, f"{f.label}: {f.message}") for f in report.findings]
        sys.stdout.writelines(f"{annotation('error', *row, prefix)}\n" for row in rows)


def _folder_in_repository(root: Path) -> str:
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    return "" if top == root else f"{root.relative_to(top).as_posix()}/"


def _summarise(report: LintReport, show_withheld: bool) -> None:
    for each in report.withheld if show_withheld else ():
        note(f"withheld: {each.location}: {each.reason}: {each.label}: {each.subject}")
    counts = Counter(finding.code for finding in report.findings)
    counts.update({"in the baseline": len(report.accepted), "ignored by rules": report.ignored})
    parts = [f"{count} {name}" for name, count in counts.items() if count]
    note(f"checked {report.checked} targets: {', '.join(parts) or 'no findings'}")
    if report.unchecked:
        rows = (
            f"\n  {count:6} {REASONS[why]}"
            for why, count in Counter(report.unchecked).most_common()
        )
        note("the check is incomplete; left unchecked:" + "".join(rows))


def _exit_code(linter: Linter, has_findings: bool) -> int:
    for error in linter.scope.errors(inside=False):
        note(f"warning: a package was not read: {error.location}: {error.message}")
    note_errors(errors := linter.scope.errors(inside=True))
    return EXIT_CANNOT_RUN if errors else EXIT_FINDINGS if has_findings else EXIT_CLEAN


def _update_baseline(linter: Linter, path: Path) -> int:
    if linter.scope.errors(inside=True):
        note("the baseline stays as it is; mend these packages, or leave them out with a pattern")
        return _exit_code(linter, False)
    earlier = read_baseline(path, "deps check") if path.exists() else set()
    accepted = {each for each in earlier if not linter.scope.has_label(each.label)}
    # Accepting one finding can bring out another that it stood in the way of.
    while fresh := {proposal.key for proposal in linter.run(accepted)[1].proposals}:
        accepted |= fresh
    write_baseline(path, accepted)
    note(f"wrote {len(accepted)} findings to {path}")
    return EXIT_CLEAN


def _fix(args: argparse.Namespace) -> int:
    from bzlyard.cli.deps_fix import run_fix

    linter = Linter(workspace_from(args), args.patterns, args.base)
    baseline = read_baseline(path, "deps check") if (path := _chosen_baseline(args)) else set()
    return _exit_code(linter, run_fix(args, linter, baseline))


def _filter(args: argparse.Namespace) -> int:
    from bzlyard.cli.deps_filter import run_filter

    return run_filter(args)
