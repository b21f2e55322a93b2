import subprocess

import pytest

from tests.bzlyard_tests.deps.linting import LOCK, PIP, edits, includes, write
from tests.support.cli import run_cli

LIBRARIES = {
    "l/BUILD": 'package(default_visibility = ["//visibility:public"])\n'
    '[cc_library(name = n, hdrs = [n + ".h"]) for n in ("a", "b", "c", "l")]\n'
    'config_setting(name = "on", values = {"define": "on=1"})\n',
    **{f"l/{name}.h": "" for name in "abcl"},
    "m.bzl": """\
def passes(name, deps, **kwargs):
    for each in ("x", "y"):
        native.cc_test(name = name + "_" + each, deps = deps, **kwargs)

def derives(deps, **kwargs):
    native.cc_library(deps = deps + [dep + "_impl" for dep in deps], **kwargs)

def refuses(name, srcs):
    native.cc_library(name = name, srcs = srcs)

def ignores(name, srcs, **_kwargs):
    native.cc_library(name = name, srcs = srcs)

def when(items):
    return items
""",
}


def call(arguments, kind="cc_library", srcs='["u.cc"]', name="u"):
    return f'{kind}(\n    name = "{name}",\n    srcs = {srcs},\n{arguments})\n'


def deps(text):
    return f"    deps = {text},\n"


def fix(root, build, headers, *args, more=None):
    files = {**LIBRARIES, "BUILD": build, "u.cc": includes(*(f"l/{h}.h" for h in headers))}
    return run_cli("-C", write(root, files | (more or {})), "deps", "fix", "--no-bazel", *args)


def assert_fixed(root, expected):
    assert (root / "BUILD").read_text() == expected
    again = run_cli("-C", root, "deps", "fix", "--diff")
    assert (again.code, again.stdout) == (0, "")
    subprocess.run(["buildifier", "-mode=check", root / "BUILD"], check=True)


ONLY_C = 'select({\n        "//l:on": ["//l:c"],\n        "//conditions:default": [],\n    })'


@pytest.mark.parametrize(
    ("before", "headers", "after"),
    [
        ("", "l", deps('["//l"]')),
        ("    alwayslink = 1,\n", "a", deps('["//l:a"]') + "    alwayslink = 1,\n"),
        ("", "ba", deps('[\n        "//l:a",\n        "//l:b",\n    ]')),
        (deps('["//l:a"]'), "", ""),
        (deps('["//l:a"]'), "b", deps('[\n        "//l:b",\n    ]')),
        (
            deps('[\n        "//l",\n        "//l:a",  # first\n        "//l:c",\n    ]'),
            "abc",
            deps('[\n        "//l:a",  # first\n        "//l:b",\n        "//l:c",\n    ]'),
        ),
        (deps(ONLY_C), "ac", deps(f'{ONLY_C} + ["//l:a"]')),
        (deps(f'["//l:a"] + {ONLY_C}'), "c", deps(ONLY_C)),
        (deps(ONLY_C), "", deps(ONLY_C.replace('"//l:c"', ""))),
    ],
)
def test_edits(tmp_path, before, headers, after):
    assert fix(tmp_path, "# A comment.\n" + call(before), headers).code == 0
    assert_fixed(tmp_path, "# A comment.\n" + call(after))


def test_edits_the_call_of_a_macro(tmp_path):
    load = 'load(":m.bzl", "passes")\n\n'
    assert fix(tmp_path, load + call(deps('["//l:a"]'), "passes"), "").code == 0
    assert_fixed(tmp_path, load + call(deps("[]"), "passes"))


def test_a_conditional_source_gets_a_conditional_dependency(tmp_path):
    srcs = ONLY_C.replace("//l:c", "u.cc")
    assert fix(tmp_path, call("", srcs=srcs), "c").code == 0
    assert_fixed(tmp_path, call(deps(ONLY_C), srcs=srcs))
    load = 'load(":m.bzl", "when")\n\n'
    assert fix(tmp_path, load + call("", srcs='when(["u.cc"])'), "c").code == 0
    assert_fixed(tmp_path, load + call(deps('when(["//l:c"])'), srcs='when(["u.cc"])'))


def test_moves_what_a_header_needs_out_of_implementation_deps(tmp_path):
    hdrs = '    hdrs = ["u.h"],\n'
    build = call(hdrs + '    implementation_deps = ["//l:a"],\n')
    assert fix(tmp_path, build, "", more={"u.h": includes("l/a.h")}).code == 0
    assert_fixed(tmp_path, call(hdrs + deps('["//l:a"]')))


