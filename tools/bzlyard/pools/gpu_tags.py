"""Finds tests that need a GPU and have no tag that says so, and names the tag to add."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from bzlyard.base.findings import Finding
from bzlyard.graph.model import Graph, Target
from bzlyard.pools.assign import assign
from bzlyard.pools.dependents import device_users
from bzlyard.pools.findings import TagFinding
from bzlyard.pools.model import Policy

SKIPPED_WITHOUT_GPU = "skipped-without-gpu"
# The tags that restrict a target to one toolkit, with the vendor whose GPUs that toolkit drives.
_TOOLKIT_VENDORS = {
    "cuda-only": "nvidia",
    "rocm-only": "amd",
    "oneapi-only": "intel",
    "sycl-only": "intel",
}


def untagged_device_users(
    graph: Graph, policy: Policy, tests: Iterable[Target]
) -> Iterator[TagFinding]:
    """The tests that depend on a device library in every configuration, and ask for no GPU."""
    libraries = device_users(graph, policy, always=True)
    for test in tests:
        if test.label in libraries and _is_on_cpu(policy, test):
            library = libraries[test.label]
            why = f"depends on the device library {library}, but no tag asks for a GPU"
            yield replace(_needs_tag(graph, policy, test, "missing-gpu", why), dep=library)


def skipped_gpu_tests(
    graph: Graph, policy: Policy, skipped: Iterable[Target]
) -> Iterator[TagFinding]:
    """Of tests that passed with every case skipped, those that test GPU code on a CPU pool."""
    libraries = device_users(graph, policy, always=False)
    for test in skipped:
        is_gpu_code = test.label in libraries or {"gpu", *_TOOLKIT_VENDORS} & set(test.tags)
        if is_gpu_code and _is_on_cpu(policy, test):
            why = "skips every case on a pool with no GPU, so it tests nothing there"
            yield _needs_tag(graph, policy, test, SKIPPED_WITHOUT_GPU, why)


def not_disproved(findings: Iterable[Finding], evidence: Iterable[Finding]) -> tuple[Finding, ...]:
    """Leaves out `wasted-gpu` for the tests that `evidence` shows to skip without a GPU."""
    skipping = {finding.label for finding in evidence if finding.code == SKIPPED_WITHOUT_GPU}
    return tuple(f for f in findings if not (f.code == "wasted-gpu" and f.label in skipping))


def _is_on_cpu(policy: Policy, test: Target) -> bool:
    place = assign(policy, test)
    return not (place.error or place.needs.gpus or policy.pools[place.pool].gpus)


def _needs_tag(graph: Graph, policy: Policy, test: Target, code: str, why: str) -> TagFinding:
    tag = _gpu_tag(policy, test, _vendor(graph, test))
    advice = f"add the tag {tag}" if tag else "give the policy a tag that asks for one, and add it"
    message = f"{why}; {advice}"
    return TagFinding(code, test.label, test.location, message, add_tags=(tag,) if tag else ())


def _vendor(graph: Graph, test: Target) -> str:
    """The one vendor that a test's tags name, or else those of its dependencies; or none."""
    deps = [graph.targets[dep] for dep in test.deps if dep in graph.targets]
    for tags in (test.tags, [tag for dep in deps for tag in dep.tags]):
        if vendors := {_TOOLKIT_VENDORS[tag] for tag in tags if tag in _TOOLKIT_VENDORS}:
            return vendors.pop() if len(vendors) == 1 else ""
    return ""


def _gpu_tag(policy: Policy, test: Target, vendor: str) -> str:
    """The policy's tag for one GPU of the vendor; if there is a choice, one that has a pool."""

    def asking_for(vendor: str) -> list[str]:
        needs = (n for n in policy.needs if n.gpus == 1 and not (n.weak or n.architecture))
        return [need.tag.rstrip("*") for need in needs if need.vendor == vendor]

    gpu_rules = (rule for rule in policy.rules if policy.pools[rule.pool].gpus)
    routing = [tag for rule in gpu_rules for tag in rule.tags + rule.any_tags if tag[0] != "-"]
    globs = (vendor and asking_for(vendor)[:1]) or [*asking_for(""), *routing]
    tags = [glob for glob in globs if glob and not set(glob) & set("*?")]
    places = ((tag, assign(policy, replace(test, tags=(*test.tags, tag)))) for tag in tags)
    served = (tag for tag, place in places if place.needs.gpus and not place.error)
    return next(served, tags[0] if tags else "")
