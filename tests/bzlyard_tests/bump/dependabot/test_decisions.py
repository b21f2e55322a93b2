"""The decisions that a dependabot.yml gives."""

import json

import pytest

from bzlyard.base.errors import UserError
from bzlyard.bump.dependabot import UpdateRules, read_dependabot
from bzlyard.bump.version_ranges import update_type
from tests.support.trees import write_tree

PATH = ".github/dependabot.yml"
FILE = """\
version: 2
registries: {}
updates:
  - package-ecosystem: github-actions
    directory: /
  - package-ecosystem: uv
    directories: ["/", "/tools/*", "/docs/**/*"]
    schedule: {interval: weekly}
    open-pull-requests-limit: 2
    labels:
    exclude-paths: [vendor, "**/old.txt"]
    groups:
      fixes: {applies-to: security-updates}
      small: {update-types: [patch], exclude-patterns: [jax*], group-by: dependency-name}
      jax: {patterns: ["JAX_*"]}
    cooldown: {default-days: 7, semver-major-days: 30, exclude: [ours]}
  - package-ecosystem: bazel
    directory: /
    cooldown: {default-days: 3, semver-major-days: 30}
"""


@pytest.fixture
def rules(tmp_path):
    def read(**keys):
        entry = {"package-ecosystem": "pip", "directory": "/"}
        entry |= {key.replace("_", "-"): value for key, value in keys.items()}
        write_tree(tmp_path, {PATH: json.dumps({"version": 2, "updates": [entry]})})
        return read_dependabot(tmp_path).rules_for("pip", "")

    return read


@pytest.mark.parametrize("text", [FILE, "\ufeff" + FILE.replace("\n", "\r\n")])
def test_a_whole_file(tmp_path, text):
    config = read_dependabot(write_tree(tmp_path, {PATH: text, "requirements.txt": ""}))
    assert [line.removeprefix(PATH).removesuffix(" is not acted on") for line in config.unused] == [
        ":2: `registries`",
        ":4: `package-ecosystem: github-actions`",
        ":8: `schedule`",
        ":13: `applies-to`",
        ":14: `group-by`",
        ":19: `semver-major-days`",
    ]
    folders = ("", "/tools/a", "docs/a/b", "tools", "build", "other/a")
    assert [bool(config.rules_for("pip", folder)) for folder in folders] == [True] * 3 + [False] * 3
    pip = config.rules_for("pip", "/")
    assert (pip.limit, pip.labels) == (2, ("dependencies",))
    assert [pip.group(name, "1.0", "1.0.1") for name in ("a", "jax-cuda", "jax")] == [
        "small",
        "jax",
        "",
    ]
    updates = [("a", "1", "2"), ("a", "1", "1.1"), ("ours", "1", "2")]
    assert [pip.cooldown_days(*update) for update in updates] == [30, 7, 0]
    assert config.rules_for("bazel", "").cooldown_days("a", "1", "2") == 3
    paths = ("vendor/a/requirements.txt", "a/old.txt", "vendored/requirements.txt")
    assert [pip.excludes(path) for path in paths] == [True, True, False]


def test_a_directory_with_no_requirements_stands_for_those_below(tmp_path):
    assert read_dependabot(tmp_path) is None
    assert read_dependabot(write_tree(tmp_path, {PATH: FILE})).rules_for("pip", "build")


def test_the_default_cooldown_is_three_days(rules):
    assert UpdateRules().cooldown_days("a", "1", "2") == 0
    cooldowns = (None, {"semver-minor-days": 9}, {"default-days": 0}, {"exclude": ["[ab]"]})
    assert [rules(cooldown=c).cooldown_days("a", "1", "2") for c in cooldowns] == [3, 3, 0, 0]
    assert rules(cooldown={"semver-major-days": 0}).cooldown_days("a", "1", "2") == 3


