"""`pins list` and `pins check`, and the reading of addresses and versions behind them."""

import pytest

from bzlyard.pins import module_versions
from bzlyard.pins.addresses import by_trust, read_address
from bzlyard.pins.spelling import respell, spellings
from bzlyard.pins.versions import newer_tags
from tests.support.cli import run_cli
from tests.support.trees import write_tree
from tests.support.upstreams import LOAD_GIT, LOAD_HTTP, TF_RULE, integrity

A, B, SHA = "a1" * 20, "b2" * 20, "c3" * 32
HOST = "https://forge.invalid/acme"

FORMS = {
    ".bazelversion": "# Read by Bazelisk.\n7.7.1\n",
    "repo.bzl": TF_RULE,
    "revision.bzl": f'COMMIT = "{A}"\nSHA = "{SHA}"\n',
    "series.bzl": 'SERIES = ["//p:one.patch", "//p:sub/two.patch"]\n',
    "deps.bzl": f"""\
load(":repo.bzl", "mirrored", "my_archive")
load(":revision.bzl", "COMMIT", "SHA")
load(":series.bzl", "SERIES")

def from_forge(name, version):
    url = "{HOST}/%s/archive/refs/tags/v%s.zip" % (name, version)
    my_archive(name, SHA, mirrored(url), strip_prefix = name + "-" + version)

def deps(name):
    my_archive(
        name = name,
        sha256 = SHA,
        strip_prefix = "big-{{c}}".format(c = COMMIT),
        urls = mirrored("{HOST}/big/archive/{{}}.tar.gz".format(COMMIT)),
        patch_file = SERIES + ["@top//p:three.patch"],
    )
    from_forge("small", "1.2")

def _extension(_):
    deps("big")

extension = module_extension(_extension)
""",
    "WORKSPACE": f"""\
workspace(name = "top")
{LOAD_GIT}load(":deps.bzl", "deps")
load("@xla//third_party:repo.bzl", "tf_http_archive", "tf_mirror_urls")
deps("big")
git_repository(name = "tagged", remote = "{HOST}/t.git", tag = "v3")
tf_http_archive(name = "down", sha256 = "{SHA}", urls = tf_mirror_urls("{HOST}/d/archive/{B}.zip"))
""",
    "MODULE.bazel": f"""\
bazel_dep(name = "plain", version = "1.0.bcr.1", repo_name = "com_plain")
bazel_dep(name = "forced", version = "1.0")
single_version_override(module_name = "forced", version = "1.5", patches = ["//p:one.patch"])
bazel_dep(name = "cloned")
git_override(module_name = "cloned", remote = "{HOST}/c", commit = "{B}")
use_repo(use_extension("//:deps.bzl", "extension"), "big", "small")
include("//:more.MODULE.bazel")
""",
    "more.MODULE.bazel": f"""\
bazel_dep(name = "packed")
archive_override(module_name = "packed", urls = ["{HOST}/packed-2.0.tar.gz"],
    integrity = "{integrity(b"")}")
""",
    "requirements_lock.txt": f"markdown==3.8 \\\n    --hash=sha256:{SHA}\n",
    "p/one.patch": "",
    "p/sub/two.patch": "",
    "p/three.patch": "",
}


