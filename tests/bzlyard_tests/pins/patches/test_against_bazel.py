"""Real Bazel and bzlyard apply the same patches to the same files, and must agree."""

import random
from pathlib import Path

from bzlyard.pins.patches.apply import TextFile, apply_patch
from bzlyard.pins.patches.parse import PatchError, parse_patch
from tests.support.upstreams import diff, numbered

RULE = """\
def _impl(ctx):
    for name, text in ctx.attr.files.items():
        ctx.file(name, text, executable = False)
    ctx.patch(ctx.attr.patch, ctx.attr.strip)
    ctx.file("BUILD", "filegroup(name = 'done')")

patched = repository_rule(_impl, attrs = {
    "files": attr.string_dict(),
    "patch": attr.label(),
    "strip": attr.int(),
})
"""
BASE = numbered()
FILES = {"data.txt": BASE, "sub/other.txt": BASE, "bare.txt": "a\nb", "dos.txt": "a\r\nb\r\n"}
FIX = diff(BASE, numbered(line10="fixed"))
OTHER = diff(BASE, numbered(line3="x"), "sub/other.txt")
TWO_HUNKS = diff(BASE, numbered(line5="a", line25="b"))
GIT = "diff --git a/data.txt b/data.txt\n"
BARE = "--- a/bare.txt\n+++ b/bare.txt\n@@ -1,2 +1,2 @@\n"
NO_NEWLINE = "\\ No newline at end of file\n"
PATCHES = {
    "plain": FIX,
    "empty": "",
    "prose": "Generated; do not remove.\n",
    "crlf": FIX.replace("\n", "\r\n"),
    "bom": "\ufeff" + FIX.partition("\n")[2],
    "dos_file": diff("a\nb\n", "a\nc\n", "dos.txt"),
    "offset": FIX.replace("-7,7 +7,7", "-900,7 +900,7"),
    "fuzz": FIX.replace(" line 7", " drift"),
    "whitespace": FIX.replace(" line 7", " line  7"),
    "reversed": diff(numbered(line10="fixed"), BASE),
    "short_hunk": FIX.removesuffix(" line 13\n"),
    "short_hunk_before_hunk": TWO_HUNKS.replace("-2,7 +2,7", "-2,7 +2,8"),
    "shorter_hunk_before_hunk": TWO_HUNKS.replace(" line 7\n line 8\n", ""),
    "short_hunk_before_file": FIX.replace("+7,7", "+7,8") + OTHER,
    "long_hunk": FIX + " line 14\n",
    "two_files": FIX + OTHER,
    "two_files_unparted": FIX + OTHER.partition("\n")[2],
    "gap_between_hunks": TWO_HUNKS.replace("@@ -22", "\n@@ -22"),
    "mail": f"From: a\nSubject: b\n\n---\n data.txt | 2 +-\n\n{FIX}-- \n2.39\n",
    "dashes_in_prose": "--- so/much for that\n\n" + FIX,
    "timestamps": FIX.replace("data.txt\n", "data.txt\t2024-01-01 00:00:00\n"),
    "orig_name": FIX.replace("a/data.txt", "a/data.txt.orig"),
    "absent_file": diff(BASE, numbered(line3="x"), "absent.txt"),
    "create": diff(None, "new\n", "deep/new.txt"),
    "create_existing": diff(None, "new\n"),
    "create_empty": "diff --git a/e b/e\nnew file mode 100644\nindex 0000000..e69de29\n",
    "delete": diff(BASE, None),
    "delete_part": diff(numbered(5), None),
    "no_context": diff(BASE, BASE.replace("line 4\n", "line 4\nx\n"), context=0),
    "no_context_past_end": "--- a/bare.txt\n+++ b/bare.txt\n@@ -9,0 +10 @@\n+x\n",
    "marker_last": f"{BARE}-a\n+c\n b\n{NO_NEWLINE}",
    "marker_inside": f"{BARE} a\n-b\n{NO_NEWLINE}+c\n",
    "mode": GIT + "old mode 100644\nnew mode 100755\n",
    "rename": "diff --git a/data.txt b/to.txt\nrename from data.txt\nrename to to.txt\n",
    "rename_onto": "diff --git a/data.txt b/dos.txt\nrename from data.txt\nrename to dos.txt\n",
    "binary": GIT + "index 1..2 100644\nBinary files a/data.txt and b/data.txt differ\n",
    "escape": diff(None, "x\n", "../x.txt"),
}


def cases():
    yield from ((name, FILES, patch, 1) for name, patch in PATCHES.items())
    yield from ((f"strip_{level}", FILES, FIX, level) for level in (0, 2))
    rng = random.Random(3)
    for number in range(60):
        old = rng.choices("xxyz", k=rng.randint(3, 24))
        sides = []
        for _ in "ab":
            sides.append(side := list(old))
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(side) + 1)
                side[at : at + rng.randint(0, 1)] = rng.choices("xyn", k=rng.randint(0, 2))
        before, after, target = ("".join(f"{c}\n" for c in lines) for lines in (old, *sides))
        patch = diff(before, after, context=rng.randint(0, 2))
        yield f"random_{number}", {"data.txt": target}, patch, 1


def as_file(data, executable=False):
    return TextFile(tuple(data.splitlines()), executable)


def ours(files, patch, strip):
    start = {name: as_file(text.encode()) for name, text in files.items()}
    try:
        return apply_patch(parse_patch("", patch.encode(), strip), start)
    except PatchError:
        return None


def bazels(folder):
    if not (folder / "BUILD").exists():
        return None
    own = ("BUILD", "WORKSPACE", "REPO.bazel")
    return {
        path.relative_to(folder).as_posix(): as_file(
            path.read_bytes(), bool(path.stat().st_mode & 64)
        )
        for path in folder.rglob("*")
        if path.is_file() and path.name not in own
    }


def test_every_patch_has_the_same_result(bazel_workspace):
    calls = [
        f'patched(name = "{name}", files = {files!r}, patch = "//:{name}.patch", strip = {strip})\n'
        for name, files, _, strip in cases()
    ]
    files = {f"{name}.patch": patch.encode() for name, _, patch, _ in cases()}
    files |= {
        "WORKSPACE": 'load(":r.bzl", "patched")\n' + "".join(calls),
        "r.bzl": RULE,
        "BUILD": "",
    }
    workspace = bazel_workspace(files, bzlmod=False)
    targets = " ".join(f"@{name}//:done" for name, *_ in cases())
    workspace.run("query", "--keep_going", f"set({targets})", check=False)
    external = Path(workspace.run("info", "output_base").stdout.strip(), "external")
    expected = {name: bazels(external / name) for name, *_ in cases()}
    assert {name: ours(*rest) for name, *rest in cases()} == expected
    assert expected["plain"] and expected["fuzz"] is None
