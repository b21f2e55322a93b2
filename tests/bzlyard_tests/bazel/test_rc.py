"""Reading rc files, with Bazel's own client as the judge of the syntax."""

import json
import random

import pytest

from bzlyard.base.errors import UserError
from bzlyard.bazel.flags import last_value
from bzlyard.bazel.rc import HOST_CONFIG, effective_flags, rc_files, read_rc
from tests.support.trees import write_tree


def _executor(root, *flags):
    return last_value(effective_flags(root, flags), "remote_executor")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_rc_files_and_configs_are_expanded_in_bazels_order(tmp_path, newline):
    main = """\
test:two --remote_executor=from-test
build:two --remote_executor=from-build
# build --remote_executor=comment
run --remote_executor=other-command
try-import %workspace%/absent
import %workspace%/more.bazelrc
common:ci --config=rbe --config=ci
"""
    more = "import %workspace%/.bazelrc\nbuild:rbe --jobs=9 \\\n --remote_executor 'host:1' # x\n"
    files = {".bazelrc": main, "more.bazelrc": more + "startup --batch"}
    write_tree(tmp_path, {name: text.replace("\n", newline) for name, text in files.items()})
    assert _executor(tmp_path) is None
    assert _executor(tmp_path, "--config=ci") == "host:1"
    assert _executor(tmp_path, "--config=two") == "from-test"
    assert _executor(tmp_path, "--config=ci", "--remote_executor=") == ""
    rc = read_rc(tmp_path)
    assert [(o.text, o.location) for o in rc.expand(command="startup")] == [
        ("--batch", "more.bazelrc:4")
    ]
    assert [problem.location for problem in rc.problems] == ["more.bazelrc:1"]
    assert list(rc_files(tmp_path)) == list(rc.files) == [".bazelrc", "absent", "more.bazelrc"]


@pytest.mark.parametrize(
    ("condition", "holding", "failing"),
    [
        (">=8.7.0", "8.10.0", "8.6.9"),
        ("<9.0.0", "last_green", "9.0.0"),
        ("!=9.0.0", "9.0.1", "9.0.0"),
        ("~8", "8.7.0", "9.0.0"),
        ("~8.7.1", "8.7.2", "8.8.0"),
    ],
)
def test_conditional_import(tmp_path, monkeypatch, condition, holding, failing):
    monkeypatch.delenv("USE_BAZEL_VERSION", raising=False)
    line = f"try-import-if-bazel-version {condition} %workspace%/new.rc"
    write_tree(tmp_path, {".bazelrc": line, "new.rc": "build --remote_executor=x"})
    assert _executor(tmp_path) == "x"
    assert _executor(write_tree(tmp_path, {".bazelversion": f"{holding}\r\n"})) == "x"
    assert _executor(write_tree(tmp_path, {".bazelversion": f"{failing}\r\n"})) is None
    assert "new.rc" in rc_files(tmp_path)


def test_the_platforms_config_follows_the_last_switch(tmp_path):
    lines = f"common --enable_platform_specific_config\nbuild:{HOST_CONFIG} --remote_executor=x"
    write_tree(tmp_path, {".bazelrc": lines})
    assert _executor(tmp_path) == "x"
    assert _executor(tmp_path, "--noenable_platform_specific_config") is None


@pytest.mark.parametrize(
    "text", ["import absent", "import", "try-import a b", "\ufeffbuild --stamp"]
)
def test_problems_name_their_line(tmp_path, text):
    problems = read_rc(write_tree(tmp_path, {".bazelrc": text})).problems
    assert [problem.location for problem in problems] == [".bazelrc:1"]


def test_expansion_without_bound_is_refused(tmp_path):
    lines = "".join(f"build:c{i} --config=c{i + 1} --config=c{i + 1}\n" for i in range(40))
    with pytest.raises(UserError, match="expand to more than"):
        effective_flags(write_tree(tmp_path, {".bazelrc": lines}), ["--config=c0"])
    files = {f"{i or '.bazelrc'}": f"import {i + 1}\n" * 2 for i in range(40)}
    with pytest.raises(UserError, match="over the limit"):
        read_rc(write_tree(tmp_path, files))


def test_words_are_those_of_bazels_client(bazel_workspace):
    pieces = ["a", "b", " ", "\t", "'", '"', "\\", "#", "\\\n", "\\\r\n", "=", "''"]
    draw = random.Random(1)
    lines = [f"run:x -{i}={''.join(draw.choices(pieces, k=7))}z\n" for i in range(400)]
    workspace = bazel_workspace({".bazelrc": "\ufeffrun:x --skipped\n" + "".join(lines)})
    workspace.run("query", "--build_event_json_file=events", "set()")
    events = map(json.loads, (workspace.root / "events").read_text().splitlines())
    (words,) = (e[kind]["args"] for e in events if (kind := "unstructuredCommandLine") in e)
    theirs = [word.partition(":run:x=")[2] for word in words if ":run:x=" in word]
    assert len(theirs) > 400
    assert [o.text for o in read_rc(workspace.root).options if o.command == "run"] == theirs
