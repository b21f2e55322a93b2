import pytest

from tests.bzlyard_tests.deps.linting import cc, edits, includes, report, rule, withheld, write

PUBLIC = ["//visibility:public"]
LIBS = cc("a", hdrs=["a.h"]) + cc("b", hdrs=["b.h"])
HEADERS = {"a.h": "", "b.h": ""}
ON = rule("config_setting", "on", values={"define": "on=1"})


def user(text, more="", **attrs):
    build = LIBS + more + cc("u", **{"srcs": ["u.cc"], **attrs})
    return {**HEADERS, "BUILD": build, "u.cc": text}


def test_names_the_include_and_the_line_of_the_dependency(tmp_path):
    findings = report(write(tmp_path, user("\n" + includes("a.h"), deps=[":b"])))["findings"]
    assert [(f["code"], f["label"], f["location"], f["dep"]) for f in findings] == [
        ("missing-dep", "//:u", "u.cc:2", "//:a"),
        ("unused-dep", "//:u", "BUILD:12", "//:b"),
    ]


@pytest.mark.parametrize("deps", [[":a"], [":also"], [":a", ":also"]])
def test_any_exporter_satisfies_and_none_is_unused(tmp_path, deps):
    also = cc("also", hdrs=["b.h"], textual_hdrs=["a.h"])
    assert edits(tmp_path, user(includes("a.h"), also, deps=deps)) == []


def test_a_header_only_library_needs_its_dependencies(tmp_path):
    files = {**HEADERS, "BUILD": LIBS, "b.h": includes("a.h")}
    assert edits(tmp_path, files) == ["b +a"]


def test_a_library_without_headers_passes_none_on(tmp_path):
    files = user(includes("a.h"), cc("all", deps=[":a", ":b"]), deps=[":all"])
    assert edits(tmp_path, files) == ["u +a"]


@pytest.mark.parametrize(
    ("attrs", "spelling"),
    [
        ({}, "p/inc/x/a.h"),
        ({"includes": ["inc"]}, "x/a.h"),
        ({"strip_include_prefix": "inc"}, "x/a.h"),
        ({"strip_include_prefix": "/p"}, "inc/x/a.h"),
        ({"include_prefix": "new"}, "new/inc/x/a.h"),
        *(
            ({"include_prefix": "new", "strip_include_prefix": "inc", "includes": ["inc/x"]}, name)
            for name in ("new/x/a.h", "a.h", "p/inc/x/a.h")
        ),
        ({}, "../p/inc/x/a.h"),
    ],
)
def test_every_spelling_of_a_header(tmp_path, attrs, spelling):
    files = {
        "p/BUILD": cc("a", hdrs=["inc/x/a.h"], visibility=PUBLIC, **attrs),
        "p/inc/x/a.h": "",
        "q/BUILD": cc("has", srcs=["u.cc"], deps=["//p:a"]) + cc("lacks", srcs=["u.cc"]),
        "q/u.cc": includes(spelling),
    }
    assert edits(tmp_path, files) == ["//q:lacks +//p:a"]


def test_an_include_path_from_a_macro(tmp_path):
    files = {
        "m.bzl": 'def lib(**k):\n    native.cc_library(copts = ["-I", "inc"], **k)\n',
        "BUILD": 'load(":m.bzl", "lib")\n'
        + cc("a", hdrs=["inc/a.h"])
        + rule("lib", "has", srcs=["u.cc"], deps=[":a"])
        + rule("lib", "lacks", srcs=["u.cc"]),
        "inc/a.h": "",
        "u.cc": "#include <a.h>\n" + includes("a.h"),
    }
    assert edits(tmp_path, files) == ["lacks +a"]


def test_a_system_header_is_not_taken_for_a_namesake(tmp_path):
    shim = cc("shim", hdrs=["x/time.h", "x/own.h"], includes=["x"])
    assert edits(tmp_path, user("#include <time.h>\n#include <a.h>\n", shim)) == []
    assert edits(tmp_path, {"u.cc": "#include <own.h>\n"}) == ["u +shim"]


