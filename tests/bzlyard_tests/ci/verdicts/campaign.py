"""Holds the verdict of `bzlyard ci --base` against `bazel test //...` on generated changes.

    python -m tests.bzlyard_tests.ci.verdicts.campaign --bazel 7 9 --changes 1000

Bazel runs after `ci` on the same server. So any test that it has no cached result for is one that
`ci` missed, whether or not it fails.
"""

import argparse
import contextlib
import json
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.bzlyard_tests.ci.verdicts.generator import Generator, features_of, move
from tests.support.bazel import WorkspacePool
from tests.support.cli import run_cli
from tests.support.repos import git_repo

_FEATURES_IN_A_WORKSPACE = 8
_CHANGES_TO_A_WORKSPACE = 40
_BREAKING_SHARE = 0.12
_BAD_SHARE = 0.35
# The disk cache remembers the results from before a change that was undone.
_FLAGS = ("--spawn_strategy=local", "--generate_json_trace_profile=false")


class Verdict(NamedTuple):
    change: str
    code: int
    bazel_passes: bool
    selected: set[str]
    needless: set[str]
    """Selected, though Bazel had a result for the same inputs."""
    missed: set[str]
    added: set[str]
    """Run by Bazel, and not in the static answer."""
    complaints: list[str]

    @property
    def fault(self):
        if self.code == 0 and not self.bazel_passes:
            return "false green"
        if self.code and self.bazel_passes:
            return "false red"
        if self.code == 2 and "no test" not in self.change:
            return "not blamed on the change"
        return f"missed {', '.join(sorted(self.missed))}" if self.missed and not self.code else ""


class Trial:
    """Changes one generated workspace again and again. A change that breaks it is undone."""

    def __init__(self, workspace, rng, names, scratch):
        self._workspace, self._rng, self._events = workspace, rng, scratch / "events.json"
        self._flags = (*_FLAGS, f"--disk_cache={scratch / 'results'}")
        archives = scratch / "archives"
        self.generator = Generator(rng, names, workspace.major, workspace.bzlmod, archives)
        self._files = self.generator.files()
        workspace.replace({})
        move(
            workspace.root, {"MODULE.bazel" if workspace.bzlmod else "WORKSPACE": None}, self._files
        )
        self._repo = git_repo(workspace.root)
        done = workspace.run("test", "-k", *self._flags, "//...", check=False)
        assert done.returncode == 0, f"{names} fail before any change:\n{done.stdout}{done.stderr}"

    def random_change(self):
        if self._rng.random() < _BREAKING_SHARE:
            return self.generator.break_loading(self._rng.choice(self.generator.breakages))
        slot = self._rng.choice(self.generator.slots)
        return self.generator.edit(slot, self._rng.random() < _BAD_SHARE)

    def judge(self, name, files):
        root, base = self._workspace.root, self._repo.head
        move(root, self._files, files)
        self._repo.commit()
        if ".gitattributes" in files:
            self._check_out_again("check.sh")
        options = ("--base", base, "--no-checks", "--gpus=0", "--format=json", *self._flags)
        done = run_cli("-C", root, "ci", *options)
        report = done.json()
        passes, executed = self._ask_bazel()

        tests = {test["label"]: test for test in report["tests"] if test["attempts"]}
        needless = {label for label, test in tests.items() if test["cached"]}
        held = {test["label"] for test in report["tests"] if test["status"] == "not_run"}
        added = {test["label"] for test in report["plan"]["added"]} & tests.keys() - needless

        # Bazel 7 keeps a cached result when a file in a source folder changes, bad or not.
        is_kept = passes and "BAD" not in name
        self._files = self.generator.settle(keep=is_kept)
        if not is_kept:
            self._repo.git("reset", "--quiet", "--hard", base)
            if ".gitattributes" in files:
                self._check_out_again("check.sh")
        missed = executed - tests.keys() - held
        complaints = [error["message"] for error in report["errors"]]
        complaints += (
            f"{t['label']}: {t['reason']}\n{t['log']}" for t in report["tests"] if t["log"]
        )
        return Verdict(name, done.code, passes, set(tests), needless, missed, added, complaints)

    def _check_out_again(self, path):
        (self._workspace.root / path).unlink()
        self._repo.git("checkout", "--", path)

    def _ask_bazel(self):
        """Whether everything passes, and the tests that it had to execute."""
        self._events.write_text("")
        flags = (*self._flags, f"--build_event_json_file={self._events}")
        done = self._workspace.run("test", "-k", *flags, "//...", check=False)
        executed = set()
        for line in self._events.read_text().splitlines():
            if line.startswith('{"id":{"testResult"') and "testResult" in (e := json.loads(line)):
                result = e["testResult"]
                if not (
                    result.get("cachedLocally") or result["executionInfo"].get("cachedRemotely")
                ):
                    executed.add(e["id"]["testResult"]["label"].encode("latin-1").decode())
        return done.returncode == 0, executed


def _verdicts(workspace, seed, changes, scratch):
    """Deals the features out in turn, so that each comes up as often as any other."""
    rng, deck = random.Random(seed), []
    for done in range(changes):
        if done % _CHANGES_TO_A_WORKSPACE == 0:
            if len(deck) < _FEATURES_IN_A_WORKSPACE:
                others = [
                    x for x in features_of(workspace.major, workspace.bzlmod) if x not in deck
                ]
                deck += rng.sample(others, len(others))
            names, deck = deck[:_FEATURES_IN_A_WORKSPACE], deck[_FEATURES_IN_A_WORKSPACE:]
            trial = Trial(workspace, rng, names, scratch)
        yield trial.judge(*trial.random_change())


def _campaign(major, bzlmod, seed, changes, scratch):
    totals = Counter()
    with (
        contextlib.closing(WorkspacePool(scratch)) as pool,
        pool.borrow({}, bzlmod, major) as workspace,
    ):
        os.environ["BZLYARD_BAZEL"] = str(workspace.executable)
        for verdict in _verdicts(workspace, seed, changes, scratch):
            totals["changes"] += 1
            totals["that Bazel fails"] += not verdict.bazel_passes
            totals["false greens"] += verdict.fault == "false green"
            totals["other faults"] += verdict.fault not in ("", "false green")
            totals["tests run"] += len(verdict.selected)
            totals["beyond those that Bazel reruns"] += len(verdict.needless)
            totals["missed by the static answer"] += len(verdict.added)
            if verdict.fault:
                heading = f"change {totals['changes']}, {verdict.change}: {verdict.fault}"
                print(heading, *verdict.complaints, sep="\n", flush=True)
            if totals["changes"] % _CHANGES_TO_A_WORKSPACE == 0 or totals["changes"] == changes:
                print(
                    f"Bazel {major}:", ", ".join(f"{n} {k}" for k, n in totals.items()), flush=True
                )
    return totals["false greens"] + totals["other faults"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--bazel", type=int, nargs="+", default=[7, 9], metavar="MAJOR")
    parser.add_argument("--changes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workspace", action="store_true", help="with WORKSPACE, on 7 and 8")
    args = parser.parse_args()
    os.environ.pop("CI", None)
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.com"}
    faults = 0
    for major in args.bazel:
        with tempfile.TemporaryDirectory() as folder:
            os.environ |= {"BZLYARD_CACHE_DIR": f"{folder}/cache", "BZLYARD_HISTORY": "off"}
            faults += _campaign(major, not args.workspace, args.seed, args.changes, Path(folder))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
