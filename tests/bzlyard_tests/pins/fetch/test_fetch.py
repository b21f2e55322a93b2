"""`bzlyard fetch` and `bzlyard doctor`, on archives, a registry and a server of our own."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import random
import tarfile
import threading

import pytest

from bzlyard.graph.memo import Memo
from bzlyard.graph.static.copies import store_directory
from bzlyard.pins.upstream import download
from tests.bzlyard_tests.graph.loaders import load_clean, make
from tests.support.cli import run_cli
from tests.support.repos import git_repo
from tests.support.trees import write_tree

LIBRARY = {
    "BUILD": 'cc_library(name = "lib", hdrs = ["lib.h"], data = glob(["*.png"]), '
    'visibility = ["//visibility:public"])\n',
    "defs.bzl": 'TAG = "upstream"\n',
    "lib.h": "int f();\n",
    "logo.png": "many bytes",
}
PATCH = '--- a/defs.bzl\n+++ b/defs.bzl\n@@ -1 +1 @@\n-TAG = "{}"\n+TAG = "{}"\n'
USER = 'load("@lib//:defs.bzl", "TAG")\ncc_test(name = "t", tags = [TAG], deps = ["@lib"])\n'
RULE = 'h = use_repo_rule("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'


def archive(path, files, links=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            data = text if isinstance(text, bytes) else text.encode()
            info = tarfile.TarInfo(f"top/{name}")
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
        for name, target in links:
            info = tarfile.TarInfo(f"top/{name}")
            info.type, info.linkname = tarfile.SYMTYPE, target
            tar.addfile(info)
    return path


def integrity(data):
    return "sha256-" + base64.b64encode(hashlib.sha256(data).digest()).decode()


def pin(path, more="", name="lib", url=None):
    source = f'urls = ["{url or path.as_uri()}"], integrity = "{integrity(path.read_bytes())}"'
    return f'h(name = "{name}", {source}, strip_prefix = "top", {more})\n'


def workspace(tmp_path, module, **more):
    return make(tmp_path / "root", {"MODULE.bazel": RULE + module, "BUILD": USER, **more})


def fetch(root, *args, code=0):
    result = run_cli("-C", root, "fetch", *args, "--format=json")
    assert result.code == code, result.stderr
    return {row["name"]: row for row in result.json()["repositories"]}


def statuses(root, *args):
    return {name: row["status"] for name, row in fetch(root, *args).items()}


def tags(root):
    target = load_clean(root).targets["//:t"]
    return None if target.uncertain else target.tags


def test_a_copy_is_used_while_the_pin_and_its_patches_stay(tmp_path):
    source = archive(tmp_path / "lib.tar.gz", LIBRARY, [("alias.bzl", "defs.bzl")])
    module = pin(source, 'patches = ["//:p.patch"], patch_args = ["-p1"]')
    root = workspace(tmp_path, module, **{"p.patch": PATCH.format("upstream", "patched")})
    assert tags(root) is None
    assert statuses(root) == {"lib": "fetched"}
    graph = load_clean(root, closure=True)
    assert (tags(root), graph.externals.fetched) == (("patched",), ("lib",))
    assert graph.targets["@lib//:lib"].deps == ("@lib//:lib.h", "@lib//:logo.png")
    kept = {
        n: graph.disk_path(f"@lib//:{n}").read_text() for n in ("lib.h", "logo.png", "alias.bzl")
    }
    assert kept == {"lib.h": "int f();\n", "logo.png": "", "alias.bzl": 'TAG = "patched"\n'}
    write_tree(root, {"MODULE.bazel": f"# A comment.\n{RULE}{module}"})
    assert statuses(root) == {"lib": "present"}
    write_tree(root, {"p.patch": PATCH.format("upstream", "again")})
    assert tags(root) is None
    assert statuses(root, "@lib") == {"lib": "fetched"}
    assert tags(root) == ("again",)


def test_what_a_copy_uses_is_fetched_too_and_the_rest_is_not(tmp_path):
    outer = archive(
        tmp_path / "outer.tar.gz", {"defs.bzl": 'load("@inner//:defs.bzl", _T = "TAG")\nTAG = _T'}
    )
    inner = archive(tmp_path / "inner.tar.gz", LIBRARY)
    module = (
        pin(outer, 'build_file = "//:lib.BUILD"')
        + pin(inner, name="inner")
        + pin(inner, name="idle")
    )
    root = workspace(tmp_path, module, **{"lib.BUILD": 'filegroup(name = "lib")'})
    assert statuses(root) == {"inner": "fetched", "lib": "fetched"}
    assert tags(root) == ("upstream",)
    assert load_clean(root, "@lib//...").targets["@lib//:lib"].kind == "filegroup"


def test_a_pin_in_the_macro_of_a_fetched_repository(tmp_path):
    inner = archive(
        tmp_path / "inner.tar.gz", LIBRARY | {"BUILD": 'alias(name = "lib", actual = "@a")'}
    )
    declaration = pin(inner, 'patch_file = ["//:p.patch"], repo_mapping = {"@a": "@b"}')
    rule = 'h = repository_rule(lambda ctx: None, attrs = {"patch_file": attr.string_list()})'
    files = {
        "BUILD": "",
        "deps.bzl": f"{rule}\ndef deps():\n    {declaration}",
        "p.patch": PATCH.format("upstream", "theirs"),
    }
    text = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", h = "http_archive")\n'
    text += pin(archive(tmp_path / "outer.tar.gz", files), name="outer")
    text += 'load("@outer//:deps.bzl", "deps")\ndeps()'
    root = make(tmp_path / "root", {"WORKSPACE": text, "BUILD": USER})
    assert statuses(root) == {"lib": "fetched", "outer": "fetched"}
    assert tags(root) == ("theirs",)
    assert load_clean(root, closure=True).targets["@lib//:lib"].deps == ("@b//:a",)
    assert statuses(root) == {"lib": "present", "outer": "present"}
    write_tree(root, {"WORKSPACE": text.replace('"top", ', '"top/", ')})
    assert load_clean(root).externals.fetched == ()


def test_a_vendored_rule_reads_labels_in_strings_in_its_own_repository(tmp_path):
    declaration = pin(archive(tmp_path / "lib.tar.gz", LIBRARY), 'patch_file = ["//:p.patch"]')
    text = 'local_repository(name = "sub", path = "sub")\nload("@sub//:rule.bzl", "h")\n'
    files = {
        "WORKSPACE": text + declaration,
        "BUILD": USER,
        "sub/BUILD": "",
        "sub/rule.bzl": 'h = repository_rule(len, attrs = {"patch_file": attr.string_list()})',
        "sub/p.patch": PATCH.format("upstream", "first"),
    }
    root = make(tmp_path / "root", files)
    assert (statuses(root), tags(root)) == ({"lib": "fetched"}, ("first",))
    write_tree(root, {"sub/p.patch": PATCH.format("upstream", "second")})
    assert tags(root) is None


def test_a_git_pin(tmp_path):
    upstream = git_repo(tmp_path / "upstream", LIBRARY)
    source = f'remote = "{upstream.root.as_uri()}", commit = "{upstream.head}"'
    module = f'bazel_dep(name = "lib")\ngit_override(module_name = "lib", {source})'
    root = workspace(tmp_path, module)
    assert statuses(root) == {"lib": "fetched"}
    assert tags(root) == ("upstream",)


def test_size_and_commands_need_consent(tmp_path):
    large = archive(tmp_path / "l.tar.gz", LIBRARY | {"x.bin": random.Random(0).randbytes(2**21)})
    root = workspace(tmp_path, pin(large))
    assert "larger than 1 MiB" in fetch(root, "--max-mib=1")["lib"]["message"]
    assert statuses(root, "lib", "--max-mib=1") == {"lib": "fetched"}
    root = workspace(tmp_path, pin(large, 'patch_cmds = ["sed -i s/upstream/ran/ defs.bzl"]'))
    assert statuses(root) == {"lib": "skipped"}
    assert "--run-patch-cmds" in fetch(root, "lib", code=2)["lib"]["message"]
    assert statuses(root, "--run-patch-cmds") == {"lib": "fetched"}
    assert tags(root) == ("ran",)


def test_a_name_that_no_pin_has(tmp_path):
    root = workspace(tmp_path, pin(archive(tmp_path / "lib.tar.gz", LIBRARY)))
    result = run_cli("-C", root, "fetch", "lbi")
    assert result.code == 2
    assert "did you mean lib?" in result.stderr


@pytest.fixture
def cutting_server(monkeypatch):
    """Promises more than it sends."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"start")

        def log_message(self, *args):
            pass

    monkeypatch.setattr(download, "_PAUSES", (0.0,))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/lib.tar.gz"
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("tampered", "not the pinned one"),
        ("missing", "No such file"),
        ("cut", "cannot download"),
        ("patch", "does not apply"),
        ("escape", "leads out"),
    ],
)
def test_a_bad_download_leaves_no_copy(tmp_path, cache_dir, request, fault, words):
    source = archive(tmp_path / "lib.tar.gz", LIBRARY)
    more = {
        "patch": 'patches = ["//:p.patch"], patch_args = ["-p1"]',
        "escape": 'files = {"../../out": "//:p.patch"}',
    }
    url = request.getfixturevalue("cutting_server") if fault == "cut" else None
    module = pin(source, more.get(fault, ""), url=url)
    root = workspace(tmp_path, module, **{"p.patch": PATCH.format("other", "x")})
    if fault == "tampered":
        archive(source, LIBRARY | {"defs.bzl": 'TAG = "evil"'})
    elif fault == "missing":
        source.unlink()
    assert words in fetch(root, code=2)["lib"]["message"]
    assert list(store_directory().iterdir()) == []
    assert list((cache_dir / "downloads").iterdir()) == []
    assert tags(root) is None


