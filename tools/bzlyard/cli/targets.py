"""`bzlyard targets`."""

import argparse

from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN
from bzlyard.cli.options import add_format, add_patterns, workspace_from
from bzlyard.cli.output import note, note_errors, print_json, print_lines
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Target, merged_errors
from bzlyard.graph.patterns import match


def configure(parser: argparse.ArgumentParser) -> None:
    add_patterns(parser)
    add_format(parser)
    parser.add_argument(
        "--details", action="store_true", help="add edges, attributes and stand-ins to the JSON"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    graph, patterns = load_graph(workspace_from(args), args.patterns)
    targets = match(graph, patterns)
    if args.format == "json":
        print_json({"targets": [_row(t, args.details) for t in targets], "errors": graph.errors})
    else:
        print_lines(f"{t.kind} {t.label}{' (uncertain)' if t.uncertain else ''}" for t in targets)
    refusals = merged_errors((p.name, p.refusal) for p in graph.packages.values() if p.refusal)
    for error in refusals:
        note(f"warning: {error.location}: Bazel will refuse this: {error.message}")
    for error in graph.externals.errors:
        note(f"warning: {error.location}: {error.message}")
    note_errors(graph.errors)
    return EXIT_CANNOT_RUN if graph.errors else EXIT_CLEAN


def _row(target: Target, details: bool) -> dict[str, object]:
    row: dict[str, object] = {
        "label": target.label,
        "kind": target.kind,
        "tags": target.tags,
        "location": target.location,
        "uncertain": bool(target.uncertain),
    }
    if details:
        row.update(
            deps=target.deps, outs=target.outs, stand_ins=target.uncertain, attrs=target.attrs
        )
    return row
