"""Holds hlokit against XLA on the modules in XLA's own .hlo files and C++ tests.

    python -m benchmarks.xla_modules PATH/TO/xla OUT [--limit N]

OUT gets a line of JSON for each module, and each module that shows a fault. A second run goes on
from where the first stopped. The order is shuffled, so that any beginning is a fair sample.
"""

import argparse
import collections
import functools
import hashlib
import importlib
import json
import multiprocessing
import re
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from hlokit.ir import HloError, Module, parse_module, print_module, verify
from hlokit.judge import inputs, opponents, xla
from hlokit.judge.compare import compare
from hlokit.judge.opponents import Opponent
from hlokit.passes import optimize

# XLA's lit tests put several modules in a file, between such lines.
_SEPARATOR = re.compile(r"^\s*// -----.*$", re.MULTILINE)
_RAW_STRING = re.compile(r'R"(\w*)\((.*?)\)\1"', re.DOTALL)
_MODULE = re.compile(r"^\s*(?:HloModule|ENTRY)\b", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$[\w{]|%[sd]\b(?! *[=,)])|\[\[|CHECK|\bTYPE\b|<<\w+>>")
_COMMENT = re.compile(r"//[^\n]*|^\s*[;#][^\n]*", re.MULTILINE)
_Row = dict[str, Any]


def _texts(root: Path) -> Iterator[tuple[str, str]]:
    """(file:line, text). Templates, which a test fills in before parsing, are left out."""
    for path in sorted([*root.rglob("*.hlo"), *root.rglob("*_test.cc")]):
        text = path.read_text(errors="replace")
        if path.suffix == ".cc":
            parts = [(found.start(), found[2]) for found in _RAW_STRING.finditer(text)]
        else:
            starts = [0, *(found.end() for found in _SEPARATOR.finditer(text))]
            parts = [(a, text[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
        for start, part in parts:
            code = _COMMENT.sub("", part)
            if _MODULE.search(code) and "{" in code and not _PLACEHOLDER.search(code):
                line = text.count("\n", 0, start) + 1
                yield f"{path.relative_to(root)}:{line}", part


def _parse_with_xla(text: str) -> None:
    importlib.import_module("jaxlib._hlo").hlo_module_from_text(text)


@functools.cache
def _parser_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _xla_refusal(text: str) -> str | None:
    """XLA's parser crashes on some of its own tests' modules, so it has a process of its own."""
    try:
        _parser_process().submit(_parse_with_xla, text).result()
    except BrokenProcessPool:
        _parser_process.cache_clear()
        return "its parser crashed"
    except (IndexError, RuntimeError) as error:
        return " ".join(str(error).split())[:300]
    return None


def _judge(text: str, module: Module, opponent: Opponent, args: argparse.Namespace) -> _Row:
    largest = max(leaf.size for i in module.instructions() for leaf in [i.shape, *i.shape.leaves()])
    if largest > args.max_elements:
        return {"outcome": "too large"}
    try:
        inputs.fill_elided(module)
        opponents.reference(module)
    except HloError as error:
        return {"outcome": "hlokit does not run it", "why": error.message}
    row: _Row = {}
    try:
        for name, other in (("no-opt", opponents.passes()), ("xla", opponent)):
            trials = inputs.trials(module, 0, args.trials)
            verdict = compare(module, other, trials, args.cpu_seconds)
            row = {"outcome": verdict.outcome, "why": verdict.message or list(verdict.unspecified)}
            if verdict.inputs is not None:
                return row | {"outcome": f"{verdict.outcome} ({name})", "on": verdict.inputs.kind}
    except HloError as error:
        who = "XLA" if error.message.startswith("XLA") else "hlokit"
        return {"outcome": f"{who} does not run it", "why": error.message}
    refusal = _xla_refusal(print_module(optimize(module)))
    if refusal and not _xla_refusal(text):  # The checkout may be newer than jaxlib.
        return {"outcome": "XLA does not parse hlokit's output", "why": refusal}
    return row


def _row(text: str, opponent: Opponent, args: argparse.Namespace) -> _Row:
    try:
        module = parse_module(text)
        verify(module)
    except HloError as error:
        return {"outcome": "hlokit does not parse or verify it", "why": error.message}
    return _judge(text, module, opponent, args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--limit", type=int, help="stop after this many modules")
    parser.add_argument("--trials", type=int, default=len(inputs.KINDS))
    parser.add_argument("--max-elements", type=int, default=1 << 20, help="of any one array")
    parser.add_argument("--timeout", type=float, default=120, help="of one run of XLA")
    parser.add_argument("--cpu-seconds", type=float, default=1, help="of one run of hlokit")
    args = parser.parse_args()
    modules = {
        hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:12]: (place, text)
        for place, text in _texts(args.root)
    }
    args.out.mkdir(parents=True, exist_ok=True)
    results = args.out / "results.jsonl"
    with results.open("a+") as log, xla.opponent(args.timeout) as opponent:
        rows = {row["id"]: row for row in map(json.loads, results.read_text().splitlines())}
        for key in [key for key in sorted(modules)[: args.limit] if key not in rows]:
            place, text = modules[key]
            rows[key] = {"id": key, "place": place} | _row(text, opponent, args)
            if "on" in rows[key]:
                (args.out / f"{key}.hlo").write_text(text)
            print(json.dumps(rows[key]), file=log, flush=True)
    print(f"| Of {len(rows):,} modules, out of {len(modules):,} | Count |\n|---|---|")
    for outcome, count in collections.Counter(r["outcome"] for r in rows.values()).most_common():
        print(f"| {outcome} | {count:,} |")


if __name__ == "__main__":
    main()
