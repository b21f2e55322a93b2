from xml.etree import ElementTree

from bzlyard.bazel.results import Attempt, Result, Status
from bzlyard.report.html import render_html
from bzlyard.report.junit import render_junit
from bzlyard.report.markdown import render_markdown
from bzlyard.report.model import Report
from bzlyard.report.text import render_text, result_line


def passed(label, pool, strategy, wait):
    attempt = Attempt(Status.PASSED, 1.0, 2.0, strategy=strategy, queue_seconds=wait)
    return Result(label, Status.PASSED, pool, seconds=2.0, queue_seconds=wait, attempts=(attempt,))


LOCAL = passed("//:c", "default", "linux-sandbox", 0.0)
REMOTE = (passed("//:a", "gpu", "remote", 7.5), passed("//:b", "gpu", "remote", 1.0))


def test_every_format_shows_the_wait_for_a_worker():
    report = Report(tests=(*REMOTE, LOCAL))
    assert result_line(REMOTE[0]).endswith("(gpu, 2.0 s, queued 7.5 s)")
    total = "8.5 s in all, at most 7.5 s"
    assert f"  gpu      2 passed; queued {total}" in render_text(report)
    assert f"| `gpu` | 2 | 2 passed | 4.0 s | {total} |" in render_markdown(report)
    assert f"queued {total}" in render_html(report)
    assert '<td class="number">7.5 s</td>' in render_html(report)
    case = ElementTree.fromstring(render_junit(report)).find(".//testcase[@name='//:a']")
    properties = {each.get("name"): each.get("value") for each in case.iter("property")}
    assert properties == {"pool": "gpu", "queue_seconds": "7.500"}


def test_a_local_run_speaks_of_no_queue():
    report = Report(tests=(LOCAL,))
    forms = [render(report) for render in (render_html, render_junit, render_markdown)]
    for text in (*forms, *render_text(report), result_line(LOCAL)):
        assert "queue" not in text.lower()
