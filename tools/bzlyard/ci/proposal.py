"""What the checkout alone says of a job: its static graph, and what a change does to it."""

import importlib
from typing import NamedTuple

from bzlyard.affected.settings import read_settings
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import refuse_reserved
from bzlyard.change.paths import Change, read_change
from bzlyard.ci.jobs import Job, jobs_file
from bzlyard.ci.selection import Selected, compare
from bzlyard.deps.scope import whole_checkout
from bzlyard.graph.loading import Loaded, load_graph
from bzlyard.history.quarantine import Quarantine, read_quarantine
from bzlyard.pools.model import Policy
from bzlyard.pools.policy import read_policy, require_pools

_LINT_MODULES = ("bzlyard.deps.linter", "bzlyard.deps.since_base", "bzlyard.deps.analysis.findings")


class Request(NamedTuple):
    """A job to run in a workspace, with its input checked. With no base there is no `change`."""

    workspace: Workspace
    job: Job
    name: str
    policy: Policy
    base: str
    change: Change | None
    remote: bool
    """Whether a GPU test must name its pool even in a workspace that has no policy."""
    quarantine: Quarantine
    post_submit: bool = False
    """Whether the change is merged already."""


class Proposal(NamedTuple):
    """With no base there is no `selected`."""

    loaded: Loaded
    selected: Selected | None


def make_request(
    workspace: Workspace, job: Job, base: str | None, name: str = "", *, remote: bool = False
) -> Request:
    """Raises UserError for what is wrong with the input, before anything slow begins."""
    refuse_reserved(job.bazel_flags)
    workspace = workspace._replace(profile=workspace.profile or job.profile)
    policy = read_policy(workspace)
    require_pools(job.pools, policy.pools)
    quarantine, change = read_quarantine(workspace), None
    if base is not None:
        change = read_change(workspace.root, base, read_settings(workspace).ignore)
    return Request(workspace, job, name, policy, base or "", change, remote, quarantine)


def propose(request: Request) -> Proposal:
    workspace, job = request.workspace, request.job
    if request.change is None:
        return Proposal(load_graph(workspace, job.patterns, closure=True), None)
    lints = job.checks is None or "deps" in job.checks
    selected = compare(
        workspace,
        request.change,
        job.patterns,
        job.bazel_flags,
        jobs_file(workspace),
        also=lambda externals: whole_checkout(workspace, externals) if lints else (),
        background=map(importlib.import_module, _LINT_MODULES if lints else ()),
    )
    return Proposal(selected.loaded, selected)
