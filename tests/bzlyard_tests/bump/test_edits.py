"""What `bump` writes into the files, and that it writes nothing else."""

import pytest

from tests.support.cli import run_cli
from tests.support.trees import write_tree
from tests.support.upstreams import (
    LOAD_GIT,
    LOAD_HTTP,
    TF_RULE,
    contents,
    diff,
    forge_fixture,  # noqa: F401
    integrity,
    numbered,
    registry_fixture,  # noqa: F401
)

BASE = numbered(60)
PATCHES = {
    "stays.patch": diff(BASE, numbered(60, line5="a")),
    "merged.patch": diff(BASE, numbered(60, line15="b")),
    "half.patch": diff(BASE, numbered(60, line25="c", line35="d")),
    "drifts.patch": diff(BASE, numbered(60, line45="e")),
    "prose.patch": "Generated; do not remove.\n",
}
NEW = numbered(60, line15="b", line25="c", line42="drift", line55="theirs")


@pytest.fixture
def lib(forge):
    project = forge.project("lib")
    project.release("v1.0", {"data.txt": BASE})
    project.release("v1.1", {"data.txt": NEW})
    return project


def bump(root, *arguments):
    return run_cli("-C", root, "bump", *arguments, "--no-test", "--no-commit")


def assert_bumps(tmp_path, before, after, *arguments):
    root = write_tree(tmp_path / "w", before)
    done = bump(root, *arguments)
    assert done.code == 0, done.stdout + done.stderr
    assert contents(root) == contents(write_tree(tmp_path / "expected", after))
    return done


def assert_refuses(tmp_path, files, code, words, *arguments):
    root = write_tree(tmp_path / "w", files)
    before = contents(root)
    done = bump(root, *arguments)
    assert (done.code, contents(root)) == (code, before), done.stdout + done.stderr
    assert words in done.stdout + done.stderr