def test_writes_pip_packages_as_the_file_does(tmp_path):
    def build(name):
        load = 'load("@hub//:requirements.bzl", "requirement")\n\n'
        return load + call(
            deps(f'[\n        requirement("{name}"),\n    ]'), "py_library", '["u.py"]'
        )

    more = {"MODULE.bazel": PIP, "lock.txt": LOCK, "u.py": "import yaml"}
    assert fix(tmp_path, build("rich"), "", "--unsafe", more=more).code == 0
    assert_fixed(tmp_path, build("pyyaml"))


def test_keeps_a_bom_line_ends_and_odd_spacing(tmp_path):
    text = "\ufeff# é\ncc_library ( name='u',srcs=['u.cc'],\n\tdeps=[\n\t\t'//l:a' ,\n{}\t])"
    fix(tmp_path, text.format("\t\t'//l:c'\n").replace("\n", "\r\n"), "ab")
    expected = text.format("\t\t'//l:b',\n").replace("\n", "\r\n")
    assert (tmp_path / "BUILD").read_bytes() == expected.encode()


def test_spells_labels_from_inside_a_vendored_repository(tmp_path):
    more = {
        "MODULE.bazel": None,
        "WORKSPACE": 'workspace(name = "top")\nlocal_repository(name = "v", path = "v")\n',
        "v/WORKSPACE": "",
        "v/BUILD": call(""),
        "v/u.cc": includes("l/a.h", "w/w.h"),
        "v/w/BUILD": 'cc_library(name = "w", hdrs = ["w.h"], visibility = ["//visibility:public"])',
        "v/w/w.h": "",
    }
    write(tmp_path, {})
    fix(tmp_path, "", "", more=more)
    expected = call(deps('[\n        "//w",\n        "@top//l:a",\n    ]'))
    assert (tmp_path / "v/BUILD").read_text() == expected


@pytest.mark.parametrize(
    ("build", "headers", "reason"),
    [
        ('DEPS = ["//l:a"]\n' + call(deps("DEPS")), "", "comes from a variable"),
        ('load(":m.bzl", "refuses")\n' + call("", "refuses"), "a", "would not load"),
        ('load(":m.bzl", "ignores")\n' + call("", "ignores"), "a", "does not pass `deps`"),
        ('load(":m.bzl", "derives")\n' + call(deps('["//l:a"]'), "derives"), "", "//l:a_impl away"),
        (call(deps("[] if True else []")), "a", "not a list"),
    ],
)
def test_lists_what_it_cannot_edit_and_fixes_the_rest(tmp_path, build, headers, reason):
    other = {"name": "v", "srcs": '["v.cc"]'}
    more = {"v.cc": includes("l/b.h")}
    result = fix(tmp_path, build + call("", **other), headers, more=more)
    assert result.code == 3
    assert "not fixed: //:u" in result.stdout
    assert reason in result.stdout
    assert (tmp_path / "BUILD").read_text() == build + call(deps('["//l:b"]'), **other)


def test_a_removal_is_not_made_if_the_addition_that_it_needs_fails(tmp_path):
    build = call(deps('["//l:a"]'), srcs='["v.cc"]', name="v") + call(deps('[":v"] if 1 else []'))
    assert fix(tmp_path, build, "a", more={"v.cc": ""}).code == 3
    assert (tmp_path / "BUILD").read_text() == build


def test_the_diff_writes_nothing_and_applies(tmp_path):
    result = fix(tmp_path, call(deps('["//l:a"]')).rstrip(), "b", "--diff")
    assert (result.code, edits(tmp_path)) == (3, ["u +//l:b", "u -//l:a"])
    subprocess.run(["git", "apply", "-"], input=result.stdout.encode(), cwd=tmp_path, check=True)
    assert edits(tmp_path) == []


def test_does_not_write_through_a_link(tmp_path):
    write(tmp_path, {**LIBRARIES, "real.txt": call(""), "u.cc": includes("l/a.h")})
    (tmp_path / "BUILD").symlink_to("real.txt")
    assert "symbolic link" in run_cli("-C", tmp_path, "deps", "fix", "--no-bazel").stdout
    assert (tmp_path / "BUILD").is_symlink()
    assert (tmp_path / "real.txt").read_text() == call("")


def test_an_include_for_an_operating_system_goes_under_its_select(tmp_path):
    def systems(**rows):
        lines = [f'        "@platforms//os:{name}": ["//l:{dep}"],\n' for name, dep in rows.items()]
        return deps(f'select({{\n{"".join(lines)}        "//conditions:default": [],\n    }})')

    text = (
        '#ifdef _WIN32\n#include "l/a.h"\n#elif __linux__ || __APPLE__\n#include "l/b.h"\n#endif\n'
    )
    more = {"MODULE.bazel": 'bazel_dep(name = "platforms", version = "0.0.10")\n', "u.cc": text}
    for before in ("", systems(windows="a")):
        assert fix(tmp_path, call(before), "", more=more).code == 0
        assert_fixed(tmp_path, call(systems(windows="a", linux="b", macos="b")))
