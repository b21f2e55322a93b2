"""Jobs: named sets of patterns, configs, tag filters and flags, read from `ci/jobs.yaml`."""

import os
import posixpath
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from bzlyard.base.config import Document, read_document
from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import refuse_reserved, split_words
from bzlyard.graph.patterns import parse_pattern
from bzlyard.pools.spelling import suggestion

DEFAULT_JOB = "default"
_APPENDED = ("configs", "tags", "flags")
_MAX_JOBS = 1000
_MAX_PARENTS = 20


class Job(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The field names are the keys of a job."""

    description: str = ""
    extends: str = ""
    patterns: tuple[str, ...] = ()
    configs: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    profile: str = ""
    checks: tuple[str, ...] | None = None
    """None means all."""
    warn: tuple[str, ...] = ()
    """The checks whose findings are shown, and do not fail the job."""
    early: bool = True
    """Whether the tests that are the most likely to fail get a run of their own first."""
    gpus: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """None means as many as are found."""
    require_all: bool | None = None
    """None means wherever `CI` is set."""
    build_all: bool | None = None
    """None leaves it to Bazel's flags, by which all is built."""
    trace: str = ""
    """The file of `bzlyard trace`, from the root."""
    audit_trace: bool = False

    @property
    def must_run_all(self) -> bool:
        """Whether a selected test that lacks its hardware fails the job."""
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        return in_ci if self.require_all is None else self.require_all

    @property
    def bazel_flags(self) -> list[str]:
        filters = [f"--test_tag_filters={','.join(self.tags)}"] if self.tags else []
        builds = {True: ["--nobuild_tests_only"], False: ["--build_tests_only"], None: []}
        configs = [f"--config={name}" for name in self.configs]
        return [*configs, *filters, *builds[self.build_all], *self.flags]


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `ci` section of `bzlyard.yaml`."""

    jobs: str = "ci/jobs.yaml"


class _File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    jobs: dict[str, Any]


def jobs_file(workspace: Workspace) -> str:
    """The path, from the root, at which jobs are looked for."""
    return posixpath.normpath(workspace.config.convert(_Section, "ci").jobs)


def read_jobs(workspace: Workspace) -> dict[str, Job]:
    """The workspace's jobs, each with what it extends folded in."""
    name = jobs_file(workspace)
    path = workspace.root / name
    if name == _Section().jobs and not path.exists() and not path.is_symlink():
        return {}
    document = read_document(path, workspace.root)
    document.require_version()
    names = document.convert(_File).jobs
    if len(names) > _MAX_JOBS:
        raise UserError(f"there are more than {_MAX_JOBS} jobs", document.location("jobs"))
    written = {name: _read_job(document, name) for name in names}
    return {name: _inherit(document, written, name) for name in written}


def choose_job(workspace: Workspace, name: str | None) -> Job:
    """The job of that name. With none: the job `default` if there is one, or else an empty job."""
    jobs = read_jobs(workspace)
    if name is None:
        return jobs.get(DEFAULT_JOB, Job())
    if name not in jobs:
        known = f"the jobs are {', '.join(jobs)}" if jobs else f"define it in {_Section().jobs}"
        raise UserError(f"no such job {name!r}; {known}{suggestion(name, jobs)}")
    return jobs[name]


def _read_job(document: Document, name: str) -> Job:
    job = document.convert(Job, "jobs", name)
    for key, check in _ITEM_CHECKS.items():
        for index, item in enumerate(getattr(job, key) or ()):
            try:
                check(item)
            except UserError as error:
                where = document.location("jobs", name, key, index)
                raise UserError(error.message, where) from None
    flags, stray = split_words(job.flags)
    if stray:
        where = document.location("jobs", name, "flags", job.flags.index(stray[0]))
        raise UserError(f"{stray[0]!r} is no flag; write --name=value, or use `patterns`", where)
    return replace(job, flags=tuple(flags))


def _check_pattern(text: str) -> None:
    if not text.removeprefix("-").startswith(("//", "@")):
        raise UserError(f"{text!r} is no absolute target pattern; start it with //")
    parse_pattern(text)


def _check_word(text: str) -> None:
    if not text or "," in text or text.split() != [text] or text.startswith("--"):
        raise UserError(f"{text!r} is not one name; give each an item of its own")


def _check_flag(text: str) -> None:
    refuse_reserved([text])
    if text.startswith("-") and " " in text.partition("=")[0]:
        raise UserError(f"write {text.split()[0]}=VALUE, one flag an item")


def _check_check(name: str) -> None:
    from bzlyard.ci.checks import CHECKS

    if name not in CHECKS:
        raise UserError(f"no such check {name!r}; the checks are {', '.join(CHECKS)}")


_ITEM_CHECKS = {
    "patterns": _check_pattern,
    "configs": _check_word,
    "tags": _check_word,
    "flags": _check_flag,
    "checks": _check_check,
    "warn": _check_check,
}


def _inherit(document: Document, written: dict[str, Job], name: str) -> Job:
    chain = [name]
    while parent := written[chain[-1]].extends:
        where = document.location("jobs", chain[-1], "extends")
        if parent not in written:
            raise UserError(f"no such job {parent!r}{suggestion(parent, written)}", where)
        if parent in chain:
            raise UserError(f"the jobs extend each other: {' -> '.join([*chain, parent])}", where)
        if len(chain) > _MAX_PARENTS:
            raise UserError(f"a job may have at most {_MAX_PARENTS} jobs above it", where)
        chain.append(parent)
    fields: dict[str, Any] = {}
    for link in reversed(chain):
        for key in document.data["jobs"][link] or ():
            value = getattr(written[link], key)
            fields[key] = fields.get(key, ()) + value if key in _APPENDED else value
    return replace(Job(**fields), description=written[name].description)