@pytest.mark.parametrize("style", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_lists_every_form(tmp_path, style):
    write_tree(tmp_path, {path: style(text).encode() for path, text in FORMS.items()})
    done = run_cli("-C", tmp_path, "pins", "list", "--format", "json")
    assert done.code == 0
    found = [(p["name"], p["version"], p["location"], p["patches"]) for p in done.json()["pins"]]
    assert sorted(found) == [
        ("bazel", "7.7.1", ".bazelversion:2", []),
        ("big", A, "deps.bzl:10", ["p/one.patch", "p/sub/two.patch", "p/three.patch"]),
        ("cloned", B, "MODULE.bazel:5", []),
        ("down", B, "WORKSPACE:7", []),
        ("forced", "1.5", "MODULE.bazel:3", ["p/one.patch"]),
        ("markdown", "3.8", "requirements_lock.txt:1", []),
        ("packed", "2.0", "more.MODULE.bazel:2", []),
        ("plain", "1.0.bcr.1", "MODULE.bazel:1", []),
        ("small", "v1.2", "deps.bzl:17", []),
        ("tagged", "v3", "WORKSPACE:6", []),
    ]
    assert run_cli("-C", tmp_path, "pins", "check").code == 0


def test_names_choose_pins(tmp_path):
    write_tree(tmp_path, FORMS)
    assert run_cli("-C", tmp_path, "pins", "list", "@com_plain").stdout.split()[0] == "plain"
    done = run_cli("-C", tmp_path, "pins", "list", "smal")
    assert (done.code, "did you mean small?" in done.stderr) == (2, True)


def test_a_broken_statement_is_an_error_beside_the_other_pins(tmp_path):
    write_tree(tmp_path, {"MODULE.bazel": 'oops()\nbazel_dep(name = "a", version = "1")\n'})
    done = run_cli("-C", tmp_path, "pins", "list")
    assert (done.code, done.stdout.split()[0], "MODULE.bazel:1" in done.stderr) == (2, "a", True)


def test_credentials_are_not_listed(tmp_path):
    call = 'http_file(name = "f", url = "https://me:hunter22@forge.invalid/f-1.0.zip")'
    write_tree(tmp_path, {"WORKSPACE": LOAD_HTTP + call})
    assert "hunter22" not in run_cli("-C", tmp_path, "pins", "list", "--format", "json").stdout


def test_check_finds_each_fault(tmp_path):
    def archive(name, ref, more=f'sha256 = "{SHA}"'):
        return (
            f'http_archive(name = "{name}", urls = ["{HOST}/{name}/archive/{ref}.zip"], {more})\n'
        )

    hashed = f'sha256 = "{SHA}", '
    workspace = [
        LOAD_HTTP + LOAD_GIT,
        archive("bare", "v1", ""),
        archive("short", "v1", 'sha256 = "abc"'),
        archive("moving", "refs/heads/next"),
        'git_repository(name = "follows", remote = "x", branch = "dev")\n',
        archive("stale", "v1.2.1", hashed + 'strip_prefix = "stale-1.2"'),
        archive("typo", f"{A}9", hashed + f'strip_prefix = "typo-{A}"'),
        archive("re2", "2024-07-02", hashed + 'strip_prefix = "re2-2024-07-02/src"'),
        archive("abbreviated", A[:8], hashed + f'strip_prefix = "abbreviated-{A}"'),
        archive("twice", "v1") + archive("twice", "v2"),
        archive("com_apart", "v1.0") + archive("agreed", "v1.0"),
        archive("lost", "v1", hashed + 'patches = ["//:gone.patch"]'),
        f'http_file(name = "split", {hashed} urls = ["{HOST}/a-1.0.zip", "{HOST}/b/a-1.1.zip"])\n',
    ]
    module = (
        'bazel_dep(name = "apart", version = "1.1", repo_name = "com_apart")\n'
        'bazel_dep(name = "agreed", version = "1.0.bcr.2")\n'
    )
    write_tree(tmp_path, {"WORKSPACE": "".join(workspace), "MODULE.bazel": module})
    write_tree(tmp_path, {"requirements.txt": f"a==1 --hash=sha256:{SHA}\nb==2\n"})
    done = run_cli("-C", tmp_path, "pins", "check", "--format", "json")
    assert done.code == 3
    assert [(f["label"], f["code"]) for f in done.json()["findings"]] == [
        ("@com_apart", "version-mismatch"),
        ("@bare", "missing-hash"),
        ("@short", "missing-hash"),
        ("@moving", "moving-branch"),
        ("@follows", "moving-branch"),
        ("@stale", "prefix-mismatch"),
        ("@typo", "prefix-mismatch"),
        ("@twice", "shadowed-pin"),
        ("@lost", "missing-patch"),
        ("@split", "mirror-mismatch"),
        ("b", "missing-hash"),
    ]


@pytest.mark.parametrize(
    ("tail", "version", "remote"),
    [
        ("/r/archive/refs/tags/v1.2.tar.gz", "v1.2", "/r"),
        (f"/r/-/archive/{A}/r-{A}.tar.gz", A, "/r"),
        (f"/r/archive/{A}/r-{A}.tar.gz", A, "/r"),
        ("/r/releases/download/llvmorg-10.0.1/omp-10.0.1.src.tar.xz", "llvmorg-10.0.1", "/r"),
        (f"/r/+archive/{A}.tar.gz", A, "/r"),
        ("/v2.7/hwloc-2.7.1.tar.gz?x=1.0", "2.7.1", None),
        ("/2026/sqlite-amalgamation-3530200.zip", "3530200", None),
        ("/boost_1_84_0.tar.bz2", "1_84_0", None),
        ("/v3.1/tool-linux-x86_64", "v3.1", None),
        ("/tool-2.0-rc1.zip", "2.0-rc1", None),
        ("/tz-2024b.zip", "2024b", None),
        ("/data.zip", "", None),
    ],
)
def test_addresses(tail, version, remote):
    assert read_address(HOST + tail)[:2] == (version, HOST + remote if remote else "")


def test_the_origin_comes_before_its_mirror():
    origin = f"{HOST}/r/archive/v1.zip"
    assert by_trust([f"https://cache.invalid/{origin[8:]}", origin])[0] == origin


@pytest.mark.parametrize(
    ("current", "known", "offered"),
    [
        ("1.2", "1.2.bcr.1 1.10 1.9 1.2.bcr.10 1.1", "1.10 1.9 1.2.bcr.10 1.2.bcr.1"),
        ("1.2.bcr.1", "1.2 1.2.1 1.3", "1.3"),
        ("1.0", "2.0-rc4 2.0.rc1 1.1-foo", ""),
        ("2.0.0-rc2", "2.0.0-rc10 2.0.0-rc3 2.0.0 2.1.0-rc1 2.1.0", "2.1.0 2.0.0 2.0.0-rc3"),
        ("2025-08-12", "2025-11-05 2025-11-05.bcr.1 2024-07-02", "2025-11-05.bcr.1 2025-11-05"),
        ("0.0.0-20250210-f02a2b7", "0.0.0-20250301-aaaaaaa", "0.0.0-20250301-aaaaaaa"),
    ],
)
def test_registry_order(current, known, offered):
    assert module_versions.newer(current, known.split()) == offered.split()


def test_tags_stay_in_their_series():
    tags = "v1.3 1.4 python-v9.0 v2.0-alpha 20240101 v1.5-android nightly".split()
    assert newer_tags("v1.2", tags) == ["1.4", "v1.3"]


@pytest.mark.parametrize(
    ("old", "new", "text", "expected"),
    [
        (
            "1.1",
            "1.2",
            "http://10.1.1.1:11/a-1.1/1.1.1/11.1/a_1_1",
            "http://10.1.1.1:11/a-1.2/1.1.1/11.1/a_1_2",
        ),
        ("v2", "v3", "https://h/re-2/archive/v2.zip re2-2", "https://h/re-2/archive/v3.zip re2-3"),
        ("2.7.1", "2.8.0", "v2.7/hwloc-2.7.1.tar", "v2.8/hwloc-2.8.0.tar"),
        ("3.1.7-1", "3.2.5-1", "3.1.7/src_3.1.7-1.txz", "3.2.5/src_3.2.5-1.txz"),
        ("v1.0", A, "archive/refs/tags/v1.0.zip x-1.0", f"archive/{A}.zip x-{A}"),
        (A, B, f"{A} {A[:8]}", f"{B} {B[:8]}"),
    ],
)
def test_respelling(old, new, text, expected):
    assert respell(text, spellings(old, new)) == expected
