"""Dependencies that no import names: which are withheld, and which removals are safe."""

import pytest

from tests.bzlyard_tests.deps.linting import cc, edits, includes, py, rule, withheld, write
from tests.support.cli import run_cli

PLAIN = {"a.h": "int a();\n", "a.cc": includes("a.h") + "int a() { return 1; }\n"}
LIBRARY = {"hdrs": ["a.h"], "srcs": ["a.cc"]}
MAIN = "int main() { return 0; }\n"


def program(*deps, **attrs):
    return rule("cc_test", "u", srcs=["u.cc"], deps=list(deps), **attrs)


def ratings(root, files):
    """For each removal that `deps fix` is asked for, `safe` or why it is not."""
    data = run_cli("-C", write(root, files), "deps", "fix", "--diff", "--format=json").json()
    return ["safe"] * len(data["fixed"]) + [each["reason"] for each in data["unsafe"]]


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize(
    ("attrs", "code"),
    [
        ({"data": ["table.txt"]}, ""),
        ({"linkopts": ["-lm"]}, ""),
        ({"target_compatible_with": ["@platforms//os:windows"]}, ""),
        ({}, 'namespace {\nconst bool added = Add("a");\n}\n'),
        ({}, includes("api.h") + "void Log(int level) {}\n"),
        ({}, includes("api.h") + "int Clock::Now() const { return 0; }\n"),
    ],
)
def test_a_library_that_its_text_shows_to_be_needed(tmp_path, attrs, code, is_direct):
    build = cc("a", **LIBRARY, **attrs, deps=[":api"] * ("api.h" in code)) + cc(
        "api", hdrs=["api.h"]
    )
    build += cc("mid", hdrs=["mid.h"], deps=[":a"]) + program(":a" if is_direct else ":mid", ":api")
    files = {**PLAIN, "a.cc": PLAIN["a.cc"] + code, "BUILD": build, "mid.h": includes("a.h")}
    files["api.h"] = "void Log(int level);\nclass Clock {\n  int Now() const;\n};\n"
    assert withheld(tmp_path, files | {"u.cc": includes("api.h")}) == ["link-time"]


def test_data_and_link_options_that_stay_are_no_reason(tmp_path):
    shared = {"data": ["table.txt"], "linkopts": ["-lm"]}
    build = cc("a", **LIBRARY, **shared) + cc("b", hdrs=["b.h"], srcs=["b.cc"], **shared)
    files = {**PLAIN, "BUILD": build + program(":a", ":b"), "b.h": "", "b.cc": ""}
    assert edits(tmp_path, files | {"u.cc": includes("b.h")}) == ["u -a"]


@pytest.mark.parametrize(
    ("rc", "text"),
    [
        ("build --copt=-Iinc", includes("a.h")),
        ("build:opt --cxxopt -isystem --cxxopt inc", "#include <a.h>\n"),
        ("build --per_file_copt=u.cc@-O1,-Iinc", includes("a.h")),
        ("build --copt=-include --copt=inc/a.h", ""),
        ("build --copt='-DH=\"inc/a.h\"'", "#ifndef H\n#define H <stdio.h>\n#endif\n#include H\n"),
    ],
)
def test_options_in_the_rc_file(tmp_path, rc, text):
    build = cc("a", hdrs=["inc/a.h"]) + cc("b", hdrs=["b.h"]) + program(":a", ":b")
    files = {".bazelrc": "import %workspace%/more.rc\n", "more.rc": rc, "BUILD": build}
    assert edits(tmp_path, files | {"inc/a.h": "", "b.h": "", "u.cc": text}) == ["u -b"]
    assert edits(tmp_path, {"more.rc": ""}) != ["u -b"]


def test_a_define_of_every_build_decides_a_condition(tmp_path):
    files = {"BUILD": cc("a", hdrs=["a.h"]) + program(), "a.h": ""}
    files["u.cc"] = f"#ifdef ON\n{includes('a.h')}#endif\n"
    assert edits(tmp_path, files | {".bazelrc": "build:on --copt=-DON"}) == []
    assert edits(tmp_path, {".bazelrc": "build --copt=-DON"}) == ["u +a"]


@pytest.mark.parametrize(
    ("loader", "test", "directive"),
    [
        ("", "import pkgutil, p.plugins\npkgutil.iter_modules(p.plugins.__path__)", ""),
        ("walk_packages(plugins.__path__)", "", ""),
        ('importlib.import_module(f"p.plugins.{name}")', "", ""),
        ("", "# gazelle:include_dep //x:y,:one", ""),
        ("", "import elsewhere", "# gazelle:resolve py elsewhere //p:one\n"),
    ],
)
def test_a_python_library_that_is_found_at_run_time(tmp_path, loader, test, directive):
    build = py("one", srcs=["plugins/one.py"]) + py("loader")
    build += rule("py_test", "t", srcs=["t.py"], deps=[":loader", ":one"])
    files = {"BUILD": directive, "p/BUILD": build, "p/plugins/one.py": "", "p/loader.py": loader}
    assert edits(tmp_path, files | {"p/t.py": f"import p.loader\n{test}\n"}) == []
    plain = {"BUILD": "", "p/loader.py": "", "p/t.py": "import p.loader\n"}
    assert edits(tmp_path, plain) == ["//p:t -//p:one"]


