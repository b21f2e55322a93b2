"""A value from an absent repository survives whatever Starlark does to it, and taints it."""

import random

import pytest

from bzlyard.graph.static.eval.guards import guard
from tests.bzlyard_tests.graph import cases
from tests.bzlyard_tests.graph.generator import generate
from tests.bzlyard_tests.graph.loaders import load, load_clean, make
from tests.support.cli import run_cli

# `$` is an expression that depends on an unknown value.
EXPRESSIONS = """
    $()  $(1,k=[2])  $.a  $.a.b("x").c  $.items()  $.split(".")  $.get("k",1)  $[0]  $[-1]  $["k"]
    $[1:]  $[::$]  [1,2][$]  {"k":1}[$]  "abc"[$:]  $+1  1+$  $+"s"  "s"+$  $+[":x"]  (1,)+$  $+$
    $-1  $*2  $//2  $%3  -$  ~$  $|{}  $&1  $<<1  $<1  $>="a"  (1)in($)  ($)in("ab")  ($)in({})
    ("%s"%$)  ("%d"%$)  "{}".format($)  "{a}".format(**$)  ",".join($)  ",".join([$])  len($)
    int($)  str($)  list($)  dict($)  sorted($)  sorted([$,1])  max($)  range($)  enumerate($)
    zip($,$)  any($)  hash($)  getattr($,"a")  max(*$)  dict(**$)  {$:1}  [x.a/for/x/in/$]
    [a/for/a,b/in/$]  {k:v/for/k,v/in/$.items()}  (1/if/$/else/$)  ($/or/1)  (not/$)  depset($)
    select($)  select({$:[]})  select({":c":$})+[]  Label($)  json.decode($)  json.encode($)
    struct(a=$).a  set($)  other($)  [$][0]  glob($)  "a".replace($,$)  fail($)
    {$:1/for/k/in/[1]}  {k:1/for/k/in/[$]}  [y/for/x/in/[$]/for/y/in/x]
"""
STATEMENTS = (
    "v = $",
    "v, (w, _) = $",
    "v = [':y']\nv += $",
    "v = 'text'\nv += $",
    "v = 1\nv -= $",
    "v = {}\nv[$] = $",
    "v = $\nv['k'] = 1",
    "v = []\nv.extend($)",
    "v = [':y']\nv.append($)",
    "v = {}\nv.update($)",
    "v = []\nfor a, b in $:\n    v.append(a)\nv = v[0]",
    "v = None\nif $:\n    v = 'a'\nv = v.upper()",
    "for v in $:\n    pass",
    "for a in $:\n    v = a\nv += [':y']",
    "for a in $:\n    w = a\nv = [x for x in [1] if w]",
    "if $:\n    v = [':y']\nelif $:\n    v = []",
    "if $:\n    f = len\nv = f([])",
    "v = {'k': 1}\nv['k'] -= $",
    "v = {'k': []}\nv[str('k')] += $",
    "v = [0]\nv[0], w = $",
    "v = 1\nif not $:\n    fail('needed')",
)
ATTRIBUTES = ("deps = v", "deps = [v]", "tags = v", "tags = [v]", "copts = v", "linkstatic = v")
LOADS = 'load("@absent//:defs.bzl", "CONSTANT", "function")\nload("//:lib.bzl", "KEPT", "other")\n'
LIBRARY = 'load("@absent//:defs.bzl", "f")\nKEPT = f()\ndef other(x):\n    return x.a[0] + 1\n'


def filled(rng, template, depth):
    def expression():
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(["CONSTANT", "function", "function()", "KEPT"])
        form = rng.choice(EXPRESSIONS.split()).replace("//", "\0").replace("/", " ")
        return f"({filled(rng, form.replace(chr(0), '//'), depth - 1)})"

    first, *rest = template.split("$")
    return first + "".join(expression() + piece for piece in rest)