def test_a_vendored_header_may_be_that_of_an_absent_dependency(tmp_path):
    copy = cc("copy", hdrs=["third_party/x/ssl/e.h"], includes=["third_party/x"])
    assert edits(tmp_path, user(includes("ssl/e.h"), copy)) == ["u +copy"]
    assert edits(tmp_path, user(includes("ssl/e.h"), copy, deps=["@fork//:crypto"])) == []


def test_a_searched_header_may_be_one_that_an_unknown_rule_installs(tmp_path):
    more = rule("cmake", "built") + cc("other", hdrs=["x/e.h"], includes=["x"])
    files = user(includes("e.h"), more, deps=[":built"]) | {"r.bzl": "cmake = rule(len)"}
    files["BUILD"] = f'load(":r.bzl", "cmake")\n{files["BUILD"]}'
    assert edits(tmp_path, files) == []


def test_a_header_under_a_longer_path_keeps_its_library(tmp_path):
    files = user(includes("third_party/x/c.h"), cc("c", hdrs=["x/c.h"]), deps=[":a", ":c"])
    assert edits(tmp_path, files) == ["u -a"]


def test_implementation_deps_serve_sources_only(tmp_path):
    files = user(includes("b.h"), hdrs=["u.h"], implementation_deps=[":a", ":b"])
    assert edits(tmp_path, {**files, "u.h": ""}) == ["u -a"]
    assert edits(tmp_path, {"u.h": includes("a.h")}) == ["u +a"]


def test_aliases_and_filegroups(tmp_path):
    more = rule("alias", "x", actual=":y") + rule("alias", "y", actual=":c")
    more += rule("filegroup", "files", srcs=["c.h"]) + cc("c", hdrs=[":files"])
    assert edits(tmp_path, {**user(includes("c.h"), more, deps=[":x"]), "c.h": ""}) == []
    assert edits(tmp_path, {"u.cc": ""}) == ["u -x"]


def test_a_generated_header(tmp_path):
    more = rule("genrule", "make", outs=["g.h"], cmd="touch $@") + cc("g", hdrs=[":make"])
    assert edits(tmp_path, user(includes("g.h"), more)) == ["u +g"]


def test_a_generated_source_may_include_anything(tmp_path):
    more = rule("genrule", "make", outs=["g.cc"], cmd="touch $@")
    assert withheld(tmp_path, user("", more, srcs=["g.cc"], deps=[":a"])) == ["unread-source"]


def test_a_textual_header_counts_once_it_is_included(tmp_path):
    files = {**user("", textual_hdrs=["t.inc"], deps=[":b"]), "t.inc": includes("a.h", "b.h")}
    assert edits(tmp_path, files) == []
    assert edits(tmp_path, {"u.cc": includes("t.inc")}) == ["u +a"]


def test_conditional_includes_keep_and_do_not_ask(tmp_path):
    text = f"#ifdef _WIN32\n{includes('a.h', 'b.h')}#endif\n"
    assert withheld(tmp_path, user(text, deps=[":b"])) == ["conditional"]
    assert edits(tmp_path, {"u.cc": text.replace("ifdef _WIN32", "if 0")}) == ["u -b"]


@pytest.mark.parametrize("attrs", [{"defines": ["ON"]}, {"copts": ["-DON=2"]}, {"deps": [":d"]}])
def test_a_define_decides_a_condition(tmp_path, attrs):
    text = f"#if ON\n{includes('a.h')}#else\n{includes('b.h')}#endif\n"
    assert edits(tmp_path, user(text, cc("d", defines=["ON"]), **attrs)) == ["u +a"]


def test_a_computed_include(tmp_path):
    assert withheld(tmp_path, user("#include NAME\n", deps=[":b"])) == ["computed-import"]
    files = user("#include NAME\n", deps=[":b"], local_defines=['NAME=\\"a.h\\"'])
    assert edits(tmp_path, files) == ["u +a", "u -b"]


