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
)
from tests.support.bazel import MODULE_BAZEL
from tests.support.trees import write_tree

_SHARED = ("MODULE.bazel", ".bazelrc", ".bazelignore")
_SLOT = re.compile(r"(?<!\$)\$(a|b|c|pick)\b")
_CHECK = """#!/bin/sh
echo '<testsuites/>' >"$XML_OUTPUT_FILE"
cd "$TEST_SRCDIR" && ! find -L . | grep BAD && ! grep -Rs BAD --include='*.txt' .
"""


def features_of(major):
    return FEATURES | (FROM_BAZEL_8 if major > 7 else {})


class Generator:
    """One workspace made of the named features. `archives` is a folder outside it."""

    def __init__(self, rng, names, major, archives):
        self._rng, self._archives = rng, archives
        self._mark = "~" if major == 7 else "+"
        self._serial = itertools.count()
        # No word repeats, in this workspace or in another, so no cache has seen a change before.
        self._prefix = f"{rng.getrandbits(32):x}"
        self._features = {f"f{n}": (name, features_of(major)[name]) for n, name in enumerate(names)}
        self._values = {
            (folder, slot): "one" if slot == "pick" else self._word("ok")
            for folder, (_, files) in self._features.items()
            for slot in sorted({*_SLOT.findall(" ".join(itertools.chain(files, files.values())))})
        }
        self._fixed = {"BUILD": 'exports_files(["check.sh"])', "check.sh": _CHECK, **SPARE_PACKAGE}
        self._fixed |= self._tests()
        self._pending = {}

    @property
    def slots(self):
        return list(self._values)

    def files(self, breakage=None):
        """The workspace, with the change that was last made."""
        files = {**self._fixed, "MODULE.bazel": MODULE_BAZEL}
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
