"""`bzlyard deps fix`."""

import argparse
import contextlib
from collections.abc import Collection
from functools import partial

from bzlyard.base.baseline import Accepted
from bzlyard.base.errors import UserError
from bzlyard.base.wording import counted
from bzlyard.bazel.program import find_bazel
from bzlyard.cli.diffs import print_diff, unified_diff
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.deps.fix.edits import plan_fixes
from bzlyard.deps.fix.proof import ProofOutcome, prove, without_proof
from bzlyard.deps.linter import Linter
from bzlyard.deps.model import ProposedEdit
from bzlyard.vcs.transaction import write_files


def run_fix(args: argparse.Namespace, linter: Linter, baseline: Collection[Accepted]) -> bool:
    """Edits the BUILD files, or prints the edits. Returns whether a finding is left."""
    outcome = _decide(args, linter, baseline)
    fixes = outcome.fixes
    if outcome.no_proof and (fixes.fixed or fixes.risks):
        note(f"warning: the edits are not proven with Bazel: {outcome.no_proof}")
    if not args.diff and (backup := write_files(linter.workspace.root, fixes.old, fixes.new)):
        note(str(backup))
    if args.format == "json":
        _print_json(outcome, linter, with_diff=args.diff)
    else:
        _print_text(outcome, with_diff=args.diff)
    verb = "would fix" if args.diff else "fixed"
    proven = f" ({len(outcome.proven)} proven with Bazel)" if outcome.proven else ""
    counts = f"{counted(len(fixes.fixed), 'finding')}{proven} in {counted(len(fixes.new), 'file')}"
    note(f"{verb} {counts}; {len(fixes.left)} left")
    if count := sum(why.startswith(("unsafe:", "not proven:")) for _, why in fixes.left):
        note(f"--unsafe makes {counted(count, 'more removal')}, which may break a link or a run")
    return bool(fixes.left or (args.diff and fixes.new))


def _decide(
    args: argparse.Namespace, linter: Linter, baseline: Collection[Accepted]
) -> ProofOutcome:
    workspace = linter.workspace
    plan = partial(plan_fixes, workspace, partial(linter.run, baseline))
    if args.diff or args.no_bazel:
        return ProofOutcome(without_proof(plan, unsafe=args.unsafe))
    try:
        find_bazel()
    except UserError as error:
        return ProofOutcome(without_proof(plan, unsafe=args.unsafe), no_proof=error.message)
    from bzlyard.ci.jobs import choose_job
    from bzlyard.cli.deps_gate import ScratchGate

    with contextlib.ExitStack() as cleanup:
        gate = ScratchGate(workspace, linter.scope.graph, choose_job(workspace, args.job), cleanup)
        return prove(plan, gate, linter.scope.graph, unsafe=args.unsafe)


def _print_json(outcome: ProofOutcome, linter: Linter, *, with_diff: bool) -> None:
    fixes = outcome.fixes
    everything = [*fixes.fixed, *(proposal for proposal, _ in fixes.left)]
    print_json(
        {
            "fixed": [proposal.finding for proposal in fixes.fixed],
            "left": [{"finding": each.finding, "reason": why} for each, why in fixes.left],
            "proven": [each.finding for each in fixes.fixed if each.key in outcome.proven],
            "unsafe": [
                {"finding": each.finding, "reason": fixes.risks[each.key].reason}
                for each in everything
                if each.key in fixes.risks and each.key not in outcome.proven
            ],
            "files": sorted(fixes.new),
            "errors": linter.scope.errors(inside=True),
            **(
                {"diff": unified_diff(fixes.old, fixes.new).decode(errors="replace")}
                if with_diff
                else {}
            ),
        }
    )


def _print_text(outcome: ProofOutcome, *, with_diff: bool) -> None:
    """Beside a patch, the list goes to stderr, so that the patch can be piped."""
    fixes = outcome.fixes

    def grounds(proposal: ProposedEdit) -> str:
        risk = fixes.risks.get(proposal.key)
        return (
            "proven"
            if proposal.key in outcome.proven
            else f"unsafe: {risk.reason}"
            if risk
            else "safe"
        )

    verb = "would fix" if with_diff else "fixed"
    rows = [(p.finding, f"{verb} {p.finding.code}", grounds(p)) for p in fixes.fixed]
    rows += [(proposal.finding, "not fixed", why) for proposal, why in fixes.left]
    lines = [f"{f.location}: {what}: {f.label}: {f.message} ({why})" for f, what, why in rows]
    if with_diff:
        print_diff(unified_diff(fixes.old, fixes.new))
        for line in lines:
            note(line)
    else:
        print_lines(lines)
