"""`run_tests` against real Bazel, and against a Bazel that dies."""

import json
import socket

import pytest

from bzlyard.bazel.events import BuildEvents
from bzlyard.bazel.execute import BUILD_ONLY, run_tests
from bzlyard.bazel.invocation import Listener
from bzlyard.bazel.results import Status
from tests.support.trees import write_tree

_BUILD = """
[sh_test(name = n, srcs = ["pass.sh"]) for n in ["pass", "odd#name"]]
sh_test(name = "filtered", srcs = ["pass.sh"], size = "large")
sh_test(name = "fail", srcs = ["fail.sh"])
sh_test(name = "sharded", srcs = ["sharded.sh"], shard_count = 3)
sh_test(name = "flaky", srcs = ["flaky.sh"], flaky = True, local = True)
sh_test(name = "slow", srcs = ["slow.sh"], size = "small")
sh_test(name = "other_os", srcs = ["pass.sh"], target_compatible_with = ["@platforms//os:qnx"])
genrule(name = "broken", outs = ["out"], cmd = "echo no such header >&2; false")
sh_test(name = "unbuilt", srcs = ["pass.sh"], data = [":broken"])
sh_test(name = "unanalysed", srcs = ["pass.sh"], data = ["//absent:file"])
sh_test(name = "unfetched", srcs = ["pass.sh"], data = ["@archive//:file"])
"""
_MODULE = """
bazel_dep(name = "platforms", version = "0.0.10")
bazel_dep(name = "vendored")
local_path_override(module_name = "vendored", path = "vendored")
http_archive = use_repo_rule("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
http_archive(name = "archive", urls = ["%s"])
"""
_FAIL = """#!/bin/sh
echo "expected 1, got 2 with $API_TOKEN"
echo '<testsuites><testsuite><testcase classname="Sum" name="Good"/>
<testcase classname="Sum" name="Bad"><failure/></testcase></testsuite></testsuites>' \
  >"$XML_OUTPUT_FILE"
exit 1
"""
_SECRET = "s3cr3t-value"
_FLAGS = [
    "--test_timeout=1,60,60,60",
    "--test_size_filters=-large",
    f"--test_env=API_TOKEN={_SECRET}",
    "--test_output=errors",
]


class Recorder(Listener):
    def __init__(self):
        self.lines, self.labels = [], []

    def output(self, line):
        self.lines.append(line)

    def finished(self, result):
        self.labels.append(result.label)


@pytest.fixture(scope="module")
def root(module_bazel_workspace, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    return module_bazel_workspace(
        {
            "MODULE.bazel": _MODULE % (scratch / "absent.tar.gz").as_uri(),
            "BUILD": _BUILD,
            "pass.sh": "#!/bin/sh\n",
            "fail.sh": _FAIL,
            "sharded.sh": '#!/bin/sh\n: >"$TEST_SHARD_STATUS_FILE"; [ $TEST_SHARD_INDEX != 1 ]\n',
            "flaky.sh": f"#!/bin/sh\n! mkdir '{scratch}/tried'\n",
            "slow.sh": "#!/bin/sh\nexec sleep 600\n",
            "vendored/MODULE.bazel": 'module(name = "vendored")\n',
            "vendored/BUILD": 'sh_test(name = "pass", srcs = ["pass.sh"])\n',
            "vendored/pass.sh": "#!/bin/sh\n",
        }
    ).root


_EXPECTED = {
    "//:fail": Status.FAILED,
    "//:filtered": Status.SKIPPED,
    "//:flaky": Status.FLAKY,
    "//:other_os": Status.SKIPPED,
    "//:pass": Status.PASSED,
    "//:sharded": Status.FAILED,
    "//:slow": Status.TIMEOUT,
    "//:unanalysed": Status.BUILD_FAILED,
    "//:unbuilt": Status.BUILD_FAILED,
    "//:undeclared": Status.ERROR,
    "//:unfetched": Status.ERROR,
    "@vendored//:pass": Status.PASSED,
}
_SPELLINGS = {"@vendored//:pass": "@@vendored~//:pass"}


@pytest.fixture(scope="module")
def mixed(root):
    recorder = Recorder()
    outcome = run_tests(root, list(_EXPECTED), _FLAGS, spellings=_SPELLINGS, listener=recorder)
    assert outcome.errors == []
    return {result.label: result for result in outcome.results}, recorder


def test_every_kind_of_verdict(mixed):
    results, recorder = mixed
    assert {label: result.status for label, result in results.items()} == _EXPECTED
    assert sorted(recorder.labels) == sorted(_EXPECTED.keys() - {"//:filtered", "//:undeclared"})


def test_failures_say_why(mixed):
    results, _ = mixed
    assert "expected 1, got 2" in results["//:fail"].log
    assert results["//:fail"].failed_cases == ("Sum.Bad",)
    assert "no such header" in results["//:unbuilt"].log
    assert "no such package 'absent'" in results["//:unanalysed"].reason
    assert "Error downloading" in results["//:unfetched"].reason
    assert "not declared" in results["//:undeclared"].reason
    assert "incompatible" in results["//:other_os"].reason


def test_shards_and_retries_are_attempts(mixed):
    results, _ = mixed
    assert sorted(attempt.shard for attempt in results["//:sharded"].attempts) == [1, 2, 3]
    assert results["//:sharded"].reason == "shard 2 of 3"
    assert [a.status for a in results["//:flaky"].attempts] == [Status.FAILED, Status.PASSED]
    assert results["//:slow"].seconds >= 1
    assert results["//:pass"].queue_seconds is not None


def test_a_secret_reaches_neither_output_nor_results(mixed):
    results, recorder = mixed
    assert "expected 1, got 2 with ***" in recorder.lines
    assert _SECRET not in repr((results, recorder.lines))


def test_a_second_run_is_cached(root, mixed):
    outcome = run_tests(root, ["//:pass", "//:odd#name"], _FLAGS)
    assert outcome.passed
    assert {r.label: r.cached for r in outcome.results} == {"//:odd#name": False, "//:pass": True}
    assert not mixed[0]["//:pass"].cached


def test_a_target_that_is_only_built_gets_a_result_if_it_fails(root):
    outcome = run_tests(root, [], [*_FLAGS, *BUILD_ONLY], builds=["//:fail", "//:unbuilt"])
    assert [(r.label, r.status) for r in outcome.results] == [("//:unbuilt", Status.BUILD_FAILED)]
    assert outcome.errors == []


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [("--no_such_flag", "Unrecognized option"), ("--nobuild", "no verdict")],
)
def test_a_run_without_verdicts_is_an_error(root, flag, complaint):
    outcome = run_tests(root, ["//:pass"], [*_FLAGS, flag])
    assert not outcome.passed
    assert complaint in outcome.errors[0].message
    assert outcome.results[0].status is Status.NOT_RUN