def random_package(rng):
    """The unknown value is used in a BUILD file, in a macro, or at the top of a .bzl file."""
    call = f'cc_test(name = "t", srcs = ["t.cc"], {rng.choice(ATTRIBUTES)})'
    sure = '\nfilegroup(name = "before")\n{}\nfilegroup(name = "after")'
    place = rng.randrange(3)
    if place == 0:
        return {"BUILD": LOADS + sure.format(f"v = {filled(rng, '$', 3)}\n{call}")}
    body = filled(rng, rng.choice(STATEMENTS), 2).replace("glob(", "native.glob(")
    body = "".join(f"\n    {line}" for line in body.split("\n"))
    if place == 1:
        macro = f"{LOADS}def m():{body}\n    native.{call}"
        return {"m.bzl": macro, "BUILD": 'load(":m.bzl", "m")' + sure.format("m()")}
    value = f"{LOADS}def _make():{body}\n    return v\nv = _make()"
    return {"m.bzl": value, "BUILD": 'load(":m.bzl", "v")' + sure.format(call)}


def check_random_packages(root, seed, count):
    rng = random.Random(seed)
    packages = {f"p{number}": random_package(rng) for number in range(count)}
    files = {f"{p}/{name}": text for p, some in packages.items() for name, text in some.items()}
    graph = load(make(root, {"BUILD": "", "lib.bzl": LIBRARY, **files}))
    for name, source in packages.items():
        package = graph.packages[f"//{name}"]
        assert package.error is None, source
        assert package.refusal is None or "*args" in package.refusal.message, source
        found = {t.label.partition(":")[2]: (t.kind, bool(t.uncertain)) for t in package.targets}
        sure = ("filegroup", False)
        assert found == {"before": sure, "t": ("cc_test", True), "after": sure}, source
        assert f"//{name}:t.cc" in graph.targets[f"//{name}:t"].deps, source


def test_any_use_of_an_unknown_value_loads_and_taints(tmp_path):
    check_random_packages(tmp_path, seed=0, count=200)


def test_guarded_files_mean_what_they_meant(tmp_path):
    """So a result does not depend on which files an earlier package had guarded."""
    files = cases.all_files() | generate(0, bzlmod=True)
    files = {path: text for path, text in files.items() if not path.startswith(("broken", "refu"))}
    root = make(tmp_path, files)
    plain = load_clean(root)
    names = [path for path in files if path.endswith(".bzl") and (root / path).is_file()]
    for path in names:
        # An operation that fails on an unknown value has the whole file guarded.
        text = (root / path).read_text()
        assert guard(path, text).count("\n") == text.count("\n")
        (root / path).write_text(f"{text}\n_unused = apple_common.not_known_here + 1\n")
    guarded = load_clean(root)
    assert len(plain.targets) > 100
    for label, target in plain.targets.items():
        other = guarded.targets[label]
        assert (other.kind, other.location, other.macro, other.deps, other.attrs) == (
            (target.kind, target.location, target.macro, target.deps, target.attrs)
        )


def test_what_is_known_beside_an_unknown_value_keeps_its_edges(tmp_path):
    macro = """
        def m(name, extra):
            native.cc_library(name = name, deps = [":own"] + extra[0])
        """
    build = """
        load("@absent//:defs.bzl", "f")
        load(":m.bzl", "m")
        m(name = "a", extra = [f])
        m(name = "b", extra = [[":x"]])
        """
    targets = load_clean(make(tmp_path, {"m.bzl": macro, "BUILD": build})).targets.values()
    assert [(t.deps, t.macro, bool(t.uncertain)) for t in targets] == [
        (("//:own",), "m", True),
        (("//:own", "//:x"), "m", False),
    ]


def test_a_macro_goes_on_past_a_local_that_an_unknown_value_left_unbound(tmp_path):
    macro = """
        def m(items):
            native.filegroup(name = "first")
            for item in items:
                last = item
            native.filegroup(name = "second", srcs = [last, ":first"])
        """
    build = 'load("@absent//:d.bzl", "ITEMS")\nload("//:m.bzl", "m")\nm({})'
    files = {"m.bzl": macro, "BUILD": build.format("ITEMS"), "z/BUILD": build.format("[]")}
    graph = load(make(tmp_path, files))
    assert [(t.label, t.deps, bool(t.uncertain)) for t in graph.targets.values()] == [
        ("//:first", (), True),
        ("//:second", ("//:first",), True),
    ]
    assert [(e.location, e.packages) for e in graph.errors] == [("m.bzl:5", ("//z",))]


def test_many_uses_in_one_file_need_few_runs(tmp_path):
    call = 'cc_test(name = "t{}", deps = [":a", KEPT], shard_count = len(KEPT), tags = KEPT + [])\n'
    build = LOADS + "".join(map(call.format, range(300)))
    targets = load_clean(make(tmp_path, {"BUILD": build, "lib.bzl": LIBRARY})).targets.values()
    assert [(t.kind, t.deps) for t in targets] == [("cc_test", ("//:a",))] * 300


