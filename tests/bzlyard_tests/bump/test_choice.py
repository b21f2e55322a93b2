"""Which versions `bump` offers."""

import pytest

from tests.support.cli import run_cli
from tests.support.trees import write_tree
from tests.support.upstreams import (
    LOAD_HTTP,
    Registry,
    contents,
    forge_fixture,  # noqa: F401
    registry_fixture,  # noqa: F401
)


def outdated(root, *arguments):
    done = run_cli("-C", root, "bump", *arguments, "--dry-run", "--format", "json")
    assert done.code == 0, done.stderr
    return {row["name"]: row["new"] for row in done.json()["bumps"]}


def modules(tmp_path, registry, pinned, more=None):
    """`pinned` maps a module to its versions; the first is the one in use."""
    for name, versions in pinned.items():
        for version in versions.split():
            registry.add(name, version.rstrip("!"), yanked=version.endswith("!"))
    used = {name: versions.split()[0].rstrip("!") for name, versions in pinned.items()}
    lines = (f'bazel_dep(name = "{name}", version = "{v}")\n' for name, v in used.items())
    files = {".bazelrc": registry.bazelrc, "MODULE.bazel": "".join(lines)}
    return write_tree(tmp_path / "w", files | (more or {}))


def test_registry_versions(tmp_path, registry):
    pinned = {
        "edition": "1.2 1.2.bcr.2 1.2.bcr.1",
        "no_downgrade": "1.2.bcr.1 1.2",
        "yanked": "1.0 1.1 1.2!",
        "stable": "1.0 2.0-rc1",
        "candidate": "2.0.0-rc3 2.0.0-rc4 2.1.0-rc1",
        "released": "2.0.0-rc3 2.0.0-rc4 2.0.0 2.1.0-rc1",
    }
    root = modules(tmp_path, registry, pinned)
    before = contents(root)
    newest = {"edition": "1.2.bcr.2", "yanked": "1.1", "candidate": "2.0.0-rc4"}
    assert outdated(root) == newest | {"released": "2.0.0"}
    table = run_cli("-C", root, "bump", "yanked", "--dry-run").stdout.split()
    assert table == "NAME FROM TO STATUS WHERE yanked 1.0 1.1 outdated MODULE.bazel:3".split()
    for version, words in (("1.2", "is yanked (it is broken)"), ("7", "no registry has version")):
        done = run_cli("-C", root, "bump", "yanked", "--to", version, "--dry-run")
        assert (done.code, words in done.stderr) == (2, True)
    assert contents(root) == before


def test_several_registries_and_one_in_the_workspace(tmp_path, registry):
    own = Registry(tmp_path / "w" / "registry")
    own.add("a", "1.1", yanked=True)
    own.add("b", "3.0")
    bazelrc = "common --registry file://%workspace%/registry\n" + registry.bazelrc
    root = modules(tmp_path, registry, {"a": "1.0 1.1", "b": "1.0 2.0"}, {".bazelrc": bazelrc})
    assert outdated(root) == {"b": "3.0"}
    assert outdated(root, "--registry", registry.url) == {"a": "1.1", "b": "2.0"}