def test_select_branches(tmp_path):
    def choice(one, other):
        return f"=select({{':on': {one}, '//conditions:default': {other}}})"

    srcs = choice(["u.cc"], ["v.cc"])
    files = {
        **user(includes("a.h"), ON, srcs=srcs, deps=choice([":a"], [":b"])),
        "v.cc": includes("b.h"),
    }
    assert edits(tmp_path, files) == []
    assert edits(tmp_path, {"v.cc": includes("a.h")}) == ["u +a", "u -b"]


def test_what_a_profile_leaves_out_still_counts(tmp_path):
    load = 'load("@local_config_rocm//rocm:build_defs.bzl", "if_rocm_is_configured")\n'
    rocm = cc("rocm", hdrs='=if_rocm_is_configured(["a.h"])')
    srcs = '=["u.cc"] + if_rocm_is_configured(["r.cc"])'
    files = {
        **user(includes("a.h"), rocm, srcs=srcs, deps=[":rocm", ":b"]),
        "r.cc": includes("b.h"),
    }
    assert edits(tmp_path, {**files, "BUILD": load + files["BUILD"]}) == []


def test_cuda_sources(tmp_path):
    load = 'load("@local_config_cuda//cuda:build_defs.bzl", "cuda_library")\n'
    build = load + cc("a", hdrs=["a.cuh"]) + rule("cuda_library", "k", srcs=["k.cu"])
    assert edits(tmp_path, {"BUILD": build, "a.cuh": "", "k.cu": includes("a.cuh")}) == ["k +a"]


def test_an_absent_repository_is_counted_and_a_readable_one_checked(tmp_path):
    files = {
        "ws/MODULE.bazel": 'bazel_dep(name = "real-name", version = "1", repo_name = "ext")\n',
        "ws/BUILD": cc("u", srcs=["u.cc"], deps=["@ext//x:idle"]),
        "ws/u.cc": includes("x/used.h"),
        "ext/x/BUILD": "".join(cc(n, hdrs=[f"{n}.h"], visibility=PUBLIC) for n in ("idle", "used")),
    }
    data = report(write(tmp_path, files) / "ws")
    assert (data["findings"], data["unchecked"]) == ([], {"absent-dep": 1, "unknown-import": 1})
    config = {"bzlyard.yaml": "version: 1\ngraph: {repositories: {ext: ../ext}}\n"}
    assert edits(tmp_path / "ws", config) == ["u +@ext//x:used", "u -@ext//x:idle"]


def test_finds_a_provider_in_a_package_that_no_edge_reaches(tmp_path):
    files = {
        "ws/MODULE.bazel": 'bazel_dep(name = "ext", version = "1")\n',
        "ws/bzlyard.yaml": "version: 1\ngraph: {repositories: {ext: ../ext}}\n",
        "ws/BUILD": cc("u", srcs=["u.cc"]),
        "ws/u.cc": includes("x/y/used.h"),
        "ext/x/BUILD": cc("used", hdrs=["y/used.h"], visibility=PUBLIC),
        "ext/x/y/used.h": "",
    }
    assert edits(write(tmp_path, files) / "ws") == ["u +@ext//x:used"]


def test_a_macro_with_several_targets_gives_one_finding(tmp_path):
    macro = """def tests(name, deps = [], **k):
    for backend in ("cpu", "gpu"):
        native.cc_test(name = name + "_" + backend, deps = deps + [":supplied"], **k)
    native.test_suite(name = name, tests = [name + "_cpu"])
"""
    build = 'load(":m.bzl", "tests")\n' + LIBS + cc("supplied", hdrs=["s.h"])
    build += rule("tests", "t", srcs=["u.cc"], deps=[":b"])
    files = {**HEADERS, "s.h": "", "m.bzl": macro, "BUILD": build, "u.cc": includes("a.h")}
    assert edits(tmp_path, files) == ["t +a", "t -b"]
    assert edits(tmp_path, {}, "//:t_gpu") == edits(tmp_path, {}, "//:t") == ["t +a", "t -b"]


