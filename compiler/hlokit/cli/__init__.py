"""The `hlokit` command. A command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

_COMMANDS = {
    "bisect": "find the first pass that changes a module's results",
    "compile": "compile a module for a GPU, which need not be present",
    "diff": "compare a module with another, with XLA, with no passes or with the GPU",
    "opt": "run passes and print the module",
    "reduce": "shrink a module while it still differs, or while a command still succeeds",
    "run": "run a module, on arrays from an .npz file or on made ones",
}
_COULD_NOT_RUN = 2


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        try:
            print("hlokit", metadata.version("bzlyard"))
        except metadata.PackageNotFoundError:
            print("hlokit (not installed)")
        parser.exit()


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hlokit",
        description="An independent interpreter, compiler and differential tester for XLA's HLO.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:  # Importing only this one keeps start-up short.
            module = importlib.import_module(f"hlokit.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _fail(message: object) -> int:
    print(f"hlokit: {message}", file=sys.stderr)
    return _COULD_NOT_RUN


def main(argv: Sequence[str] | None = None) -> int:
    try:
        from hlokit.ir import HloError
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in ("numpy", "ml_dtypes"):
            raise
        return _fail(f"{error.name} is missing; in a checkout, run: pip install '.[compiler]'")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Modules are read as UTF-8, in any locale.
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        args = _parser(arguments[0] if arguments else None).parse_args(arguments)
        code = args.run(args)
        sys.stdout.flush()
        return int(code or 0)
    except HloError as error:
        return _fail(error)
    except MemoryError:
        return _fail("out of memory; use smaller shapes")
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python would complain again as it flushed on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(error)
