import pytest

from tests.bzlyard_tests.deps.linting import LOCK, PIP, edits, py, report, rule, withheld, write


def user(text, **attrs):
    build = py("a") + py("b") + py("u", **attrs)
    return {"p/BUILD": build, "p/a.py": "", "p/b.py": "", "p/u.py": text}


def with_pip(text, **attrs):
    return {"MODULE.bazel": PIP, "lock.txt": LOCK, "BUILD": py("u", **attrs), "u.py": text}


@pytest.mark.parametrize(
    "text",
    [
        "import p.a",
        "from p import a as c",
        "from p.a import *",
        "from . import a",
        "from ..p.a import thing",
        "def f():\n    import p.a",
        "try:\n    import p.a\nexcept KeyError:\n    pass",
        "# import p.b\nimport os, p.a",
        "\ufeffimport p.a\r\n",
    ],
)
def test_required_imports(tmp_path, text):
    assert edits(tmp_path, user(text, deps=[":b"])) == [
        "//p:u +//p:a",
        "//p:u -//p:b",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "try:\n    import p.a, p.b\nexcept ImportError:\n    pass",
        "with contextlib.suppress(ModuleNotFoundError):\n    import p.a, p.b",
        "if sys.platform == 'win32':\n    import p.a, p.b",
        "def f():\n    assert find_spec('p')\n    import p.a\n    from p import b",
        "if TYPE_CHECKING:\n    import p.a, p.b",
        "import typing as t\ndef f():\n    if t.TYPE_CHECKING:\n        import p.a, p.b",
        "from typing import TYPE_CHECKING as T\ndef f():\n    if T:\n        import p.a, p.b",
        "importlib.import_module('p.a'); importlib.import_module('p.b')",
        "importlib.import_module(name)",
        "mock.patch('p.b.thing')",
        "this does not parse",
    ],
)
def test_other_imports_keep_a_dependency_and_ask_for_none(tmp_path, text):
    assert edits(tmp_path, user(text, deps=[":b"])) == []


def test_typing_imports_go_to_pyi_deps_only_where_the_target_has_them(tmp_path):
    files = user("if TYPE_CHECKING:\n    import p.a, p.b", pyi_deps=[":b"])
    (finding,) = report(write(tmp_path, files))["findings"]
    assert finding["message"] == "imports p.a; add //p:a to pyi_deps"


def test_imports_attribute_and_parent_packages(tmp_path):
    build = py("top", srcs=["src/lib/__init__.py"], imports=["src"])
    build += py("a", srcs=["src/lib/a.py"], imports=["src"]) + py("u", deps=[":top"])
    files = {"BUILD": build, "src/lib/__init__.py": "", "src/lib/a.py": "", "u.py": "import lib.a"}
    assert edits(tmp_path, files) == ["u +a"]


def test_a_script_imports_from_its_own_folder(tmp_path):
    files = user("")
    files["p/BUILD"] += rule("py_test", "t", srcs=["t.py"], deps=[":b"])
    assert edits(tmp_path, {**files, "p/t.py": "import a, b"}) == ["//p:t +//p:a"]


def test_a_library_without_sources_passes_modules_on(tmp_path):
    files = user("import p.a", deps=[":all"])
    files["p/BUILD"] += py("all", srcs=[], deps=[":a", ":b"])
    assert edits(tmp_path, files) == []


def test_pip_packages(tmp_path):
    files = with_pip("import numpy.linalg, yaml", deps=["@hub//rich", "@hub//pytest_cov"])
    assert edits(tmp_path, files) == [
        "u +@hub//numpy:numpy",
        "u +@hub//pyyaml:pyyaml",
        "u -@hub//rich:rich",
    ]


def test_a_new_pip_package_comes_from_the_targets_hub_and_is_spelt_as_its_others(tmp_path):
    hubs = (rule("pip_parse", hub, requirements_lock="//:lock.txt") for hub in ("app", "tool"))
    files = {
        "WORKSPACE": 'load("@rules_python//python:pip.bzl", "pip_parse")\n' + "".join(hubs),
        "lock.txt": "rich==1\nyew==1\n",
        "BUILD": py("u", deps=["@tool_rich//:pkg"]) + py("v", deps=["@app_yew//:pkg"]),
        "u.py": "import rich, yew",
        "v.py": "import yew",
    }
    assert [f["dep"] for f in report(write(tmp_path, files))["findings"]] == ["@tool_yew//:pkg"]


MARKED = "yew==1 ; python_version < '3.14' \\\n    --hash=sha256:00\n"


def with_locks(first, second):
    parse = PIP.splitlines()[1].replace("lock.txt", "other.txt")
    return with_pip("import yew") | {
        "MODULE.bazel": f"{PIP}{parse}\n",
        "lock.txt": first,
        "other.txt": second,
    }


