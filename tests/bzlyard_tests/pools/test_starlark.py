"""The generated .bzl file, judged by real Bazel."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from bzlyard.base.config import read_document
from bzlyard.pools.assign import assign
from bzlyard.pools.generate import render_bzl
from bzlyard.pools.policy import BUILTIN, parse_policy
from tests.bzlyard_tests.pools.builders import policy, target

ROOT = Path(__file__).parents[3]
TAGS = [
    "gpu",
    "multi_gpu",
    "requires-gpu",
    "requires-gpu-amd",
    "requires-gpu-nvidia",
    "requires-gpu-nvidia:1",
    "requires-gpu-nvidia:2",
    "requires-gpu-amd:4",
    "requires-gpu-cuda",
    "requires-gpu-rocm",
    "requires-gpu:02",
    "requires-gpu-sm80-only",
    "requires-gpu-sm90-only:2",
    "requires-gpu:x",
    "a",
    "aa",
    "ab",
    "aba",
    "abab",
    "a.b",
    "a:3",
    "b",
    'a"b\\',
    "a[b]",
]
GLOBS = [
    "a",
    "a*",
    "*a",
    "a?a",
    "a*a",
    "*b*b",
    "??",
    "a*?b*",
    "*gpu*",
    "*:?",
    "gpu",
    "a.b",
    'a"b\\',
    "requires-gpu-*-only",
]
PACKAGES = ["", "x", "x/y", "xy"]
PATTERNS = ["//...", "//x/...", "//x:all", "//:*", "//x/y:t3", "-//x/y/...", "-//xy:all", "-//x:t1"]
SIZES = ["small", "medium", "large", "enormous"]

PROBE = """
load(":pools.bzl", "pool_decision", "pool_properties")

def probe(name, tags, size):
    d = pool_decision(name, tags, size)
    properties = {} if d.error else pool_properties(name, tags, size)
    return [d.pool, d.rule, bool(d.error), properties]
"""


def random_policy(rng):
    def some(values, most=2):
        return rng.sample(values, rng.randint(1, most))

    def few(chance, **fields):
        return {key: value for key, value in fields.items() if rng.random() < chance}

    pools = {"default": {}}
    for name in "pqr":
        pools[name] = {"properties": {"Pool": name, 'k"\\': '{{ 7 }}" + fail() + "'}}
        pools[name] |= {"gpus": rng.choice([1, 2, 4])} | few(0.1, workers=0)
        pools[name] |= few(0.3, vendor="nvidia", architectures=["sm90"], elastic=True)
    rules = [
        {"pool": rng.choice(list(pools))}
        | (
            few(
                0.25,
                tags=[rng.choice(["", "-"]) + glob for glob in some(GLOBS)],
                any_tags=some(GLOBS),
                sizes=some(SIZES),
                labels=some(PATTERNS, 3),
                vendor=rng.choice(["amd", "nvidia"]),
            )
            or {"min_gpus": rng.randint(1, 3)}
        )
        for _ in range(5)
    ]
    needs = [{"tag": "a*a", "architecture": "x*"}, {"tag": "a", "gpus": 2, "vendor": "amd"}]
    sections = {"pools": pools, "rules": rules} | few(0.5, needs=needs)
    return policy("".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items()))


def test_starlark_and_python_decide_alike(bazel_workspace):
    rng = random.Random(7)
    policies = [BUILTIN] + [random_policy(rng) for _ in range(24)]
    files, expected = {}, {}
    builds = dict.fromkeys(PACKAGES, "")
    for n, chosen in enumerate(policies):
        files |= {f"p{n}/BUILD": "", f"p{n}/pools.bzl": render_bzl(chosen), f"p{n}/p.bzl": PROBE}
        for package in PACKAGES:
            builds[package] = f'load("//p{n}:p.bzl", probe{n} = "probe")\n' + builds[package]
            for i in range(30):
                tags, size = rng.sample(TAGS, rng.randint(0, 3)), rng.choice([*SIZES, None])
                found = assign(chosen, target(f"//{package}:t{i}", tags, size=size))
                properties = chosen.pools[found.pool].test_properties if found.pool else {}
                key = f"{n} //{package}:t{i} {tags} {size}"
                expected[key] = [found.pool, found.rule, bool(found.error), properties]
                call = f"probe{n}('t{i}', {tags}, {size!r})"
                builds[package] += f"print('PROBE', json.encode([{key!r}, {call}]))\n"
    files |= {f"{package}/BUILD".lstrip("/"): text for package, text in builds.items()}
    log = bazel_workspace(files).run("query", "//...").stderr
    lines = [line.partition(" PROBE ")[2] for line in log.splitlines() if " PROBE " in line]
    assert dict(map(json.loads, lines)) == expected
    outcomes = {(pool, bool(rule)) for pool, rule, _, _ in expected.values()}
    assert outcomes == {("", False)} | {(pool, True) for pool in ("", *BUILTIN.pools, *"pqr")}


RULE = """
def _impl(ctx):
    ctx.actions.run_shell(outputs = [ctx.outputs.executable], command = "true", mnemonic = "Make")

own_test = rule(_impl, test = True)
"""
TESTS = """
load("//rbe:pools.bzl", "pool_properties")
load(":rule.bzl", "own_test")
TAGS = ["requires-gpu-nvidia"]
cc_test(name = "cc", srcs = ["a.cc"], tags = TAGS, exec_properties = pool_properties("cc", TAGS))
own_test(name = "own", tags = TAGS, exec_properties = pool_properties("own", TAGS))
"""
CONFLICT = """
load("//rbe:pools.bzl", "pool_properties")
pool_properties("t", ["requires-gpu-amd", "requires-gpu-nvidia"])
"""


def test_only_the_test_action_goes_to_the_pool_for_native_and_starlark_rules(bazel_workspace):
    files = {"rbe/BUILD": "", "rbe/pools.bzl": render_bzl(BUILTIN), "bad/BUILD": CONFLICT}
    workspace = bazel_workspace(files | {"BUILD": TESTS, "rule.bzl": RULE, "a.cc": ""})
    actions = json.loads(workspace.run("aquery", "--output=jsonproto", "//:all").stdout)["actions"]
    pooled = [a for a in actions if {"key": "Pool", "value": "gpu"} in a.get("executionInfo", [])]
    assert [action["mnemonic"] for action in pooled] == ["TestRunner"] * 2
    assert {"CppCompile", "CppLink", "Make"} <= {action["mnemonic"] for action in actions}
    refused = workspace.run("query", "//bad:all", check=False)
    assert refused.returncode
    assert "//bad:t: the tags requires-gpu-amd and requires-gpu-nvidia ask" in refused.stderr


@pytest.mark.parametrize("chosen", [BUILTIN, random_policy(random.Random(1))])
def test_buildifier_has_nothing_to_say(chosen):
    command = ["buildifier", "--type=bzl", "--mode=check", "--lint=warn"]
    done = subprocess.run(command, input=render_bzl(chosen), capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_this_repositorys_generated_file_is_current():
    ours = parse_policy(read_document(ROOT / "rbe/pools.yaml", ROOT))
    assert (ROOT / "rbe/pools.bzl").read_text() == render_bzl(ours)
