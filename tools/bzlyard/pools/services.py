"""The policy in the terms of each remote-execution service."""

import json
import shlex
from collections.abc import Iterable, Mapping

from bzlyard.pools import starlark
from bzlyard.pools.model import DEFAULT_POOL, Policy, Pool

# BuildGrid lets any worker take an action that asks for nothing, so each pool gets a mark.
_BUILDGRID_KEY = "bzlyard-pool"
# Keys that describe an action's container or size, and choose no pool.
_DESCRIPTIVE = """Arch EstimatedCPU EstimatedComputeUnits EstimatedFreeDiskBytes EstimatedMemory ISA
OSFamily cache-silo-key container-image dockerAddCapabilities dockerNetwork dockerPrivileged
dockerReuse dockerRunAsRoot dockerRuntime dockerUser max-cores max-mem min-cores min-mem
recycle-runner workload-isolation-type""".split()
_TEMPLATES = {
    "BUILD.bazel": "platform.bazel.j2",
    "bazelrc": "bazelrc.j2",
    "buildbarn.libsonnet": "buildbarn.libsonnet.j2",
    "buildbuddy.yaml": "buildbuddy.yaml.j2",
    "buildfarm.yaml": "buildfarm.yaml.j2",
    "buildgrid.yaml": "buildgrid.yaml.j2",
    "engflow.yaml": "engflow.yaml.j2",
}


def base_pool(policy: Policy) -> Pool:
    """Where compiles, links and all else that names no pool run."""
    pools = list(policy.pools.values())
    bare = (pool for pool in pools if not pool.properties)
    return next(bare, None) or policy.pools.get(DEFAULT_POOL) or min(pools, key=lambda p: p.gpus)


def platform_properties(policy: Policy) -> dict[str, str]:
    """The properties of the execution platform, which every action is sent with."""
    return dict(sorted((policy.platform.properties | base_pool(policy).properties).items()))


def requested(policy: Policy, pool: Pool) -> dict[str, str]:
    """What the service sees of a test on `pool`: Bazel lays its properties over the platform's."""
    return dict(sorted((platform_properties(policy) | pool.properties).items()))


def default_property_flags(policy: Policy) -> list[str]:
    """Sends the actions that have no properties of their own to the base pool."""
    pairs = platform_properties(policy).items()
    return [f"--remote_default_exec_properties={key}={value}" for key, value in pairs]


def buildgrid_label(pool: str) -> str:
    """A pool's name as a property label of BuildGrid, which refuses a `+`."""
    return pool.replace("+", ".plus.")


def buildgrid_properties(policy: Policy, pool: Pool) -> dict[str, str]:
    return requested(policy, pool) | {_BUILDGRID_KEY: pool.name}


def buildgrid_property_set(policy: Policy, ignored: Iterable[str] = ()) -> str:
    """BuildGrid's static property set, as YAML. It refuses an action with unknown properties.

    The first entry that fits an action wins, so the least specific come first.
    """
    base = base_pool(policy)
    pools = sorted(policy.pools.values(), key=lambda p: (p != base, len(requested(policy, p))))
    deciding = {key for pool in pools for key in buildgrid_properties(policy, pool)}
    lines = [
        "property-set: !static-property-set",
        f"  wildcard-property-keys: {_inline_json(sorted({*_DESCRIPTIVE, *ignored} - deciding))}",
        "  property-labels:",
    ]
    for pool in pools:
        lines.append(f"    - label: {_inline_json(buildgrid_label(pool.name))}")
        lines.append(
            f"      properties: {_inline_json([*buildgrid_properties(policy, pool).items()])}"
        )
    return "\n".join(lines)


def same_pool_name(policy: Policy) -> list[str]:
    """The pools that a service which chooses by `Pool` alone would take for one another."""
    names = {name: _pool_name(requested(policy, pool)) for name, pool in policy.pools.items()}
    values = list(names.values())
    return [name for name, value in names.items() if values.count(value) > 1]


def render_files(policy: Policy, folder: str) -> dict[str, str]:
    """The platform, the rc file and each service's settings, by their paths under `folder`."""
    base = base_pool(policy)
    asked = {name: requested(policy, pool) for name, pool in policy.pools.items()}
    values = {
        "source": policy.source or "the built-in policy",
        "folder": folder,
        "platform": shlex.quote(f"--extra_execution_platforms=//{folder}:platform"),
        "constraints": sorted(policy.platform.constraints, key=lambda label: label[0] == "@"),
        "properties": platform_properties(policy),
        "base": base.name,
        "pools": asked,
        "names": {name: _pool_name(properties) for name, properties in asked.items()},
        "confused": same_pool_name(policy),
        # Buildfarm takes the first queue whose properties an action has.
        "queues": sorted(asked, key=lambda name: (name == base.name, -len(asked[name]))),
        "property_set": buildgrid_property_set(policy),
        "flow": _inline_json,
    }
    return {f"{folder}/{name}": starlark.render(j2, **values) for name, j2 in _TEMPLATES.items()}


def _pool_name(properties: Mapping[str, str]) -> str:
    return next((value for key, value in properties.items() if key.lower() == "pool"), "")


def _inline_json(value: object) -> str:
    """JSON, which YAML and Jsonnet both read."""
    return json.dumps(value, ensure_ascii=False)