@pytest.mark.parametrize(
    ("pattern", "excluded", "kept"),
    [
        ("*.txt", "a/b/requirements.txt", "a/requirements.in"),
        ("src/*/old.txt", "src/a/b/old.txt", "lib/a/old.txt"),
        ("/{docs,examples}/", "examples/requirements.txt", "src/docs/requirements.txt"),
        ("**/vendor", "vendor/a/requirements.txt", "vendored/requirements.txt"),
        ("tools/**", "tools/.a/b/requirements.txt", "tools.txt"),
        ("*.txt", ".hidden.txt", ".ci/requirements.txt"),
        ("py[^2]/*", "py3/requirements.txt", "py2/requirements.txt"),
    ],
)
def test_excluded_paths(rules, pattern, excluded, kept):
    chosen = rules(exclude_paths=[pattern])
    assert chosen.excludes(excluded) and not chosen.excludes(kept)


def test_a_last_double_star_is_one_folder():
    chosen = UpdateRules(directories=("/docs/**", "/{a,b}/*"))
    folders = ("docs", "docs/a", "docs/a/b", "b/c")
    assert [chosen.covers(folder) for folder in folders] == [False, True, False, True]


def test_ignore_beats_allow(rules):
    assert UpdateRules().allows("a") and not UpdateRules().allows("a", direct=False)
    chosen = rules(
        allow=[{"dependency-name": "a*"}, {"dependency-type": "development"}],
        ignore=[
            {"dependency-name": "ab"},
            {"dependency-name": "a?"},
            {"dependency-name": "*", "update-types": ["version-update:semver-major"]},
        ],
    )
    assert [chosen.allows(name) for name in ("ac", "ab", "b")] == [True, False, False]
    assert chosen.allows("ac", direct=False) and chosen.allows("b", development=True)
    assert chosen.ignores("ac", "1.9", "2.0") and not chosen.ignores("ac", "1.9", "1.10")


@pytest.mark.parametrize(
    ("versions", "inside", "outside"),
    [
        (">= 2, < 3", "2.10", "3.0"),
        ("4.x", "4.1", "40.1"),
        ("==1.2.*", "1.2", "1.3"),
        ("1.2", "1.2.0", "1.2.1"),
        ("~=1.2", "1.9", "2.0"),
        ("^0.3.1", "0.3.9", "0.4.0"),
        ("[1.4,2)", "v1.4", "2.0"),
        ("<1 || >1.3.1", "1.3.1.bcr.2", "1.3.1"),
    ],
)
def test_ignored_ranges(rules, versions, inside, outside):
    chosen = rules(ignore=[{"dependency-name": "a", "versions": [versions]}])
    assert chosen.ignores("a", "0", inside) and not chosen.ignores("a", "0", outside)
    assert chosen.allows("a") and not chosen.ignores("b", "0", inside)


@pytest.mark.parametrize(
    ("message", "start"),
    [
        ({"prefix": "deps"}, "deps: "),
        ({"prefix": "[deps] "}, "[deps] "),
        ({"prefix": "build", "include": "scope"}, "build(deps): "),
        ({}, ""),
    ],
)
def test_commit_prefix(rules, message, start):
    assert rules(commit_message=message).subject("Bump a") == f"{start}Bump a"


def test_update_types():
    pairs = [("1.9", "2"), ("v1", "v1.1"), ("3.8", "3.8.1"), ("1" * 40, "2" * 40), ("main", "1")]
    assert [update_type(*pair) for pair in pairs] == ["major", "minor", "patch", "", ""]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 2", "version: 1", ":1: expected `version: 2`"),
        ("limit: 2", "limit: many", ":9: expected `int`"),
        ("labels:", "ignore: [{versions: [soon]}]", ":10: cannot read the range"),
        ("labels:", "ignore: [{versions: [1.10]}]", ":10: put the version"),
        ("labels:", "directory: /", ":6: each update needs either"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read_dependabot(write_tree(tmp_path, {PATH: FILE.replace(old, new)}))


def test_a_misspelled_ecosystem_does_not_lift_its_rules(tmp_path):
    text = "version: 2\nupdates:\n  - {package-ecosystem: Bazel, directory: /}\n"
    with pytest.raises(UserError, match="package-ecosystem: bazel"):
        read_dependabot(write_tree(tmp_path, {PATH: text}))
