"""Implementation of `hlo_diff_test_suite`."""

load("@rules_python//python:defs.bzl", "py_test")
load(":variants.bzl", "declare_suite", "declare_tests", "variant_matrix")

_MAIN = Label("//tools/rules/private:hlo_diff_main.py")
_TAGS = {"gpu": ["gpu", "requires-gpu-nvidia"], "no-opt": [], "xla": []}

def hlo_diff_test_suite(
        name,
        srcs,
        deps,
        against = ["xla", "no-opt"],
        against_override = {},
        args = [],
        data = [],
        pool_properties = None,
        skip_without_gpu = False,
        **kwargs):
    """Declares a test `FILE.diff_OPPONENT` for each file and opponent, and the suite `NAME`.

    Each runs `hlokit diff FILE --against OPPONENT`, and fails on a fault or if it cannot run. The
    inputs that show a fault are among the test's undeclared outputs.

    Args:
        name: The suite's name.
        srcs: The modules: HLO text, StableHLO or protos.
        deps: The Python library that holds `hlokit.cli`; and JAX, for `xla`.
        against: Any of `xla`, `no-opt` and `gpu`. A `gpu` test is tagged `requires-gpu-nvidia`.
        against_override: A dict from file to the opponents that it has instead.
        args: More arguments for `hlokit diff`, such as `--seed=3`.
        data: Other files that the tests read.
        pool_properties: The function that `bzlyard pools generate` writes. It is asked about each
            test, with that test's tags.
        skip_without_gpu: On a machine with no GPU, a `gpu` test is skipped where it would fail.
        **kwargs: Attributes of `py_test`, such as `size` and `tags`.
    """
    if not srcs:
        fail("hlo_diff_test_suite %s has no srcs; check the glob" % name)
    for file in against_override:
        if file not in srcs:
            fail("hlo_diff_test_suite %s: against_override names %r, which is not in srcs" % (name, file))
    tests = []
    for src in srcs:
        opponents = against_override.get(src, against)
        if type(opponents) != "list" or not opponents or [each for each in opponents if each not in _TAGS]:
            fail("hlo_diff_test_suite %s: %s needs a list of some of %s, not %r" % (name, src, _TAGS.keys(), opponents))
        matrix = variant_matrix(backends = {each: {"tags": _TAGS[each]} for each in opponents})

        # Bazel cannot start a test that has a space in its name.
        stem = (src.name if type(src) == "Label" else src.rpartition(":")[2]).replace(" ", "_")
        tests += declare_tests(stem + ".diff", py_test, matrix, {}, pool_properties, kwargs | {
            "args": ["$(rootpath %s)" % src] + (["--skip-without-gpu"] if skip_without_gpu else []) + args,
            "data": [src] + data,
            "deps": deps,
            "legacy_create_init": 0,
            "main": _MAIN,
            "srcs": [_MAIN],
        })
    declare_suite(name, tests, kwargs.get("visibility"))
