"""`bzlyard pools check` and `bzlyard pools fix`."""

import argparse
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from bzlyard.base.baseline import key_of, read_baseline
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, EXIT_FINDINGS, UserError
from bzlyard.base.findings import Finding
from bzlyard.base.wording import counted
from bzlyard.base.workspace import Workspace
from bzlyard.cli.baseline import Baseline, add_baseline_options
from bzlyard.cli.diffs import print_diff, unified_diff
from bzlyard.cli.history_options import add_history_option, optional_history
from bzlyard.cli.options import add_format, add_patterns, workspace_from
from bzlyard.cli.output import note, note_errors, print_findings, print_json, print_lines
from bzlyard.graph.label import Label
from bzlyard.graph.loading import Loaded, load_graph
from bzlyard.graph.model import Graph, LoadError
from bzlyard.graph.patterns import asks_for, includes, match, parse_pattern
from bzlyard.pools.check import pool_findings, targets_to_check
from bzlyard.pools.findings import fold_repeats
from bzlyard.pools.fix import plan_tag_fixes
from bzlyard.pools.generate import check_drift
from bzlyard.pools.model import Policy
from bzlyard.pools.policy import PoolPaths, read_paths, read_policy


def configure_check(command: argparse.ArgumentParser) -> None:
    add_patterns(command)
    add_format(command)
    add_baseline_options(command, PoolPaths().baseline)
    add_history_option(command)


def configure_fix(command: argparse.ArgumentParser) -> None:
    add_patterns(command)
    add_format(command)
    command.add_argument("--diff", action="store_true", help="write nothing; print the edits")
    command.add_argument("--baseline", metavar="FILE", help="leave the findings in FILE alone")
    add_history_option(command)


class _Checker:
    """Checks the command's patterns, with what the history says of tests that skip themselves."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.workspace = workspace_from(args)
        self.policy = read_policy(self.workspace)
        self._patterns = args.patterns
        cpu_pools = [name for name, pool in self.policy.pools.items() if not pool.gpus]
        self._skipping: set[Label] = optional_history(args, self.workspace.root).tests_that_skip(
            cpu_pools
        )

    def check(self, overlay: Mapping[str, bytes] | None = None) -> tuple[Loaded, list[Finding]]:
        loaded = load_graph(self.workspace, self._patterns, closure=True, overlay=overlay)
        return loaded, pool_findings(
            loaded.graph,
            self.policy,
            targets_to_check(loaded),
            workspace=self.workspace,
            assume_remote=True,
            overlay=overlay,
            all_skipped=self._skipping,
        )


def _errors(loaded: Loaded) -> list[LoadError]:
    """A broken package that is merely depended on hides a few edges, and no test."""
    asked = (p for p in loaded.graph.packages.values() if asks_for(loaded.patterns, p.name))
    return list(dict.fromkeys(package.error for package in asked if package.error))


def run_check(args: argparse.Namespace) -> int:
    checker = _Checker(args)
    workspace, policy = checker.workspace, checker.policy
    loaded, found = checker.check()
    note_errors(errors := _errors(loaded))
    path = workspace.root / read_paths(workspace).baseline
    baseline = Baseline(args, path, partial(includes, loaded.patterns))
    if args.update_baseline:
        return baseline.update(found, complete=not errors)
    new = baseline.not_accepted(found, complete=not errors)
    # A stale generated file is never accepted: one command mends it.
    findings = [*check_drift(workspace, policy), *fold_repeats(new)]
    code = print_findings(findings, args.format, errors=errors, baselined=len(found) - len(new))
    if args.format == "text":
        counts = Counter(finding.code for finding in findings).most_common()
        counts.append(("in the baseline", len(found) - len(new)))
        summary = ", ".join(f"{count} {name}" for name, count in counts if count) or "no findings"
        note(f"checked {counted(len(targets_to_check(loaded)), 'target')}: {summary}")
    for error in loaded.graph.errors:
        if error not in errors:
            note(f"warning: a dependency was not checked: {error.location}: {error.message}")
    _warn_of_unknown_libraries(workspace, policy, loaded.graph)
    return EXIT_CANNOT_RUN if errors else code


def _warn_of_unknown_libraries(workspace: Workspace, policy: Policy, graph: Graph) -> None:
    """A misspelt device library would let `wasted-gpu` blame tests that need their GPU."""
    for text in policy.device_libraries:
        pattern = parse_pattern(text, "", graph.externals.names)
        if pattern.negative or graph.checkout_path(pattern.package) is None:
            continue
        if any(map(pattern.matches, graph.targets)):
            continue
        try:
            match(*load_graph(workspace, [pattern.text]))
        except UserError as error:
            note(f"warning: {policy.source}: device_libraries: {error.message}")


def run_fix(args: argparse.Namespace) -> int:
    from bzlyard.vcs.transaction import write_files

    checker, errors = _Checker(args), list[LoadError]()
    path = Path(args.directory, args.baseline) if args.baseline else None
    accepted = read_baseline(path, "pools check") if path else set()

    def check(overlay: Mapping[str, bytes]) -> tuple[Graph, list[Finding]]:
        loaded, findings = checker.check(overlay)
        errors[:] = _errors(loaded)
        return loaded.graph, fold_repeats(f for f in findings if key_of(f) not in accepted)

    fixes = plan_tag_fixes(checker.workspace, checker.policy, check)
    if not args.diff and (backup := write_files(checker.workspace.root, fixes.old, fixes.new)):
        note(str(backup))
    if args.format == "json":
        left = [{"finding": finding, "reason": reason} for finding, reason in fixes.left]
        result = {"fixed": fixes.fixed, "left": left, "files": sorted(fixes.new), "errors": errors}
        diff = unified_diff(fixes.old, fixes.new).decode(errors="replace")
        print_json(result | {"diff": diff} if args.diff else result)
    elif args.diff:
        print_diff(unified_diff(fixes.old, fixes.new))
    else:
        print_lines(f"{f.location}: fixed {f.code}: {f.label}: {f.message}" for f in fixes.fixed)
    for finding, reason in fixes.left if args.format == "text" else ():
        line = f"{finding.location}: not fixed: {finding.label}: {finding.message} ({reason})"
        note(line) if args.diff else print_lines([line])
    done = f"{counted(len(fixes.fixed), 'finding')} in {counted(len(fixes.new), 'file')}"
    note(f"{'would fix' if args.diff else 'fixed'} {done}; {len(fixes.left)} left")
    note_errors(errors)
    if errors:
        return EXIT_CANNOT_RUN
    return EXIT_FINDINGS if fixes.left or (args.diff and fixes.new) else EXIT_CLEAN