@pytest.mark.parametrize("second", [MARKED, "rich==1\n"])
def test_a_pip_package_that_some_builds_lack_is_not_asked_for(tmp_path, second):
    assert withheld(tmp_path, with_locks("yew==1\n", second)) == ["conditional"]


def test_a_pip_package_with_a_version_for_each_marker_is_asked_for(tmp_path):
    forked = f"{MARKED}yew==2 ; python_version >= '3.14'\n"
    assert edits(tmp_path, with_locks("yew==1\n", forked)) == ["u +@hub//yew:yew"]


def test_a_marked_pip_package_is_asked_for_where_it_is_always_reached(tmp_path):
    build = py("u", deps=[":a"]) + py("a", deps=["@hub//yew"])
    files = {"BUILD": build, "a.py": "import yew", "u.py": "import a, yew"}
    assert edits(tmp_path, with_locks(MARKED, MARKED) | files) == ["u +@hub//yew:yew"]


def test_a_call_may_turn_strict_deps_off(tmp_path):
    files = user("import p.a", strict_deps=False)
    files["p/defs.bzl"] = "def py_library(strict_deps = True, **k):\n    native.py_library(**k)\n"
    files["p/BUILD"] = f'load(":defs.bzl", "py_library")\n{files["p/BUILD"]}'
    assert withheld(tmp_path, files) == ["opted-out"]
    strict = files["p/BUILD"].replace("False", "True")
    assert edits(tmp_path, {"p/BUILD": strict}) == ["//p:u +//p:a"]


def test_a_module_of_unknown_origin_keeps_pip_packages_until_it_is_mapped(tmp_path):
    assert edits(tmp_path, with_pip("import strange", deps=["@hub//rich"])) == []
    config = "version: 1\ndeps:\n  python_modules: {odd-name: [strange]}\n"
    assert edits(tmp_path, {"bzlyard.yaml": config}) == [
        "u +@hub//odd_name:odd_name",
        "u -@hub//rich:rich",
    ]


def test_what_a_library_imports_if_it_can_stays_in_its_users(tmp_path):
    files = user("import p.a", deps=[":a", ":b"])
    files["p/a.py"] = "try:\n    import p.b\nexcept ImportError:\n    pass"
    assert "leaned-on" in withheld(tmp_path, files)


@pytest.mark.parametrize(
    "init",
    [
        '_HOME = {"run": "p.a"}\ndef __getattr__(n): return import_module(_HOME[n]).run',
        "__getattr__, __dir__, _ = attach(__name__, submod_attrs={'a': ['run']})",
    ],
)
def test_a_module_that_its_package_loads_lazily_is_kept(tmp_path, init):
    files = user("import p\np.run()", deps=[":a", ":b", ":__init__"])
    files["p/BUILD"] += py("__init__")
    files["p/__init__.py"] = init
    assert edits(tmp_path, files) == ["//p:u -//p:b"]


def test_an_empty_init_with_a_stub_still_bundles_its_dependencies(tmp_path):
    build = py("a") + py("__init__", pyi_srcs=["__init__.pyi"], deps=[":a"])
    files = {"p/BUILD": build, "p/a.py": "", "p/__init__.py": "", "p/__init__.pyi": ""}
    assert edits(tmp_path, files) == []


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("def test_a(ledger): pass", ["//p/q:t +//p:conftest"]),
        ("class TestA:\n    def test_a(self, clock): pass", ["//p/q:t +conftest"]),
        ("@pytest.mark.usefixtures('ledger')\ndef test_a(): pass", ["//p/q:t +//p:conftest"]),
        ("def test_a(tmp_path, ledger=None): pass", []),
        ("@pytest.mark.parametrize('n, ledger', [])\ndef test_a(n, ledger): pass", []),
        ("@mock.patch('x')\ndef test_a(ledger): pass", []),
        ("@pytest.fixture\ndef ledger(): pass\ndef test_a(ledger): pass", []),
    ],
)
def test_a_fixture_comes_from_the_nearest_conftest_that_has_it(tmp_path, text, wanted):
    files = {
        **dict.fromkeys(("BUILD", "p/BUILD"), py("conftest", visibility=["//visibility:public"])),
        "conftest.py": "@fixture\ndef ledger(): pass\n@pytest.fixture(name='clock')\ndef f(): pass",
        "p/conftest.py": "@pytest.fixture(scope='module')\ndef ledger(): pass",
        "p/q/BUILD": rule("py_test", "t", srcs=["t.py"]),
        "p/q/t.py": text,
    }
    assert edits(tmp_path, files) == wanted