def test_a_rule_that_an_absent_function_made_is_named_after_its_global(tmp_path):
    files = {
        "d.bzl": 'load("@absent//:d.bzl", "wrap")\nmy_test, _ = wrap(1).set("a").build()',
        "BUILD": 'load(":d.bzl", "my_test")\nmy_test(name = "t", deps = ["//a"])',
    }
    target = load_clean(make(tmp_path, files)).targets["//:t"]
    assert (target.kind, target.deps) == ("my_test", ("//a:a",))
    assert target.uncertain[0].startswith("@absent//:d.bzl%wrap")


def test_a_fault_that_no_unknown_value_touches_is_still_an_error(tmp_path):
    build = 'load("@absent//:d.bzl", "f")\na = f().b + 1\nc = [][0]\n'
    [error] = load(make(tmp_path, {"BUILD": build})).errors
    assert error.location == "BUILD:3"


@pytest.mark.parametrize(
    "source",
    [
        "X = apple_common.platform.ios_device",
        'load("@bazel_skylib//lib:paths.bzl", "paths")\nX = paths.of_the_future("a")',
    ],
)
def test_a_member_that_a_model_lacks_is_unknown(tmp_path, source):
    build = 'load(":d.bzl", "X")\nfilegroup(name = "a", tags = [X])'
    assert load_clean(make(tmp_path, {"d.bzl": source, "BUILD": build})).targets["//:a"].uncertain


def test_skylibs_test_rules_and_extensions(tmp_path):
    files = {
        "MODULE.bazel": 'use_repo(use_extension("//:d.bzl", "extension"), "dep")',
        "d.bzl": """
            load("@bazel_skylib//lib:modules.bzl", "modules")
            load("@bazel_skylib//lib:unittest.bzl", "analysistest", "unittest")
            load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
            extension = modules.as_extension(lambda: http_archive(name = "dep"))
            a_test = unittest.make(lambda ctx: [])
            b_test = analysistest.make(lambda ctx: [])
            def tests():
                unittest.suite("s", a_test)
                b_test(name = "b", target_under_test = ":s")
                return [DefaultInfo(files = depset(["a"]))]
            """,
        "BUILD": 'load(":d.bzl", "tests")\ntests()',
    }
    graph = load_clean(make(tmp_path, files))
    assert [(t.label, t.kind, t.uncertain) for t in graph.targets.values()] == [
        ("//:s_test_0", "a_test", ()),
        ("//:s", "test_suite", ()),
        ("//:b", "b_test", ()),
    ]
    assert "//:s" in graph.targets["//:b"].deps
    assert [r.name for r in graph.externals.declared] == ["dep"]


def test_repositories_are_declared_past_an_unknown_value(tmp_path):
    macro = """
        load("@absent//:d.bzl", "table")
        def repositories():
            native.local_repository(name = "first", path = "a")
            _, path = table()["k"].entry
            native.local_repository(name = "second", path = "b")
        """
    files = {"WORKSPACE": 'load("//:d.bzl", "repositories")\nrepositories()', "d.bzl": macro}
    externals = load(make(tmp_path, files)).externals
    assert not externals.errors
    assert [r.name for r in externals.declared if r.kind != "call"] == ["first", "second"]


def test_an_error_names_every_package_that_it_stops(tmp_path):
    files = {f"{name}/BUILD": 'load("//:d.bzl", "X")' for name in "ab"}
    result = run_cli(
        "-C", make(tmp_path, {**files, "d.bzl": "X = 1 // 0"}), "targets", "--format=json"
    )
    [error] = result.json()["errors"]
    assert (error["location"], error["packages"]) == ("d.bzl:1", ["//a", "//b"])
    assert error["message"]
    assert "//a //b" in result.stderr


def test_an_item_of_an_unknown_value_may_be_assigned(tmp_path):
    files = {
        "defs.bzl": 'load("@gone//:d.bzl", "X")\nN = "t"\ndef f():\n    X["a"] = 1\n',
        "BUILD": 'load(":defs.bzl", "N")\nfilegroup(name = N)\n',
    }
    assert list(load_clean(make(tmp_path, files)).targets) == ["//:t"]
