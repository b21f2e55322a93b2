"""Which entries of the quarantine file count. A dry run shows each test's excuse."""

import pytest

from tests.support.cli import run_cli
from tests.support.repos import git_repo

_BUILD = '[sh_test(name = n, srcs = [n + ".sh"]) for n in ["a", "b"]]'
_PAST, _FUTURE = "2020-01-01", "2999-01-01"


def _file(**expires):
    entries = (f"- {{label: //:{k}, reason: a bug, expires: {v}}}\n" for k, v in expires.items())
    return {"ci/quarantine.yaml": f"version: 1\ntests:\n{''.join(entries)}"}


@pytest.mark.parametrize(
    ("before", "change", "option", "is_excused"),
    [
        (_file(a=_FUTURE), {"a.sh": "x"}, "", {"//:a": True}),
        (_file(a=_PAST), {"a.sh": "x"}, "", {"//:a": False}),
        # A change does not excuse itself.
        ({}, _file(a=_FUTURE) | {"a.sh": "x"}, "", {"//:a": False}),
        (_file(a=_PAST), _file(a=_FUTURE) | {"a.sh": "x"}, "", {"//:a": False}),
        ({"ci/quarantine.yaml": "["}, _file(a=_FUTURE) | {"a.sh": "x"}, "", {"//:a": False}),
        (_file(a="2998-01-01"), _file(a=_FUTURE) | {"a.sh": "x"}, "", {"//:a": True}),
        ({}, _file(a=_FUTURE) | {"a.sh": "x"}, "--post-submit", {"//:a": True}),
        # An entry that is submitted alone can always pass.
        (_file(a=_PAST, b=_PAST), _file(a=_FUTURE, b=_PAST), "", {}),
        (
            {"bzlyard.yaml": "version: 1\naffected: {everything: [ci/*]}"},
            _file(a=_FUTURE),
            "",
            {"//:a": True, "//:b": False},
        ),
        # A test that loses its excuse runs.
        (_file(a=_FUTURE), _file(), "", {"//:a": False}),
        (_file(a=_PAST), {"ci/quarantine.yaml": None}, "", {"//:a": False}),
        (_file(a=_FUTURE), _file(a=_PAST), "", {"//:a": False}),
        (_file(a=_PAST, b=_FUTURE), {}, "--post-submit", {"//:a": False}),
    ],
)
def test_which_tests_run_and_which_are_excused(tmp_path, before, change, option, is_excused):
    files = {"WORKSPACE": "", "BUILD": _BUILD, "a.sh": "", "b.sh": ""}
    git_repo(tmp_path, files | before).write(change)
    words = ("ci", "--dry-run", "--no-checks", "--base=HEAD", "--format=json", *option.split())
    report = run_cli("-C", tmp_path, *words).json()
    assert {test["label"]: bool(test["quarantine"]) for test in report["tests"]} == is_excused
