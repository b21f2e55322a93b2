"""The trace file, merging, carrying tests over, and LCOV."""

import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bzlyard.base.errors import UserError
from bzlyard.trace import model
from bzlyard.trace.combine import carried_over, merge
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.record import lcov
from bzlyard.trace.store import Trace, write_trace
from tests.support.trees import write_tree

SOURCES = {
    "a.cc": "int A() {\n  return 1;\n}\nint B() {\n  return 2;\n}\n",
    "b.py": "def c():\n    return 1\n",
    "table.cc": "int table[] = {1};\n",
}


def index_of(sources):
    return FunctionIndex(sources, lambda path: sources[path].encode())


INDEX = index_of(SOURCES)


def write(path, tests, commit="c" * 40, untraced=()):
    summary = model.Summary(commit, (), INDEX.files, INDEX.names, untraced=dict(untraced))
    executed = [model.Executed(model.Test(label), bytes(flags)) for label, flags in tests.items()]
    write_trace(path, summary, INDEX.keys, executed)
    return path


def contents(executed):
    return {test.label: list(flags) for test, flags in executed}


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 1), min_size=6, max_size=6), max_size=20))
def test_what_is_written_by_test_is_read_by_test_and_by_function(tmp_path_factory, rows):
    tests = {f"//:t{number}": flags for number, flags in enumerate(rows)}
    trace = Trace(write(tmp_path_factory.mktemp("store") / "trace", tests))
    assert contents(trace.executed()) == tests
    found = [row for n in range(3) for row in (trace.users(n), *trace.callers(n).values())]
    for flag, row in enumerate(found):
        assert trace.labels(row) == [label for label in tests if tests[label][flag]]


def test_merge(tmp_path):
    first = write(tmp_path / "1", {"//:a": [1, 1, 0, 0, 0, 0], "//:flaky": [0] * 6})
    tests = {"//:a": [1, 0, 1, 0, 0, 0], "//:b": [0, 0, 0, 1, 1, 0]}
    second = write(tmp_path / "2", tests, untraced={"//:flaky": "it failed"})
    merge([first, second], first)
    assert contents(Trace(first).executed()) == tests | {"//:a": [1, 1, 1, 0, 0, 0]}
    assert Trace(first).summary.untraced == {"//:flaky": "it failed"}
    with pytest.raises(UserError, match="3: this trace has another commit"):
        merge([first, write(tmp_path / "3", {}, commit="d" * 40)], first)


def test_a_test_keeps_its_functions_when_others_come_and_go(tmp_path):
    old = Trace(write(tmp_path / "trace", {"//:a": [1, 0, 1, 0, 0, 0], "//:b": [0] * 6}))
    newer = index_of(
        {"0.py": "def new(): pass", "a.cc": "\nint B() { return 3; }", "b.py": "x = 1"}
    )
    assert contents(carried_over(old, {"//:a"}, newer)) == {"//:a": [0, 0, 1, 1, 0]}


def test_a_damaged_file_is_refused_or_reads_the_same(tmp_path):
    tests = {"//:a": [1, 1, 0, 1, 0, 1]}
    path = write(tmp_path / "trace", tests)
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        for data in (whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]):
            path.write_bytes(data)
            try:
                assert contents(Trace(path).executed()) == tests
            except UserError as error:
                assert "record it again" in str(error)


def test_a_newer_version_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "trace", "w") as archive:
        archive.writestr("trace.json", '{"version": 2}')
    with pytest.raises(UserError, match="has version 2; upgrade"):
        Trace(tmp_path / "trace")


PASSED = '<testsuites><testsuite><testcase time="1.5"/></testsuite></testsuites>'
ONLY_A = "SF:a.cc\nFN:1,_Z1Av\nDA:1,1\nDA:2,1\nDA:4,0\nDA:5,0\nend_of_record\n"


def from_lcov(folder, files):
    write_tree(folder / "pkg/t", files)
    reports = lcov.reports_of(folder, "//pkg:t")
    found = reports and lcov.read_reports("//pkg:t", reports, INDEX)
    return list(found.flags) if isinstance(found, model.Executed) else found


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"coverage.dat": ONLY_A}, [1, 1, 0, 1, 1, 1]),
        ({"coverage.dat": "\ufeff" + ONLY_A.replace("\n", " \r\n")}, [1, 1, 0, 1, 1, 1]),
        ({"coverage.dat": "SF:a.cc\nDA:2,0\nend_of_record\n"}, [1, 0, 1, 1, 1, 1]),
        ({"coverage.dat": "SF:b.py\nDA:1,1\nDA:2,0\nend_of_record\n"}, [1, 1, 1, 1, 0, 1]),
        ({"coverage.dat": "SF:a.cc\nend_of_record\n"}, "its report measures no source"),
        ({"coverage.dat": ONLY_A, "test.xml": "<a><failure/></a>"}, "it failed"),
        ({"coverage.dat": ONLY_A, "test_attempts/attempt_1.log": ""}, "it was flaky"),
        ({}, []),
    ],
)
def test_lcov_counts_what_it_does_not_measure_as_executed(tmp_path, files, expected):
    assert from_lcov(tmp_path, {"test.xml": PASSED} | files) == expected


def test_lcov_of_shards(tmp_path):
    first = {"shard_1_of_2/coverage.dat": ONLY_A, "shard_1_of_2/test.xml": PASSED}
    assert from_lcov(tmp_path, first) == []
    second = {
        "shard_2_of_2/coverage.dat": ONLY_A.replace("5,0", "5,2"),
        "shard_2_of_2/test.xml": PASSED,
    }
    assert from_lcov(tmp_path, second) == [1] * 6


@pytest.mark.parametrize(("text", "line"), [("SF:a.cc\nDA:x\n", 2), ("SF:a.cc\nDA:1,1", 2)])
def test_a_bad_lcov_line_is_named(tmp_path, text, line):
    with pytest.raises(UserError, match=f"coverage.dat:{line}: "):
        from_lcov(tmp_path, {"coverage.dat": text, "test.xml": PASSED})
