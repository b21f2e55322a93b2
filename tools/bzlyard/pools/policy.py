"""Reads and validates `pools.yaml`."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace

from bzlyard.base.config import Document, read_document
from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.graph.patterns import parse_pattern
from bzlyard.pools.builtin import BUILTIN
from bzlyard.pools.model import (
    DEFAULT_POOL,
    Hardware,
    Platform,
    Policy,
    Pool,
    RoutingRule,
    TagRequirement,
)
from bzlyard.pools.spelling import suggestion

__all__ = [
    "BUILTIN",
    "Hardware",
    "Policy",
    "Pool",
    "parse_policy",
    "read_paths",
    "read_policy",
    "require_pools",
]

_MAX_ENTRIES = 1000
_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)


class PoolPaths(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `pools` section of `bzlyard.yaml`: paths from the root."""

    policy: str = "rbe/pools.yaml"
    output: str = "rbe/pools.bzl"
    baseline: str = "bzlyard-pools-baseline.json"


class _PolicyFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    pools: dict[str, Any] | None = None
    rules: tuple[RoutingRule, ...] | None = None
    needs: tuple[TagRequirement, ...] = ()
    builtin_needs: bool = True
    device_libraries: tuple[str, ...] = ()
    inherited_tags: tuple[str, ...] = BUILTIN.inherited_tags
    known_tags: tuple[str, ...] = ()
    strict_tags: bool = False
    platform: dict[str, Any] | None = None


def read_paths(workspace: Workspace) -> PoolPaths:
    """Where the policy, the file generated from it and the baseline lie."""
    paths = workspace.config.convert(PoolPaths, "pools")
    for key, text in msgspec.structs.asdict(paths).items():
        path = PurePosixPath(text)
        if not text.isprintable() or not path.parts or path.is_absolute() or ".." in path.parts:
            raise UserError(
                f"pools.{key} must be a path inside the workspace, not {text!r}",
                workspace.config.location("pools", key),
            )
    return paths


def read_policy(workspace: Workspace) -> Policy:
    """The workspace's policy; the built-in one if it has no policy file."""
    name = read_paths(workspace).policy
    path = workspace.root / name
    if name == PoolPaths().policy and not path.exists() and not path.is_symlink():
        return BUILTIN
    return parse_policy(read_document(path, workspace.root))


def parse_policy(document: Document) -> Policy:
    """Validates a policy. A section that it leaves out is the built-in one."""
    document.require_version()
    file = document.convert(_PolicyFile)
    for key, entries in msgspec.structs.asdict(file).items():
        if isinstance(entries, dict | tuple) and len(entries) > _MAX_ENTRIES:
            raise UserError(f"{key} has more than {_MAX_ENTRIES} entries", document.location(key))
    pools = BUILTIN.pools if file.pools is None else _pools(document, file.pools)
    if file.rules is None:
        rules = tuple(rule for rule in BUILTIN.rules if rule.pool in pools)
    else:
        rules = _rules(document, file.rules, pools)
    if DEFAULT_POOL not in pools and not any(map(_has_no_conditions, rules)):
        raise UserError(
            "a test that no rule matches has nowhere to go; "
            f"declare a pool named {DEFAULT_POOL!r} or end with a rule that has no conditions",
            document.location("rules"),
        )
    for index, need in enumerate(file.needs):
        _check_need(need, document.location("needs", index))
    _check_patterns(file.device_libraries, document.location("device_libraries"))
    _check_globs(file.known_tags, document.location("known_tags"))
    policy = Policy(
        pools=pools,
        rules=rules,
        needs=(BUILTIN.needs if file.builtin_needs else ()) + file.needs,
        device_libraries=file.device_libraries,
        inherited_tags=file.inherited_tags,
        known_tags=file.known_tags,
        strict_tags=file.strict_tags,
        platform=_platform(document),
        source=document.name,
        declares_pools=file.pools is not None,
        rule_locations={
            rule.name: document.location("rules", index)
            for index, rule in enumerate(rules if file.rules else ())
        },
    )
    _check_vendors(document, policy)
    return policy


def require_pools(names: Iterable[str], pools: Collection[str]) -> None:
    """Refuses the first of the names that a user chose which is not among `pools`."""
    for name in names:
        if name not in pools:
            raise UserError(f"no such pool {name!r}; the pools are {', '.join(pools)}")


def _check_vendors(document: Document, policy: Policy) -> None:
    """A vendor that no tag can ask for, such as `AMD` for `amd`, would silently match nothing."""
    known = sorted({need.vendor for need in (*BUILTIN.needs, *policy.needs) if need.vendor})
    named: dict[tuple[str, str | int], str] = {}
    named |= {("pools", name): pool.vendor for name, pool in policy.pools.items()}
    named |= {("rules", index): rule.vendor for index, rule in enumerate(policy.rules)}
    for path, vendor in named.items():
        if vendor and vendor not in known:
            raise UserError(
                f"no tag asks for the vendor {vendor!r}; write one of {', '.join(known)}, "
                "or give it an entry under `needs`",
                document.location(*path, "vendor"),
            )


