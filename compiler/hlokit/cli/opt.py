"""`hlokit opt`."""

import argparse
import itertools
import sys
from pathlib import Path

from hlokit.backends.files import write_atomically
from hlokit.cli import options
from hlokit.ir import HloError, Module, print_module, verify
from hlokit.passes import Flags, default_pipeline, registry, run_passes
from hlokit.passes.support import drawing

_DRAWERS = {".dot": drawing.to_dot, ".gv": drawing.to_dot, ".svg": drawing.to_svg}
_STEP = "{step}"


class _ListPasses(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        rows = {name: registry.summary(name) for name in registry.pass_names()}
        rows["cleanup"] = "The part of `default` from inline to dce"
        rows["default"] = ",".join(default_pipeline(Flags.parse()))
        width = max(map(len, rows))
        for name, text in rows.items():
            print(f"{name:<{width}}  {text}")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_module(parser)
    parser.add_argument(
        "--passes",
        action="append",
        metavar="A,B",
        help="the passes to run, in order; `none` only reprints (default: `default`)",
    )
    parser.add_argument("--list-passes", action=_ListPasses, nargs=0, help="list the passes")
    options.add_flags(parser)
    parser.add_argument(
        "--print-after-all", action="store_true", help="print the module after each pass"
    )
    parser.add_argument(
        "--draw",
        metavar="FILE",
        help=f"draw the result to an .svg or .dot file; with {_STEP} in the name, after each pass",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write the result here")


def _write(path: str, text: str) -> None:
    write_atomically(path, lambda file: file.write(text.encode()))


def _draw(module: Module, path: str) -> None:
    _write(path, _DRAWERS[Path(path).suffix.lower()](module))


def run(args: argparse.Namespace) -> int:
    if args.draw is not None and Path(args.draw).suffix.lower() not in _DRAWERS:
        raise HloError(f"--draw {args.draw}: the name must end in .svg or .dot")
    names = [name.strip() for name in ",".join(args.passes or ["default"]).split(",")]
    names = [name for name in names if name not in ("", "none")]
    flags = Flags.parse(args.flag)
    module = options.read_verified(args.file)
    numbers = itertools.count(1)

    def after(name: str, module: Module, changed: bool) -> None:
        if args.print_after_all:
            print(f"// After {name}{'' if changed else ' (no change)'}\n{print_module(module)}")
        if _STEP in (args.draw or ""):
            _draw(module, args.draw.replace(_STEP, f"{next(numbers):02}-{name}"))

    if run_passes(module, names, flags, after):
        verify(module)
    if args.draw is not None and not (names and _STEP in args.draw):
        _draw(module, args.draw.replace(_STEP, "00-input"))
    if args.output is not None:
        _write(args.output, print_module(module))
    elif not (args.print_after_all and names):
        sys.stdout.write(print_module(module))
    return 0