@pytest.mark.parametrize("style", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_both_systems_move_where_each_value_is_defined(tmp_path, lib, style):
    def files(version):
        ref = f"v{version}"
        texts = {
            "repo.bzl": TF_RULE,
            "revision.bzl": f'''\
"""lib 1.0 was the first."""
VERSION  =  '{version}'  # Released as {ref}, é.
OTHER = "1.0"  # Not 1.1.
SHA256 = "{lib.sha256(ref)}"
''',
            "WORKSPACE": f"""\
load(":repo.bzl", "mirrored", "my_archive")
load(":revision.bzl", "OTHER", "SHA256", "VERSION")
# Since 1.0.
my_archive("com_lib", SHA256, mirrored("{lib.remote}/archive/v%s.tar.gz" % VERSION),
    strip_prefix = "lib-" + VERSION)
my_archive("other", "", ["{lib.remote}-other-" + OTHER + ".zip"])
""",
            "MODULE.bazel": f"""\
bazel_dep(name = "rival", version = "1.0")
bazel_dep(name = "lib", version = "{version}", repo_name = "com_lib")
archive_override(
    module_name = "lib",
    integrity = "{integrity(lib.archive(ref, "zip"), "sha384")}",
    strip_prefix = "lib-{version}",
    urls = ["{lib.url(f"refs/tags/{ref}", "zip")}"],
)
""",
        }
        return {path: style(text).encode() for path, text in texts.items()}

    assert_bumps(tmp_path, files("1.0"), files("1.1"), "com_lib")


def test_a_table_of_versions_and_a_shared_variable(tmp_path, forge):
    for version in ("1.0", "2.0"):
        for system in ("linux", "mac"):
            forge.files[f"/{version}/tool-{system}"] = f"{version} {system}".encode()

    def files(version):
        linux, mac = (integrity(f"{version} {system}".encode()) for system in ("linux", "mac"))
        return {
            "WORKSPACE": f"""{LOAD_HTTP}
V = "{version}"
HASHES = {{"{version}": {{"linux": "{linux}", "mac": "{mac}"}}}}
[http_file(name = s, url = "{forge.url}/%s/tool-%s" % (V, s), integrity = HASHES[V][s])
    for s in ("linux", "mac")]
http_file(name = "else", url = "{forge.url}/else-1.0")
"""
        }

    done = assert_bumps(tmp_path, files("1.0"), files("2.0"), "linux", "--to", "2.0")
    assert "mac at WORKSPACE:5 shares the version" in done.stdout


def test_one_file_in_two_places_gets_both_hashes_or_neither(tmp_path, lib):
    def files(ref):
        call = f'http_file(name = "{{}}", sha256 = "{lib.sha256(ref)}", url = "{lib.url(ref)}")\n'
        return {
            "WORKSPACE": f'{LOAD_HTTP}load(":b.bzl", "b")\n{call.format("a")}b()\n',
            "b.bzl": f"{LOAD_HTTP}def b():\n    {call.format('b')}",
        }

    assert_refuses(tmp_path, files("v1.0"), 2, "HTTP 404", "a", "--to", "9.9")
    assert_bumps(tmp_path, files("v1.0"), files("v1.1"), "a")


def test_commits_tags_and_branches(tmp_path, lib):
    old, tagged = (lib.repo.git("rev-parse", f"{tag}^{{commit}}") for tag in ("v1.0", "v1.1"))
    head = lib.repo.commit({"more": "x"})

    def files(ref):
        return {"WORKSPACE": LOAD_HTTP + lib.http_archive(ref)}

    assert_bumps(tmp_path, files(old), files(head))
    assert_bumps(tmp_path, files(old), files(tagged), "lib", "--to", "1.1")
    assert_bumps(tmp_path, files("v1.0"), files(head), "lib", "--to", "main")
    assert_bumps(tmp_path, files("v1.1"), files("v1.0"), "lib", "--to", "v1.0")
    lib.release("1.2")
    assert_bumps(tmp_path, files("v1.1"), files("1.2"))


def test_a_commit_that_stands_for_a_release_follows_its_module(tmp_path, lib, registry):
    lib.repo.commit({"unreleased": "x"})
    for version in ("1.0", "1.1", "1.1.bcr.1"):
        registry.add("lib", version)

    def files(release, version):
        commit = lib.repo.git("rev-parse", f"v{release}^{{commit}}")
        call = lib.http_archive(commit).replace(f'{commit}",', f'{commit}",  # LTS {release}')
        return {
            ".bazelrc": registry.bazelrc,
            "MODULE.bazel": f'bazel_dep(name = "lib", version = "{version}")\n',
            "WORKSPACE": LOAD_HTTP + call,
        }

    assert_bumps(tmp_path, files("1.0", "1.0"), files("1.1", "1.1.bcr.1"))
    assert_bumps(tmp_path, files("1.1", "1.1"), files("1.1", "1.1.bcr.1"))
    assert_bumps(
        tmp_path, files("1.0", "1.0"), files("1.0", "1.1"), "lib", "--to=1.1", "--system=module"
    )


def test_git_pins_and_bazelversion(tmp_path, lib):
    remote = f'remote = "{lib.remote}"'

    def files(tag, bazel):
        commit = lib.repo.git("rev-parse", f"{tag}^{{commit}}")
        return {
            ".bazelversion": f"# Not 7.0.0\n{bazel}\r\n".encode(),
            "WORKSPACE": f'{LOAD_GIT}git_repository(name = "a", {remote}, tag = "{tag}")\n',
            "MODULE.bazel": 'bazel_dep(name = "b")\n'
            f'git_override(module_name = "b", {remote}, commit = "{commit}")\n',
        }

    assert_bumps(tmp_path, files("v1.0", "7.0.0"), files("v1.1", "7.0.0"), "a", "b")
    assert_bumps(
        tmp_path,
        files("v1.0", "7.0.0"),
        files("v1.0", "8.1.0"),
        "bazel",
        "--to",
        "8.1.0",
        "--offline",
    )


def test_patches_are_dropped_rebased_or_left(tmp_path, lib):
    def files(ref, names):
        return {
            "WORKSPACE": LOAD_HTTP + lib.http_archive(ref, names),
            "BUILD": f"exports_files({sorted(names)})\n",
            **{name: PATCHES[name] for name in names},
        }

    after = files("v1.1", [name for name in PATCHES if name != "merged.patch"])
    after["half.patch"] = diff(BASE, numbered(60, line35="d"))
    after["drifts.patch"] = PATCHES["drifts.patch"].replace(" line 42", " drift")
    done = assert_bumps(tmp_path, files("v1.0", PATCHES), after)
    assert "dropped merged.patch" in done.stdout and "rebased half.patch" in done.stdout


def test_a_patch_leaves_only_the_series_that_no_longer_needs_it(tmp_path, forge, lib):
    fork = forge.project("fork")
    fork.release("v1.0", {"data.txt": BASE})

    def files(ref, item):
        own = lib.http_archive(ref, more='    patch_file = SERIES + ["//:stays.patch"],\n')
        other = fork.http_archive("v1.0", more='    patch_file = ["//:merged.patch"],\n')
        return {
            "repo.bzl": TF_RULE,
            "series.bzl": f"SERIES = [\n{item}    # Add patches here.\n]\n",
            "WORKSPACE": 'load(":repo.bzl", http_archive = "my_archive")\n'
            f'load(":series.bzl", "SERIES")\n{own}{other}',
            **{name: PATCHES[name] for name in ("stays.patch", "merged.patch")},
        }

    item = '    "//:merged.patch",  # Sent upstream.\n'
    done = assert_bumps(tmp_path, files("v1.0", item), files("v1.1", ""), "lib")
    assert "merged.patch stays" in done.stdout


@pytest.mark.parametrize(
    ("constant", "written"),
    [
        ("", '["//:merged.patch"]'),
        ('P = "//:merged.patch"\n', "[P]"),
        ("", '[Label("//:merged.patch")]'),
    ],
)
def test_the_last_patch_takes_a_one_line_attribute_with_it(tmp_path, lib, constant, written):
    strip = '    patch_args = ["-p1"],\n'
    before = (
        LOAD_HTTP + constant + lib.http_archive("v1.0", more=f"{strip}    patches = {written},\n")
    )
    files = {"WORKSPACE": before, "merged.patch": PATCHES["merged.patch"]}
    assert_bumps(tmp_path, files, {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.1", more=strip)})


def test_a_conflict_changes_nothing_until_the_patch_is_dropped(tmp_path, lib):
    patches = {
        "merged.patch": PATCHES["merged.patch"],
        "ours.patch": diff(BASE, numbered(60, line55="ours")),
    }
    files = {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0", patches), **patches}
    assert_refuses(tmp_path, files, 3, "    +ours\n")
    after = {"WORKSPACE": files["WORKSPACE"].split("    patches")[0] + "    patches = [],\n"}
    after["WORKSPACE"] += "    sha256" + lib.http_archive("v1.1").split("    sha256")[1]
    assert_bumps(tmp_path, files, after, "lib", "--drop-patch", "//:ours.patch")


def test_an_override_with_patches_moves_only_when_named(tmp_path, lib, registry):
    for version in ("1.0", "1.1"):
        registry.add("lib", version, lib)

    def files(version, names):
        return {
            ".bazelrc": registry.bazelrc,
            "MODULE.bazel": f'bazel_dep(name = "lib", version = "{version}")\n'
            f'single_version_override(module_name = "lib", version = "{version}",\n'
            f"    patch_strip = 1, patches = {[f'//:{name}' for name in names]})\n",
            **{name: PATCHES[name] for name in names},
        }

    before = files("1.0", ["merged.patch", "stays.patch"])
    assert_refuses(tmp_path, before, 0, "single_version_override holds it")
    assert_bumps(tmp_path, before, files("1.1", ["stays.patch"]), "lib")


def test_bazel_dep_catches_up_with_its_override(tmp_path, registry):
    registry.add("lib", "2.0")
    text = 'bazel_dep(name = "lib", version = "%s")\n'
    text += 'single_version_override(module_name = "lib", version = "2.0")\n'
    before, after = ({".bazelrc": registry.bazelrc, "MODULE.bazel": text % v} for v in ("1", "2.0"))
    assert_bumps(tmp_path, before, after, "lib", "--to", "2.0")


def test_a_hash_or_a_distdir_stands_in_for_the_network(tmp_path, forge, lib):
    before, after = ({"WORKSPACE": LOAD_HTTP + lib.http_archive(ref)} for ref in ("v1.0", "v1.1"))
    asked = ("lib", "--to", "1.1", "--offline")
    assert_refuses(tmp_path, before, 2, "--offline", *asked)
    assert_bumps(tmp_path, before, after, *asked, "--sha256", lib.sha256("v1.1"))
    distdir = write_tree(tmp_path / "dist", {"v1.1.tar.gz": lib.archive("v1.1")})
    assert_refuses(
        tmp_path, before, 2, "sha256 is", *asked, "--distdir", distdir, "--sha256", "0" * 64
    )
    assert_bumps(tmp_path, before, after, *asked, "--distdir", distdir)
    assert not forge.requests


def test_refusals(tmp_path, forge, lib):
    files = {"WORKSPACE": LOAD_HTTP + lib.http_archive("v1.0")}
    assert_refuses(tmp_path, files, 2, "did you mean lib?", "lbi")
    assert_refuses(tmp_path, files, 2, "cannot be a version", "lib", "--to", '2.0", x = "')
    assert_refuses(tmp_path, files, 2, "no tag or branch", "lib", "--to", "nowhere")
    computed = {"WORKSPACE": files["WORKSPACE"].replace("v1.0.tar", 'v1." + str(0) + ".tar')}
    assert_refuses(tmp_path, computed, 2, "edit it by hand")
    forge.files["/acme/lib/archive/v1.1.tar.gz"] = b"<html>Sign in</html>"
    assert_refuses(tmp_path, files, 2, "cannot be read as a tar or zip")
    forge.files["/acme/lib/archive/v1.1.tar.gz"] = lib.archive("v1.0")
    assert_refuses(tmp_path, files, 2, "is not in the archive")


def test_a_commit_is_not_written_where_bazel_wants_a_tag(tmp_path, lib):
    call = f'git_repository(name = "lib", remote = "{lib.remote}", tag = "v1.0")\n'
    assert_refuses(tmp_path, {"WORKSPACE": LOAD_GIT + call}, 2, "`commit =`", "lib", "--to", "main")


def test_the_release_in_a_comment_follows_a_commit_that_is_given(tmp_path, lib):
    def files(tag):
        commit = lib.repo.git("rev-parse", f"{tag}^0")
        call = f'git_repository(name = "lib", remote = "{lib.remote}", commit = "{commit}")'
        return {"WORKSPACE": f"{LOAD_GIT}{call}  # {tag}\n"}

    assert_bumps(tmp_path, files("v1.0"), files("v1.1"), "lib", "--to", lib.repo.head)


def test_a_table_that_has_the_new_hash_already_is_believed(tmp_path, lib):
    def files(version, new_hash):
        hashes = {"1.0": lib.sha256("v1.0"), "1.1": new_hash}
        return {
            "WORKSPACE": f"{LOAD_HTTP}HASHES = {hashes}\n"
            f'V = "{version}"\nhttp_archive(name = "lib", sha256 = HASHES[V], '
            f'strip_prefix = "lib-" + V, url = "{lib.remote}/archive/v%s.tar.gz" % V)\n'
        }

    assert_bumps(tmp_path, files("1.0", lib.sha256("v1.1")), files("1.1", lib.sha256("v1.1")))
    assert_refuses(tmp_path, files("1.0", "0" * 64), 2, "has a hash for lib v1.1 already")


def test_a_module_that_shares_the_version_must_have_it(tmp_path, registry):
    for name, version in (("a", "1.0"), ("a", "1.1"), ("b", "1.0")):
        registry.add(name, version)
    module = 'V = "1.0"\n' + "".join(f'bazel_dep(name = "{n}", version = V)\n' for n in "ab")
    files = {".bazelrc": registry.bazelrc, "MODULE.bazel": module}
    assert_refuses(tmp_path, files, 2, "no registry has its 1.1", "a", "--to", "1.1")


def test_another_versions_file_in_a_distdir_is_not_taken_for_the_new_one(tmp_path, forge):
    def files(version):
        forge.files[path := f"/acme/tool/releases/download/v{version}/tool"] = version.encode()
        source = f'integrity = "{integrity(version.encode())}", url = "{forge.url}{path}"'
        return {"WORKSPACE": f'{LOAD_HTTP}http_file(name = "tool", {source})\n'}

    arguments = ("tool", "--to", "1.1", "--distdir", tmp_path / "dist")
    for held in ("0.9", "1.0"):
        write_tree(tmp_path / "dist", {"tool": held})
        assert_bumps(tmp_path, files("1.0"), files("1.1"), *arguments)
    assert_refuses(tmp_path, files("1.0"), 2, "the old version's file", *arguments, "--offline")
    write_tree(tmp_path / "dist", {"tool": "1.1"})
    assert_bumps(tmp_path, files("1.0"), files("1.1"), *arguments, "--offline")
