"""The files that `pools generate` writes, and the check that they are current."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes, read_text
from bzlyard.base.findings import Finding
from bzlyard.base.workspace import Workspace
from bzlyard.pools import services, starlark
from bzlyard.pools.assign import FALLBACK, label_patterns
from bzlyard.pools.model import Policy, Pool, RoutingRule
from bzlyard.pools.policy import read_paths

if TYPE_CHECKING:
    from bzlyard.vcs.transaction import Backup

_GENERATED_HEADER = starlark.MARKER.partition(",")[0]


def render_bzl(policy: Policy) -> str:
    """The .bzl file whose `pool_properties` decides as `assign` does."""
    rules = [*policy.rules, FALLBACK] if FALLBACK.pool in policy.pools else policy.rules
    return starlark.render(
        "pools.bzl.j2",
        source=policy.source or "the built-in policy",
        pools={name: _pool_data(pool) for name, pool in policy.pools.items()},
        needs=[
            _non_empty(
                tag=n.tag, gpus=n.gpus, vendor=n.vendor, architecture=n.architecture, weak=n.weak
            )
            for n in policy.needs
        ],
        rules=[_rule_data(rule) for rule in rules],
    )


def generated_files(workspace: Workspace, policy: Policy) -> dict[str, str]:
    """The text of each generated file, by its path from the root."""
    output = read_paths(workspace).output
    folder = PurePosixPath(output).with_name("remote").as_posix()
    return {output: render_bzl(policy), **services.render_files(policy, folder)}


def check_drift(workspace: Workspace, policy: Policy, *, required: bool = False) -> list[Finding]:
    """Reports each generated file that the policy would now render otherwise.

    A workspace may use no generated file, so its absence is a finding only if `required`.
    """
    if not required and not _is_generated(workspace.root / read_paths(workspace).output):
        return []
    findings = []
    for name, wanted in generated_files(workspace, policy).items():
        path = workspace.root / name
        found = read_text(path, name) if path.exists() else None
        if found != wanted and (required or _GENERATED_HEADER in (found or "")):
            lines = zip((found or "").split("\n"), wanted.split("\n"), strict=False)
            line = next((n for n, (old, new) in enumerate(lines, 1) if old != new), 1)
            folder, _, file = name.rpartition("/")
            state = "is missing" if found is None else "does not match the policy"
            message = f"{name} {state}; run `bzlyard pools generate`"
            findings.append(Finding("stale-pools", f"//{folder}:{file}", f"{name}:{line}", message))
    return findings


def write_generated(workspace: Workspace, policy: Policy) -> tuple[list[str], "Backup | None"]:
    """Brings the generated files up to date; returns the paths that it wrote, and any backup."""
    from bzlyard.vcs.transaction import write_files

    root, changed = workspace.root, {}
    for name, text in generated_files(workspace, policy).items():
        path = root / name
        if not path.parent.resolve().is_relative_to(root.resolve()):
            raise UserError("a symbolic link leads outside the workspace; remove it", name)
        old = read_text(path, name) if path.exists() else ""
        if old.strip() and _GENERATED_HEADER not in old:
            raise UserError(
                "bzlyard did not write this file; move it, or set pools.output in bzlyard.yaml",
                f"{name}:1",
            )
        if old != text:
            changed[path] = text.replace("\n", "\r\n") if old and _has_crlf(path) else text
        if path.name == "BUILD.bazel" and not old and path.with_name("BUILD").exists():
            raise UserError(
                "the generated package would hide this file; set pools.output in bzlyard.yaml",
                f"{name.removesuffix('.bazel')}:1",
            )
        builds = (path.with_name("BUILD"), path.with_name("BUILD.bazel"))
        if name == read_paths(workspace).output and not any(map(Path.exists, builds)):
            changed[path.parent / "BUILD.bazel"] = "# Bazel loads .bzl files only from packages.\n"
    new = {path.relative_to(root).as_posix(): text.encode() for path, text in changed.items()}
    before = {name: read_bytes(root / name) if (root / name).exists() else None for name in new}
    return list(new), write_files(root, before, new)


def _is_generated(path: Path) -> bool:
    return path.is_file() and _GENERATED_HEADER in read_text(path)


def _has_crlf(path: Path) -> bool:
    return b"\r\n" in path.read_bytes()


def _pool_data(pool: Pool) -> dict[str, Any]:
    # The count of workers and their cost stay out: changing them should reload no package.
    return {"properties": pool.test_properties} | _non_empty(
        gpus=pool.gpus,
        elastic=pool.elastic,
        vendor=pool.vendor,
        architectures=pool.architectures,
        unstaffed=not pool.workers,
    )


def _rule_data(rule: RoutingRule) -> dict[str, Any]:
    return _non_empty(
        name=rule.name,
        pool=rule.pool,
        min_gpus=rule.min_gpus,
        vendor=rule.vendor,
        all_tags=[glob for glob in rule.tags if glob[0] != "-"],
        no_tags=[glob[1:] for glob in rule.tags if glob[0] == "-"],
        any_tags=rule.any_tags,
        sizes=rule.sizes,
        labels=[
            _non_empty(
                package=p.package[2:], name=p.name, recursive=p.recursive, negative=p.negative
            )
            for p in label_patterns(rule.labels)
        ],
    )


def _non_empty(**fields: object) -> dict[str, Any]:
    """The fields that are neither empty, zero nor false."""
    return {key: value for key, value in fields.items() if value}
