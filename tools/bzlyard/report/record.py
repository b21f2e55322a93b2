"""The JSON form of a run."""

import msgspec

from bzlyard.bazel.results import count_statuses
from bzlyard.report.model import Report

RECORD_VERSION = 1


def record(report: Report) -> dict[str, object]:
    """The document that `--format json` prints and `report.json` holds."""
    return {
        "version": RECORD_VERSION,
        "status": report.status,
        "exit_code": report.exit_code,
        "counts": count_statuses(report.tests),
        "missed_by_trace": report.missed_by_trace,
        **msgspec.structs.asdict(report),
    }


def render_json(report: Report) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record(report)), indent=2) + b"\n"