@pytest.mark.parametrize(
    ("more", "rating"),
    [
        ({}, "safe"),
        ({"b.cc": "// a() was called here.\n"}, "safe"),
        ({"b.cc": "int b() {\n  int a();\n  return a();\n}\n"}, "//:b mentions `a`"),
        ({"a.cc": "void* malloc(unsigned long size) { return 0; }\n"}, "defines malloc"),
        ({"a.cc": "#include <time.h>\ntime_t time(time_t*) { return 0; }"}, "a system function"),
        ({"b.cc": "void* b(const char* name) { return dlsym(0, name); }"}, "calls `dlsym`"),
        ({"a.cc": '#include "table.inc"\n'}, "only a compiler can read"),
        ({"a.h": "inline int id = Next();\n"}, "may run code"),
        (
            {"b.cc": "#define CALL(n) n##_x()\nint b = CALL(a) + _x;", "a.cc": "int a_x() {}"},
            "`a_x`",
        ),
    ],
)
def test_the_rating_of_a_compiled_library(tmp_path, more, rating):
    build = cc("a", **LIBRARY) + cc("b", hdrs=["b.h"], srcs=["b.cc"]) + program(":a", ":b")
    files = {**PLAIN, "BUILD": build, "b.h": "", "b.cc": "", "u.cc": includes("b.h") + MAIN}
    (found,) = ratings(tmp_path, files | more)
    assert rating in found


@pytest.mark.parametrize(
    ("above", "rating"),
    [
        (program(":mid"), "//:u mentions `a`"),
        (program(":mid", ":a"), "safe"),
        (rule("cc_binary", "u.so", srcs=["e.cc"], deps=[":mid"], linkshared=True), "shared object"),
        (rule("cc_shared_library", "u", deps=[":mid"]), "may use anything"),
    ],
)
def test_the_programs_above_a_library_count(tmp_path, above, rating):
    build = cc("a", **LIBRARY) + cc("mid", hdrs=["mid.h"], deps=[":a"]) + above
    text = includes("mid.h") + "int a();\nint main() { return a(); }\n"
    (found,) = ratings(tmp_path, {**PLAIN, "BUILD": build, "mid.h": "", "e.cc": "", "u.cc": text})
    assert rating in found


def test_a_library_that_stays_linked_is_safe_whatever_it_does(tmp_path):
    build = cc("a", hdrs=["a.h"], data=["t.txt"], deps=["@gone//:lib"])
    build += cc("b", hdrs=["b.h"], deps=[":a"]) + program(":a", ":b")
    files = {"BUILD": build, "a.h": "", "b.h": includes("a.h"), "u.cc": includes("b.h")}
    assert ratings(tmp_path, files) == ["safe"]
    found = ratings(tmp_path, {"BUILD": build.replace("data = ['t.txt'],", ""), "b.h": ""})
    assert "@gone//:lib, which is not on this machine" in found[-1]


@pytest.mark.parametrize(
    ("text", "rating"),
    [
        ("one = 1", "safe"),
        ("open(folder + '/one' + ending)", "mentions `one`"),
        ("open('%s.py' % name)", "a computed name"),
        ("import pickle", "uses `pickle`"),
        ("os.listdir(folder)", "uses `listdir`"),
    ],
)
def test_the_rating_of_a_python_library(tmp_path, text, rating):
    build = py("one") + py("b") + rule("py_test", "t", srcs=["t.py"], deps=[":b", ":one"])
    (found,) = ratings(tmp_path, {"BUILD": build, "one.py": "", "b.py": text, "t.py": "import b"})
    assert rating in found


def test_unsafe_makes_the_removal_and_the_diff_says_which(tmp_path):
    build = py("one") + py("two") + rule("py_test", "t", srcs=["t.py"], deps=[":one", ":two"])
    write(tmp_path, {"BUILD": build, "one.py": "", "two.py": "", "t.py": "print('no one')"})
    shown = run_cli("-C", tmp_path, "deps", "fix", "--diff")
    assert "+    deps = [':one'],\n" in shown.stdout
    assert "//:two; remove it from deps (safe)" in shown.stderr
    assert "//:one; remove it from deps (unsafe: " in shown.stderr
    assert run_cli("-C", tmp_path, "deps", "fix", "--no-bazel").code == 3
    assert edits(tmp_path) == ["t -one"]
    assert run_cli("-C", tmp_path, "deps", "fix", "--no-bazel", "--unsafe").code == 0
    assert edits(tmp_path) == []