def test_twins_move_only_to_a_version_that_both_have(tmp_path, forge, registry):
    lib = forge.project("lib")
    for tag in ("v1.0", "v1.1", "v1.2"):
        lib.release(tag)
    root = modules(
        tmp_path, registry, {"lib": "1.0"}, {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0")}
    )
    assert outdated(root) == {}
    registry.add("lib", "1.1")
    assert outdated(root) == {"lib": "1.1"}
    assert outdated(root, "--system", "workspace") == {"lib": "1.2"}


def test_a_commit_ahead_of_the_branch_is_not_moved_back(tmp_path, forge):
    lib = forge.project("lib")
    start = lib.repo.commit({"f": "0"})
    lib.repo.git("switch", "--quiet", "--create", "next")
    ahead, further = lib.repo.commit({"f": "1"}), lib.repo.commit({"f": "2"})
    lib.repo.git("switch", "--quiet", "main")
    root = write_tree(tmp_path / "w", {"WORKSPACE": LOAD_HTTP + lib.http_archive(ahead)})
    assert (outdated(root), start) == ({}, lib.repo.head)
    write_tree(root, {"bzlyard.yaml": "version: 1\nbump: {pins: {lib: {branch: next}}}\n"})
    assert outdated(root) == {"lib": further}


def test_a_plain_address_needs_a_remote(tmp_path, forge):
    lib = forge.project("lib")
    lib.release("lib-1_0")
    lib.release("lib-1_1")
    call = f'http_archive(name = "lib", url = "{forge.url}/lib-1.0.tar.gz")'
    root = write_tree(tmp_path / "w", {"WORKSPACE": LOAD_HTTP + call})
    assert outdated(root) == {}
    assert "give --to" in run_cli("-C", root, "bump", "lib", "--dry-run").stderr
    write_tree(
        root, {"bzlyard.yaml": f"version: 1\nbump: {{pins: {{lib: {{remote: '{lib.remote}'}}}}}}"}
    )
    assert outdated(root) == {"lib": "1.1"}


def test_a_remote_that_fails_is_an_error_beside_the_rest(tmp_path, forge, registry):
    call = f'http_archive(name = "gone", url = "{forge.url}/acme/gone/archive/v1.zip")'
    root = modules(tmp_path, registry, {"a": "1.0 1.1"}, {"WORKSPACE": LOAD_HTTP + call})
    done = run_cli("-C", root, "bump", "--dry-run", "--format", "json")
    assert done.code == 2
    assert [(row["name"], row["status"]) for row in done.json()["bumps"]] == [
        ("a", "outdated"),
        ("gone", "error"),
    ]


DEPENDABOT = """\
version: 2
updates:
  - package-ecosystem: bazel
    directory: /
    schedule: {interval: weekly}
"""


def test_allow_and_ignore(tmp_path, registry):
    rules = """\
    allow: [{dependency-name: "rules_*"}]
    ignore:
      - dependency-name: rules_never
      - {dependency-name: rules_minor, update-types: ["version-update:semver-major"]}
"""
    pinned = dict.fromkeys(["rules_never", "rules_minor", "other"], "1.0 1.1 2.0")
    root = modules(tmp_path, registry, pinned, {".github/dependabot.yml": DEPENDABOT + rules})
    assert outdated(root) == {"rules_minor": "1.1"}
    assert outdated(root, *pinned) == {"rules_never": "2.0", "rules_minor": "1.1", "other": "2.0"}
    assert "`schedule` is not acted on" in run_cli("-C", root, "bump", "--dry-run").stderr


@pytest.mark.parametrize("by_commit", [False, True])
def test_cooldown(tmp_path, forge, monkeypatch, by_commit):
    lib = forge.project("lib")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    first, second = lib.release("v1.0"), lib.release("v1.1")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    lib.release("v1.2")
    files = {
        "WORKSPACE": LOAD_HTTP + lib.http_archive(first if by_commit else "v1.0"),
        ".github/dependabot.yml": DEPENDABOT + "    cooldown: {default-days: 7}\n",
    }
    assert outdated(write_tree(tmp_path / "w", files)) == {"lib": second if by_commit else "1.1"}


def test_module_versions_are_in_bazels_order(tmp_path, registry):
    pinned = {
        "word_above_number": "5.3.0-bcr.alpha.5 5.3.0-bcr.4",
        "edition_above_patch": "0.3.bcr.1 0.3.1",
        "edition_zero": "1.2 1.2.bcr.0",
        "longer": "1.0 1.0.0",
        "dated": "0.0.0-20240101-abc 0.0.0-20250101-def",
        "named": "cci.20210101 cci.20230101",
    }
    assert outdated(modules(tmp_path, registry, pinned)) == {
        "edition_zero": "1.2.bcr.0",
        "longer": "1.0.0",
        "dated": "0.0.0-20250101-def",
        "named": "cci.20230101",
    }


def test_a_yanked_pin_is_a_finding_and_moves_back_if_it_must(tmp_path, registry):
    pinned = {"back": "1.1! 0.9 1.0 1.1-rc1", "forward": "1.1! 1.0 1.2", "stuck": "1.0!"}
    root = modules(tmp_path, registry, pinned)
    found = run_cli("-C", root, "pins", "check", "--format", "json")
    assert (found.code, {f["code"] for f in found.json()["findings"]}) == (3, {"yanked-version"})
    assert found.json()["findings"][0]["message"] == (
        "1.1 is yanked (it is broken); `bzlyard bump back` moves it to 1.0"
    )
    rows = run_cli("-C", root, "bump", "--dry-run", "--format", "json").json()["bumps"]
    assert [(row["new"], row["status"], "yanked" in row["message"]) for row in rows] == [
        ("1.0", "outdated", True),
        ("1.2", "outdated", True),
        ("", "error", True),
    ]
    allowed = "common --allow_yanked_versions=back@1.1,stuck@1.0\n"
    write_tree(root, {".bazelrc": registry.bazelrc + allowed})
    assert outdated(root) == {"forward": "1.2"}
    assert run_cli("-C", root, "pins", "check").stdout.count("yanked-version") == 1


def test_pins_that_share_a_variable_settle_on_the_newest_that_all_have(tmp_path, forge, registry):
    lib = forge.project("lib")
    for tag in ("v1.0", "v1.1", "v1.2", "v1.4"):
        lib.release(tag)
    pinned = {"a": "1.0 1.1 1.2 1.3 1.4", "b": "1.0 1.1 1.3 1.4!", "alone": "1.0 1.4"}
    text = f"""V = "1.0"
bazel_dep(name = "a", version = V)
bazel_dep(name = "b", version = V)
bazel_dep(name = "alone", version = "1.0")
git_override(module_name = "lib", remote = "{lib.remote}", tag = "v" + V)
"""
    root = modules(tmp_path, registry, pinned, {"MODULE.bazel": text})
    assert outdated(root) == {"a": "1.1", "b": "1.1", "lib": "1.1", "alone": "1.4"}
    assert run_cli("-C", root, "bump", "a", "--no-test", "--no-commit").code == 0
    assert (root / "MODULE.bazel").read_text() == text.replace('V = "1.0"', 'V = "1.1"')