def test_an_unreachable_executor_is_no_test_failure(root):
    # A port that is bound and never listens refuses every connection.
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        flags = [
            f"--remote_executor=grpc://127.0.0.1:{port.getsockname()[1]}",
            f"--remote_header=x-api-key={_SECRET}",
            "--remote_retries=0",
        ]
        outcome = run_tests(root, ["//:fail"], [*_FLAGS, *flags])
    assert outcome.results[0].status in (Status.ERROR, Status.NOT_RUN)
    assert "exited with 34" in outcome.errors[0].message
    assert _SECRET not in repr(outcome)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("exit 0", "exited with 0: it gave no verdict"),
        ("exit 4", "exited with 4: it gave no verdict"),
        ("echo 'FATAL: heap' >&2; exit 33", "ran out of memory\nFATAL: heap"),
        ("kill -KILL $$", "it was killed"),
        ("[ $(echo $* | wc -c) -lt 2000 ] && exit 37", "it crashed"),
    ],
)
def test_a_bazel_that_dies_on_thousands_of_labels(tmp_path, monkeypatch, script, complaint):
    write_tree(tmp_path, {"bazel": f"#!/bin/sh\n{script}\n"})
    monkeypatch.setenv("BZLYARD_BAZEL", str(tmp_path / "bazel"))
    outcome = run_tests(tmp_path, [f"//package:test_{n}" for n in range(20_000)] + ["//:a#b"])
    assert [result.status for result in outcome.results] == [Status.NOT_RUN] * 20_001
    assert all(complaint in error.message for error in outcome.errors) and outcome.errors


def _event(kind, **payload):
    return json.dumps({"id": {kind: {"label": "//:t"}}, **payload}).encode()


def test_remote_fields_and_unreadable_events():
    events = BuildEvents(["//:t"])
    timing = {"child": [{"name": "queueTime", "time": "2.500s"}]}
    info = {"cachedRemotely": True, "strategy": "remote cache hit", "timingBreakdown": timing}
    attempt = {"status": "PASSED", "testAttemptDurationMillis": "1500", "executionInfo": info}
    for line in (b"{", b"[]", b"\xff", _event("testResult", testResult=attempt)):
        assert events.feed(line) is None
    result = events.feed(_event("testSummary", testSummary={"overallStatus": "PASSED"}))
    # A cache hit carries the timing of the run that filled the cache, and waited in no queue.
    assert (result.cached, result.seconds, result.queue_seconds) == (True, 1.5, None)
    assert events.unreadable == 3
    events = BuildEvents(["//:t"])
    info.update(cachedRemotely=False, strategy="remote")
    events.feed(_event("testResult", testResult=attempt))
    result = events.feed(_event("testSummary", testSummary={"overallStatus": "PASSED"}))
    assert (result.cached, result.queue_seconds) == (False, 2.5)


def test_a_lost_cache_entry_is_not_the_changes_fault():
    detail = {"message": "lost", "spawn": {"code": "REMOTE_CACHE_EVICTED"}}
    line = _event("targetCompleted", completed={"failureDetail": detail})
    assert BuildEvents(["//:t"]).feed(line).status is Status.ERROR


def test_a_flag_that_only_bazel_knows_of_is_masked():
    events = BuildEvents(["//:t"])
    parsed = {"cmdLine": ["--test_env=DB=hunter22"]}
    finished = {"exitCode": {}, "failureDetail": {"message": "hunter22 is refused"}}
    events.feed(json.dumps({"id": {"optionsParsed": {}}, "optionsParsed": parsed}).encode())
    events.feed(json.dumps({"id": {"buildFinished": {}}, "finished": finished}).encode())
    assert events.failure == "*** is refused"
