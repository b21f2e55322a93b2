"""`bzlyard pools`."""

import argparse
from collections import Counter

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, UserError
from bzlyard.base.workspace import Workspace
from bzlyard.cli import estimate, pools_check
from bzlyard.cli.options import add_format, add_patterns, add_subcommand, workspace_from
from bzlyard.cli.output import note, note_errors, print_findings, print_json, print_lines
from bzlyard.graph.loading import Loaded, load_graph
from bzlyard.graph.model import Target
from bzlyard.graph.patterns import match
from bzlyard.pools.assign import Assignment, assign
from bzlyard.pools.check import targets_to_check
from bzlyard.pools.explain import Explanation, explain
from bzlyard.pools.generate import check_drift, write_generated
from bzlyard.pools.policy import read_policy, require_pools
from bzlyard.pools.services import same_pool_name


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)

    command = add_subcommand(commands, "list", "list tests with their pools", _list)
    add_patterns(command)
    add_format(command)
    command.add_argument("--pool", metavar="NAME", help="list only the tests of this pool")

    summary = "find wrong pools and wrong tags"
    pools_check.configure_check(add_subcommand(commands, "check", summary, pools_check.run_check))

    summary = "edit the tags in BUILD files that `check` asks for"
    pools_check.configure_fix(add_subcommand(commands, "fix", summary, pools_check.run_fix))

    command = add_subcommand(commands, "explain", "show what decided a test's pool", _explain)
    command.add_argument("label", metavar="LABEL", help="a test or a test suite")
    add_format(command)

    summary = "write the .bzl file for macros, the platform and each service's settings"
    command = add_subcommand(commands, "generate", summary, _generate)
    command.add_argument("--check", action="store_true", help="write nothing; report drift")
    add_format(command)

    summary = "compare two policies in GPU minutes, wall time and cost, and size their pools"
    estimate.configure(add_subcommand(commands, "estimate", summary, estimate.run))


def _load(workspace: Workspace, patterns: list[str], *, closure: bool = False) -> Loaded:
    """Loads the dependencies too if a suite is named, since its tests may lie anywhere."""
    loaded = load_graph(workspace, patterns, closure=closure)
    named = match(loaded.graph, [pattern for pattern in loaded.patterns if pattern.name])
    if not closure and any(target.kind == "test_suite" for target in named):
        return load_graph(workspace, patterns, closure=True)
    return loaded


def _list(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    policy = read_policy(workspace)
    if args.pool is not None:
        require_pools([args.pool], policy.pools)
    loaded = _load(workspace, args.patterns)
    graph = loaded.graph
    rows = [(test, assign(policy, test)) for test in targets_to_check(loaded) if test.is_test]
    failed = [(test, assignment) for test, assignment in rows if assignment.error]
    rows = [row for row in rows if args.pool in (None, row[1].pool)]
    if args.format == "json":
        print_json({"tests": [_row(*row) for row in rows], "errors": graph.errors})
    else:
        width = max(map(len, [*policy.pools, "(none)"]))
        print_lines(f"{a.pool or '(none)':{width}}  {test.label}" for test, a in rows)
        counts = Counter(assignment.pool for _, assignment in rows)
        empty = "no test has a pool" if rows else "no tests"
        note(", ".join(f"{counts[p]} on {p}" for p in policy.pools if counts[p]) or empty)
    for test, assignment in failed:
        note(f"error: {test.location}: {test.label}: {assignment.error}")
    note_errors(graph.errors)
    return EXIT_CANNOT_RUN if graph.errors or failed else EXIT_CLEAN


def _row(test: Target, assignment: Assignment) -> dict[str, object]:
    return {
        "label": test.label,
        "pool": assignment.pool or None,
        "rule": assignment.rule or None,
        "tags": assignment.tags,
        "needs": assignment.needs,
        "error": assignment.error or None,
        "uncertain": bool(test.uncertain),
    }


def _explain(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    policy = read_policy(workspace)
    loaded = _load(workspace, [args.label], closure=bool(policy.device_libraries))
    graph, tests = loaded.graph, [target for target in targets_to_check(loaded) if target.is_test]
    if not tests:
        note_errors(graph.errors)
        raise UserError(f"{args.label} names no test; only tests have pools")
    explanations = explain(graph, policy, tests)
    if args.format == "json":
        print_json({"tests": explanations})
    else:
        print_lines(line for explanation in explanations for line in _describe(explanation))
    return EXIT_CANNOT_RUN if any(each.error for each in explanations) else EXIT_CLEAN


def _describe(why: Explanation) -> list[str]:
    fields = [
        ("pool", why.pool or "none"),
        ("error", why.error),
        ("rule", why.rule and f"{why.rule} ({why.rule_location or 'built in'})"),
        ("decided by", ", ".join(why.tags) or "no tag"),
        ("needs", str(why.needs)),
        ("all tags", ", ".join(why.all_tags)),
        *(("passed over", f"{rule}: it {reason}") for rule, reason in why.passed_over.items()),
        ("properties", ", ".join(f"{key}={value}" for key, value in why.properties.items())),
        ("declared", " or ".join(why.declared)),
        *(("note", text) for text in why.notes),
    ]
    lines = [f"  {name + ':':13}{text}" for name, text in fields if text]
    return [f"{why.label} ({why.location})", *lines]


def _generate(args: argparse.Namespace) -> int:
    workspace = workspace_from(args)
    policy = read_policy(workspace)
    if args.check:
        return print_findings(check_drift(workspace, policy, required=True), args.format)
    written, backup = write_generated(workspace, policy)
    if backup:
        note(str(backup))
    if confused := same_pool_name(policy):
        note(
            "warning: BuildBuddy and EngFlow choose by the property Pool, "
            f"which does not tell these pools apart: {', '.join(confused)}"
        )
    if args.format == "json":
        print_json({"written": written})
    else:
        print_lines([f"wrote {path}" for path in written] or ["up to date"])
    return EXIT_CLEAN
