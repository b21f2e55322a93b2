"""Where a report goes: stdout, the folder of `--report`, and GitHub."""

import argparse
import os
import sys
from pathlib import Path

from bzlyard.cli.options import add_format
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.report.annotations import render_annotations
from bzlyard.report.markdown import render_markdown
from bzlyard.report.model import Report
from bzlyard.report.record import record
from bzlyard.report.text import render_text


def add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--report", metavar="DIR", help="write JSON, JUnit XML, Markdown and HTML into DIR")
    add("--github", action="store_true", help="write GitHub annotations and the step summary")
    add_format(parser, ("markdown", "junit"))


def publish(report: Report, args: argparse.Namespace, root: Path) -> int:
    """Sends the report everywhere that the options ask, and returns its exit code."""
    try:
        save(report, args)
        if args.github:
            tell_github(report, root)
    finally:
        _print(report, args.format)
    if args.report is not None:
        note(f"report: {Path(args.directory, args.report, 'report.html')}")
    return report.exit_code


def save(report: Report, args: argparse.Namespace) -> None:
    if args.report is not None:
        from bzlyard.report.folder import write_reports  # Jinja2 is slow to import.

        write_reports(report, Path(args.directory, args.report))


def tell_github(report: Report, root: Path) -> None:
    top = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    prefix = f"{root.relative_to(top).as_posix()}/" if top in root.parents else ""
    for line in render_annotations(report, prefix):
        print(line, file=sys.stderr)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8", errors="replace") as file:
            file.write(render_markdown(report))


def _print(report: Report, form: str) -> None:
    if form == "text":
        print_lines(render_text(report, brief=sys.stdout.isatty()))
        return
    if form == "json":
        print_json(record(report))
    elif form == "markdown":
        print_lines([render_markdown(report).rstrip()])
    else:
        from bzlyard.report.junit import render_junit

        print_lines([render_junit(report).rstrip()])
    for error in report.errors:
        note(f"error: {error}")