@pytest.mark.parametrize("fault", ["short hash", "cut header", "cut checksum"])
def test_what_no_hash_vouches_for_must_be_whole(tmp_path, cache_dir, fault):
    source = archive(tmp_path / "lib.tar.gz", LIBRARY)
    digest = integrity(data := source.read_bytes())
    module = pin(source).replace(digest, digest[:-5] if fault == "short hash" else "")
    if fault != "short hash":
        header = gzip.compress(gzip.decompress(data)[:1124])
        source.write_bytes(header if fault == "cut header" else data[:-6])
    assert fetch(workspace(tmp_path, module), "lib", code=2)["lib"]["status"] != "fetched"
    assert list(cache_dir.glob("downloads/*")) == []


def publish(registry, name, version, deps="", files=LIBRARY, **source):
    path = archive(registry / f"archives/{name}-{version}.tar.gz", files)
    source |= {
        "url": path.as_uri(),
        "integrity": integrity(path.read_bytes()),
        "strip_prefix": "top",
    }
    module = f'module(name = "{name}", version = "{version}")\n{deps}'
    texts = {"MODULE.bazel": module, "source.json": json.dumps(source)}
    return write_tree(registry / f"modules/{name}/{version}", texts)


@pytest.fixture
def registry(tmp_path):
    """`other` raises `library` to 1.10, which has an overlay and a patch."""
    registry = tmp_path / "registry"
    patch, extra = PATCH.format("upstream", "registry"), 'filegroup(name = "extra")'
    for version in ("1.9", "2.0"):
        publish(registry, "library", version)
    folder = publish(
        registry,
        "library",
        "1.10",
        patches={"p.patch": integrity(patch.encode())},
        patch_strip=1,
        overlay={"more/BUILD": integrity(extra.encode())},
    )
    write_tree(folder, {"patches/p.patch": patch, "overlay/more/BUILD": extra})
    deps = """V = "1.10"
bazel_dep(name = "library", version = V, repo_name = "theirs")
bazel_dep(name = "unpublished", version = "1", dev_dependency = True)"""
    files = {"BUILD": 'alias(name = "other", actual = "@theirs//:lib")'}
    publish(registry, "other", "1", deps, files)
    return registry


