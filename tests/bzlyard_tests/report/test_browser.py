"""The HTML report and the history's pages in a real browser, driven over its DevTools pipe."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess

import pytest

from bzlyard.report.html import render_html
from bzlyard.report.model import Report
from tests.bzlyard_tests.history.runs import open_store, record, result, run
from tests.bzlyard_tests.report.samples import large_report, report_with
from tests.support.cli import run_cli

_BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not _BROWSER, reason="needs chromium or google-chrome on PATH")

_NO_DESKTOP = {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ("SESSION", "SYSTEM")}
_ROWS = "[...document.querySelectorAll('#tests tbody code')].map(code => code.textContent)"


class Page:
    def __init__(self, browser, folder):
        self._browser, self._folder = browser, folder
        self._ids, self._buffer, self._session = itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._buffer:
            data = self._browser.stdout.read(2**20)
            assert data, "the browser has ended"
            self._buffer += data
        text, _, self._buffer = self._buffer.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._browser.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != request["id"]:
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, report, width=1280):
        self.open_html(render_html(report), width)

    def open_html(self, html, width=1280):
        path = self._folder / f"{next(self._ids)}.html"
        path.write_text(html, encoding="utf-8")
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()
        assert self.seen("Runtime.exceptionThrown") == self.seen("Log.entryAdded") == []
        requests = self.seen("Network.requestWillBeSent")
        assert [request["request"]["url"] for request in requests] == [path.as_uri()]

    def evaluate(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def choose(self, control, value):
        event = "new Event('input', {bubbles: true})"
        self.evaluate(
            f"{{const c = document.getElementById('{control}');"
            f" c.value = {json.dumps(value)}; c.dispatchEvent({event})}}"
        )


@contextlib.contextmanager
def browser_page(folder):
    # The browser reads descriptor 3 and writes 4. Its sandbox fails as root and in Bazel's.
    flags = (
        *("--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"),
        *("--disable-background-networking", "--disable-component-update", "--no-first-run"),
        *("--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"),
        f"--user-data-dir={folder}/profile",
    )
    with subprocess.Popen(
        ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", _BROWSER, *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), **_NO_DESKTOP},
        start_new_session=True,
    ) as browser:
        try:
            yield Page(browser, folder)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with browser_page(tmp_path_factory.mktemp("browser")) as page:
        yield page


def test_five_thousand_tests_can_be_paged_filtered_and_sorted(page):
    page.open(large_report(5000))
    assert page.evaluate("document.querySelector('h1').innerText") == "3 tests failed"
    assert "1 h 35 min" in page.evaluate("document.getElementById('saved').innerText")
    assert "wasted-gpu" in page.evaluate("document.getElementById('findings').innerText")
    assert page.evaluate("document.querySelectorAll('#timeline rect').length") == 5000
    assert len(page.evaluate(_ROWS)) == 75
    page.evaluate("document.querySelector('.pool button').click()")
    assert len(page.evaluate(_ROWS)) == 275

    page.choose("order", "seconds")
    assert page.evaluate(_ROWS)[0] == "//compiler/passes/p4:case_0044_test"
    page.choose("search", "P39 4999")
    assert page.evaluate(_ROWS) == ["//compiler/passes/p39:case_4999_test"]
    page.choose("search", "")
    page.choose("status", "failed")
    assert len(page.evaluate(_ROWS)) == 2

    click = "dispatchEvent(new MouseEvent('click', {bubbles: true}))"
    page.evaluate(f"document.querySelector('rect.flaky').{click}")
    assert page.evaluate(_ROWS) == ["//compiler/passes/p10:case_0010_test"]


def test_a_checkouts_text_stays_text(page):
    text = "\"'></pre></title></script><img src=x onerror=alert(1)>{{ 6 * 7 }}"
    page.open(report_with(text))
    assert page.evaluate("document.querySelectorAll('img, script').length") == 1
    assert page.evaluate(_ROWS) == [text]


@pytest.mark.parametrize("report", [Report(), large_report(100), report_with("long" * 100)])
def test_a_phone_need_not_scroll_sideways(page, report):
    page.open(report, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("width", [390, 1280])
def test_the_historys_pages_draw_their_charts_and_keep_text_as_text(page, tmp_path, width):
    label = "//a:</title><img src=x onerror=alert(1)>" + "long" * 30
    runs = [
        run(f"c{n}", result(label, ("flaky", "passed")[n > 2], 9 ** (n > 6), pool="<b>"), job="<i>")
        for n in range(10)
    ]
    record(open_store(tmp_path / "h"), *runs)
    for words, section in ([], "#flaky"), (["test", label], "#chart"):
        html = run_cli("-C", tmp_path, "history", "--history=h", "--format=html", *words).stdout
        page.open_html(html, width)
        assert label in page.evaluate("document.body.innerText")
        assert page.evaluate("document.querySelectorAll('img, script, i, h3 b').length") == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        bars = f"[...document.querySelectorAll('{section} rect')]"
        heights = page.evaluate(f"{bars}.map(bar => bar.getBoundingClientRect().height)")
        assert len(heights) == 10
        assert width < 760 or heights[-1] == pytest.approx(9 * heights[0], rel=0.05)
