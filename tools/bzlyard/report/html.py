"""One HTML file that needs nothing else, and that may load nothing else."""

import base64
import hashlib
import shlex
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from bzlyard.bazel.results import count_statuses
from bzlyard.report import wording
from bzlyard.report.model import Report
from bzlyard.report.timeline import build_timeline

_TEMPLATES = Path(__file__).parent / "templates"


def render_html(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(duration=wording.duration, commas="{:,}".format)
    page, style, script = (
        (_TEMPLATES / name).read_text(encoding="utf-8")
        for name in ("report.html.jinja", "report.css", "report.js")
    )
    return environment.from_string(page).render(
        report=report,
        wording=wording,
        counts=count_statuses(report.tests),
        rows=wording.pool_rows(report),
        timeline=build_timeline(report),
        flags=shlex.join(report.plan.flags),
        started=datetime.fromtimestamp(report.start, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