def _pools(document: Document, names: Iterable[str]) -> dict[str, Pool]:
    pools: dict[str, Pool] = {}
    for name in names:
        where = document.location("pools", name)
        _check_name(name, where)
        _require_text_properties(document, document.data["pools"][name], "pools", name)
        pool = document.convert(Pool, "pools", name)
        if pool.name not in ("", name):
            raise UserError(f"a pool's name is its key, {name!r}; remove `name`", where)
        _check_text([*pool.properties, *pool.properties.values()], where)
        _check_text(pool.architectures, where)
        if not pool.gpus and (pool.vendor or pool.architectures or pool.elastic):
            raise UserError(f"pool {name!r} describes GPUs but has none; add `gpus: 1`", where)
        for key in pool.properties:
            if not key or key.startswith("test."):
                raise UserError(
                    f"write the property {key!r} as workers advertise it; bzlyard adds `test.`",
                    document.location("pools", name, "properties", key),
                )
        for other in pools.values():
            if other.properties == pool.properties:
                raise UserError(
                    f"pools {other.name!r} and {name!r} have the same properties, so no scheduler "
                    f"can tell them apart; add one such as `properties: {{Pool: {name}}}`",
                    where,
                )
        pools[name] = replace(pool, name=name)
    return pools


def _platform(document: Document) -> Platform:
    _require_text_properties(document, document.data.get("platform"), "platform")
    platform, where = document.convert(Platform, "platform"), document.location("platform")
    _check_text([*platform.properties, *platform.properties.values(), *platform.constraints], where)
    for key in platform.properties:
        if not key or key.startswith("test.") or key.lower() == "pool":
            raise UserError(
                f"the platform is every pool's; give {key!r} to a pool, without `test.`",
                document.location("platform", "properties", key),
            )
    for index, label in enumerate(platform.constraints):
        if not label.startswith(("//", "@")):
            message = f"{label!r} is no absolute label; start it with // or @"
            raise UserError(message, document.location("platform", "constraints", index))
    return platform


def _require_text_properties(document: Document, owner: object, *path: str) -> None:
    """YAML reads `1.10` as 1.1 and `010` as 8, which no worker advertises."""
    properties = owner.get("properties") if isinstance(owner, dict) else None
    for key, value in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(value, str):
            raise UserError(
                f"the value of the property {key!r} must be text; put it in quotes",
                document.location(*path, "properties", key),
            )


def _rules(
    document: Document, written: Iterable[RoutingRule], pools: dict[str, Pool]
) -> tuple[RoutingRule, ...]:
    rules: dict[str, RoutingRule] = {}
    catch_all = ""
    for index, rule in enumerate(written):
        where = document.location("rules", index)
        name = rule.name or f"rule-{index + 1}"
        _check_name(name, where)
        if name in rules:
            raise UserError(f"two rules are named {name!r}; rename one", where)
        if catch_all:
            raise UserError(
                f"rule {name!r} can never match: {catch_all!r} takes every test; move it up", where
            )
        if rule.pool not in pools:
            raise UserError(
                f"no such pool {rule.pool!r}; the pools are {', '.join(pools) or 'none'}"
                + suggestion(rule.pool, pools),
                document.location("rules", index, "pool"),
            )
        _check_globs([*(glob.removeprefix("-") for glob in rule.tags), *rule.any_tags], where)
        _check_patterns(rule.labels, where)
        if any(label.lstrip("-").startswith("@") for label in rule.labels):
            raise UserError("a rule's labels must be in this repository: start them with //", where)
        catch_all = name if _has_no_conditions(rule) else ""
        rules[name] = replace(rule, name=name)
    return tuple(rules.values())


def _has_no_conditions(rule: RoutingRule) -> bool:
    return rule == RoutingRule(rule.pool, rule.name)


def _check_need(need: TagRequirement, where: str) -> None:
    _check_globs([need.tag], where)
    _check_text([need.vendor, need.architecture], where)
    if ":" in need.tag:
        raise UserError(f"leave the count out of {need.tag!r}; a tag's `:N` is always read", where)
    if "*" in need.architecture and need.tag.count("*") != 1:
        raise UserError("a `*` in `architecture` needs exactly one `*` in `tag`", where)


def _check_name(name: str, where: str) -> None:
    if not _NAME.fullmatch(name):
        raise UserError(f"{name!r} is no name; use up to 100 letters, digits and _ . + -", where)


def _check_text(texts: Iterable[str], where: str) -> None:
    for text in texts:
        if not text.isprintable():
            raise UserError(f"{text!r} holds an invisible character; remove it", where)


def _check_globs(globs: Iterable[str], where: str) -> None:
    for glob in globs:
        _check_text([glob], where)
        if not glob or glob[0] in "-!" or "[" in glob or glob != glob.strip():
            raise UserError(
                f"{glob!r} is no tag glob; the wildcards are * and ?, "
                "and a leading - negates in a rule's `tags` only",
                where,
            )


def _check_patterns(texts: Iterable[str], where: str) -> None:
    for text in texts:
        if not text.removeprefix("-").startswith(("//", "@")):
            raise UserError(f"{text!r} is no absolute target pattern; start it with //", where)
        try:
            parse_pattern(text)
        except UserError as error:
            raise UserError(error.message, where) from None