def test_an_uncertain_target_is_left_alone(tmp_path):
    files = user(includes("a.h"), deps='=[":b"] + more()')
    files["BUILD"] = 'load("@gone//:x.bzl", "more")\n' + files["BUILD"]
    data = report(write(tmp_path, files))
    assert (data["findings"], data["unchecked"]) == ([], {"uncertain-target": 1})


@pytest.mark.parametrize("order", [("on", "off"), ("off", "on")])
def test_each_target_of_a_macro_has_the_defines_of_its_own_dependencies(tmp_path, order):
    calls = {
        "on": '    native.cc_test(name = "on_test", srcs = srcs, deps = [":define"])\n',
        "off": '    native.cc_test(name = "off_test", srcs = srcs)\n',
    }
    files = {
        "m.bzl": "def two(name, srcs):\n" + "".join(map(calls.get, order)),
        "BUILD": 'load(":m.bzl", "two")\n'
        + (LIBS + cc("define", defines=["ON=1"]) + rule("two", "t", srcs=["u.cc"])),
        "u.cc": '#if ON\n#include "a.h"\n#endif\n',
    }
    assert [edit.split()[1] for edit in edits(tmp_path, HEADERS | files)] == ["+a"]


PLATFORMS = {"MODULE.bazel": 'bazel_dep(name = "platforms", version = "0.0.10")\n'}


@pytest.mark.parametrize(
    ("test", "listed_for", "wanted"),
    [
        ("ifdef __linux__", "windows", "@platforms//os:linux"),
        ("ifdef __linux__", "linux", ""),
        ("ifdef __APPLE__", "osx", ""),
        ("if defined(__linux__) || __APPLE__", "linux", "@platforms//os:macos"),
        ("ifndef _WIN32", "windows", "//conditions:default"),
        ("if defined(__linux__) && defined(FAST)", "windows", ""),
    ],
)
def test_an_include_for_some_operating_systems(tmp_path, test, listed_for, wanted):
    deps = f"=select({{'@platforms//os:{listed_for}': [':a'], '//conditions:default': []}})"
    files = PLATFORMS | user(f"#{test}\n{includes('a.h')}#endif\n", deps=deps)
    findings = report(write(tmp_path, files))["findings"]
    assert "".join(each["message"].partition(" under ")[2] for each in findings) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("#ifdef _WIN32\n{0}#else\n{0}#endif\n", ""),
        ("#ifdef _WIN32\n{0}#elif __APPLE__\n{0}#else\n{0}#endif\n", ""),
        (
            "#ifdef _WIN32\n{0}#elif __APPLE__\n#else\n{0}#endif\n",
            "@platforms//os:windows and //conditions:default",
        ),
    ],
)
def test_an_include_in_every_branch_needs_no_select(tmp_path, text, wanted):
    [finding] = report(write(tmp_path, PLATFORMS | user(text.format(includes("a.h")))))["findings"]
    assert finding["message"].partition(" under ")[2] == wanted


def test_a_target_that_lists_every_header_is_never_the_provider(tmp_path):
    everything = cc("all", hdrs='=glob(["*.h"])')
    assert edits(tmp_path, user(includes("a.h"), everything)) == ["u +a"]
    build = (
        everything + cc("a", hdrs=["a.h"], deps=[":u"], tags=["nofixdeps"]) + cc("u", srcs=["u.cc"])
    )
    assert withheld(tmp_path, {"BUILD": build}) == ["cycle"]


def test_a_facade_stands_in_for_an_owner_that_is_private(tmp_path):
    facade = cc("all", hdrs=["a.h", "b.h"], deps=[":a", ":b"], visibility=PUBLIC)
    files = {**HEADERS, "BUILD": LIBS + facade + cc("near", srcs=["q/u.cc"])}
    files |= {
        "q/u.cc": includes("a.h"),
        "r/BUILD": cc("u", srcs=["u.cc"]),
        "r/u.cc": includes("a.h"),
    }
    assert edits(tmp_path, files) == ["//r:u +all", "near +a"]