MODULES = """bazel_dep(name = "library", version = "1.9", repo_name = "lib")
bazel_dep(name = "other", version = "1")
"""


def test_modules_come_at_the_versions_that_resolution_picks(tmp_path, registry):
    root = workspace(tmp_path, MODULES, **{"b/BUILD": 'alias(name = "b", actual = "@other")'})
    rows = fetch(root, f"--registry={registry.as_uri()}")
    assert {name: row["version"] for name, row in rows.items()} == {"lib": "1.10", "other": "1"}
    graph = load_clean(root, "//...", "@lib//more:all", closure=True)
    assert tags(root) == ("registry",)
    assert "@lib//more:extra" in graph.targets
    assert graph.targets["@other//:other"].deps == ("@lib//:lib",)
    assert statuses(root, "--offline", "library") == {"lib": "present"}
    override = 'single_version_override(module_name = "library", version = "2.0")'
    write_tree(root, {"MODULE.bazel": MODULES + override})
    assert tags(root) is None
    rows = fetch(root, f"--registry={registry.as_uri()}")
    assert [(r["version"], r["status"]) for r in rows.values()] == [
        ("2.0", "fetched"),
        ("1", "present"),
    ]


def test_a_registry_file_must_match_the_lock(tmp_path, registry):
    hashes = {"https://registry.invalid/modules/library/1.10/source.json": "0" * 64}
    lock = json.dumps({"registryFileHashes": hashes})
    root = workspace(tmp_path, MODULES, **{"MODULE.bazel.lock": lock})
    rows = fetch(root, f"--registry={registry.as_uri()}", code=2)
    assert "MODULE.bazel.lock" in rows["lib"]["message"]


