"""Seeded workspaces, and changes to them."""

import base64
import gzip
import hashlib
import io
import itertools
import os
import re
import tarfile
from string import Template

from tests.bzlyard_tests.ci.verdicts.features import (
    BREAKAGES,
    FEATURES,
    FROM_BAZEL_8,
    PUBLIC,
    SH_TEST,
    SPARE_PACKAGE,
    WORKSPACE_ONLY,
)
from tests.support.bazel import MODULE_BAZEL
from tests.support.trees import write_tree

_SHARED = ("MODULE.bazel", "WORKSPACE", ".bazelrc", ".bazelignore")
_SLOT = re.compile(r"(?<!\$)\$(a|b|c|pick)\b")
_REPO_RULE = re.compile(r'\$f = use_repo_rule\((".*"), (".*")\)\n')
_LOCAL_MODULE = re.compile(r'bazel_dep\(name = "\$f"\)\nlocal_path_override\(module_')
_OF_MODULES = re.compile(r"bazel_dep|use_extension|module_version|register_toolchains")
_CHECK = """#!/bin/sh
echo '<testsuites/>' >"$XML_OUTPUT_FILE"
cd "$TEST_SRCDIR" && ! find -L . | grep BAD && ! grep -Rs BAD --include='*.txt' .
"""


def features_of(major, bzlmod):
    features = FEATURES | (FROM_BAZEL_8 if major > 7 else {})
    if bzlmod:
        return features
    converted = {name: _for_workspace(files) for name, files in features.items()}
    return WORKSPACE_ONLY | {
        name: files for name, files in converted.items() if not _OF_MODULES.search(str(files))
    }


def _for_workspace(files):
    """Says in WORKSPACE what a feature says in MODULE.bazel, as far as that can be done."""
    files = dict(files)
    text = _REPO_RULE.sub(r"load(\1, $f = \2)\n", files.pop("MODULE.bazel", ""))
    return files | {"WORKSPACE": _LOCAL_MODULE.sub("local_repository(", text)}


class Generator:
    """One workspace made of the named features. `archives` is a folder outside it."""

    def __init__(self, rng, names, major, bzlmod, archives):
        self._rng, self._archives = rng, archives
        self._mark = "" if not bzlmod else "~" if major == 7 else "+"
        self._serial = itertools.count()
        # No word repeats, in this workspace or in another, so no cache has seen a change before.
        self._prefix = f"{rng.getrandbits(32):x}"
        known = features_of(major, bzlmod)
        self._features = {f"f{n}": (name, known[name]) for n, name in enumerate(names)}
        self._values = {
            (folder, slot): "one" if slot == "pick" else self._word("ok")
            for folder, (_, files) in self._features.items()
            for slot in sorted({*_SLOT.findall(" ".join(itertools.chain(files, files.values())))})
        }
        self._fixed = {"BUILD": 'exports_files(["check.sh"])', "check.sh": _CHECK, **SPARE_PACKAGE}
        self._fixed |= self._tests()
        self._fixed |= {"MODULE.bazel": MODULE_BAZEL} if bzlmod else {"WORKSPACE": ""}
        self.breakages = [k for k, v in BREAKAGES.items() if bzlmod or "MODULE.bazel" not in v]
        self._pending = {}

    @property
    def slots(self):
        return list(self._values)

    def files(self, breakage=None):
        """The workspace, with the change that was last made."""
        files = dict(self._fixed)
        parts = [self._render(folder, each) for folder, (_, each) in self._features.items()]
        for path, text in (item for part in [*parts, breakage or {}] for item in part.items()):
            files[path] = f"{files.get(path, '')}{text}\n" if path in _SHARED else text
        return {path: text for path, text in files.items() if text is not None}

    def edit(self, slot, is_bad):
        """Gives a slot a new value. Returns the change's name and the whole workspace."""
        value = self._word("BAD" if is_bad else "ok")
        if slot[1] == "pick":
            value = "BAD" if is_bad else {"one": "two", "two": "one"}[self._values[slot]]
        self._pending = {slot: value}
        return f"{self._features[slot[0]][0]}: ${slot[1]} = {value}", self.files()

    def break_loading(self, name):
        self._pending = {}
        return name, self.files(BREAKAGES[name])

    def settle(self, keep):
        """Keeps or undoes the last edit, and returns the workspace."""
        self._values |= self._pending if keep else {}
        self._pending = {}
        return self.files()

    def _word(self, stem):
        return f"{stem}{self._prefix}x{next(self._serial)}"

    def _tests(self):
        """Each feature reaches a test, directly or through layers of groups and aliases."""
        rng, groups = self._rng, []
        labels = [f"//{folder}:out" for folder in self._features]
        for index in range(len(labels)):
            name, used = f"g{index}", rng.sample(labels, rng.choice([1, 1, 2]))
            rule = f'alias(name = "{name}", actual = "{used[0]}")'
            groups.append(f'filegroup(name = "{name}", srcs = {used})' if used[1:] else rule)
            labels.append(f"//groups:{name}")
        rng.shuffle(labels)
        tests = [
            f'sh_test(name = "t{n}", srcs = ["//:check.sh"], data = {labels[n : n + 3]})'
            for n in range(0, len(labels), 3)
        ]
        return {
            "groups/BUILD": PUBLIC + "\n".join(groups),
            "tests/BUILD": SH_TEST + "\n".join(tests),
        }

    def _render(self, folder, templates):
        values = {s: v for (f, s), v in (self._values | self._pending).items() if f == folder}
        values |= {"f": folder, "mark": self._mark}
        inside = {
            path.removeprefix("archive/"): Template(text).substitute(values)
            for path, text in templates.items()
            if path.startswith("archive/")
        }
        values["archive"] = self._archive(inside) if inside else ""
        return {
            Template(path).substitute(values): Template(text).substitute(values)
            for path, text in templates.items()
            if not path.startswith("archive/")
        }

    def _archive(self, files):
        raw = io.BytesIO()
        with tarfile.open(fileobj=raw, mode="w") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        data = gzip.compress(raw.getvalue(), mtime=0)
        digest = hashlib.sha256(data).digest()
        name = f"{digest.hex()}.tar.gz"
        url = (write_tree(self._archives, {name: data}) / name).as_uri()
        return f'urls = ["{url}"], integrity = "sha256-{base64.b64encode(digest).decode()}"'


def move(root, old, new):
    """Turns the workspace `old` on disk into `new`, touching only what differs."""
    for path in old:
        if old[path] != new.get(path):
            (root / path).unlink()
    for path, text in new.items():
        if text == old.get(path):
            continue
        if text.startswith("->"):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            os.symlink(text[2:], root / path)
        else:
            write_tree(root, {path: text})
