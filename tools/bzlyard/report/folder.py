"""The files that `--report DIR` holds."""

from pathlib import Path

from bzlyard.base.files import write_atomic
from bzlyard.report.html import render_html
from bzlyard.report.junit import render_junit
from bzlyard.report.markdown import render_markdown
from bzlyard.report.model import Report
from bzlyard.report.record import render_json


def write_reports(report: Report, folder: Path) -> None:
    """Writes the slowest last, since a CI service that cancels a job soon kills it."""
    if not folder.exists():
        # Inside the checkout, the reports would count as part of the change.
        write_atomic(folder / ".gitignore", "*\n")
    write_atomic(folder / "report.json", render_json(report))
    write_atomic(folder / "summary.md", render_markdown(report))
    write_atomic(folder / "junit.xml", render_junit(report))
    write_atomic(folder / "report.html", render_html(report))