def test_a_registry_cannot_name_just_any_folder(tmp_path, registry):
    private = write_tree(tmp_path / "private", {"BUILD": ""})
    source = json.dumps({"type": "local_path", "path": str(private)})
    write_tree(registry, {"modules/library/1.10/source.json": source})
    rows = fetch(workspace(tmp_path, MODULES), f"--registry={registry.as_uri()}", code=2)
    assert "no MODULE.bazel" in rows["lib"]["message"]


def test_a_bump_of_one_module_leaves_the_users_of_another_alone(tmp_path, registry):
    publish(registry, "third", "1")
    publish(registry, "third", "2")
    module = MODULES + 'bazel_dep(name = "third", version = "{}")'
    repo = git_repo(tmp_path / "root", {"MODULE.bazel": module.format(1), "BUILD": USER})
    repo.write({"MODULE.bazel": module.format(2)})
    fetch(repo.root, f"--registry={registry.as_uri()}")
    memo = Memo()
    head = load_clean(repo.root, memo=memo)
    base = load_clean(repo.root, memo=memo, overlay={"MODULE.bazel": module.format(1).encode()})
    assert base.targets["//:t"] == head.targets["//:t"]
    # Nor do copies that only the base has count.
    repo.write({"MODULE.bazel": module.format(1)})
    overlay = {"MODULE.bazel": module.format(2).encode()}
    head = load_clean(repo.root, memo=(memo := Memo()))
    assert load_clean(repo.root, memo=memo, overlay=overlay).targets["//:t"] == head.targets["//:t"]


def test_doctor_says_what_would_help_and_then_that_it_did(tmp_path, monkeypatch):
    bazel = write_tree(tmp_path, {"bazel": "#!/bin/sh\necho bazel 8.1.0\n"}) / "bazel"
    bazel.chmod(0o755)
    monkeypatch.setenv("BZLYARD_BAZEL", str(bazel))
    files = {
        ".bazelversion": "8.7.0",
        "bad/BUILD": "x(",
        "c/BUILD": 'load("@made//:c.bzl", "LEVEL")\nfilegroup(name = "c", tags = [LEVEL])',
    }
    root = workspace(tmp_path, pin(archive(tmp_path / "lib.tar.gz", LIBRARY)), **files)
    result = run_cli("-C", root, "doctor")
    assert result.code == 0
    for words in (
        "8.1.0 at",
        "asks for 8.7.0",
        "2 packages, 2 targets, 1 test",
        "bad/BUILD:1",
        "bzlyard fetch\n      makes up to 1 target certain and lets up to 1 edge be followed: @lib",
        '"@made//:c.bzl": {LEVEL: ...}',
    ):
        assert words in result.stdout
    fetch(root)
    config = 'version: 1\ngraph: {profiles: {cuda: {symbols: {"@made//:c.bzl": {LEVEL: a}}}}}'
    write_tree(root, {"bzlyard.yaml": config})
    found = run_cli("-C", root, "doctor", "--format=json").json()
    assert (found["uncertain_targets"], found["fetched"], found["advice"]) == (0, ["lib"], [])
