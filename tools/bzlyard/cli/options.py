"""The options that commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bzlyard.base.workspace import Workspace, open_workspace

if TYPE_CHECKING:
    Subcommands = argparse._SubParsersAction[argparse.ArgumentParser]


def add_global_options(parser: argparse.ArgumentParser, *, top: bool = False) -> None:
    """Adds the options that may stand before or after a command."""
    group = parser.add_argument_group("workspace", argument_default=argparse.SUPPRESS)
    group.add_argument("-C", dest="directory", metavar="DIR", help="run as if started in DIR")
    group.add_argument("--config", metavar="FILE", help="read FILE in place of bzlyard.yaml")
    group.add_argument("--loader", choices=("static", "bazel"), help="how to read the graph")
    group.add_argument("--profile", metavar="NAME", help="cpu, cuda (default), rocm or your own")
    if top:
        parser.set_defaults(directory=".", config=None, loader="static", profile="")


def add_subcommand(
    commands: "Subcommands", name: str, summary: str, run: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    """Adds a second-level command, such as `pools list`."""
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    add_global_options(parser)
    parser.set_defaults(run=run)
    return parser


def add_format(parser: argparse.ArgumentParser, more: Sequence[str] = ()) -> None:
    parser.add_argument(
        "--format", choices=("text", "json", *more), default="text", help="default: text"
    )


def add_patterns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "patterns", nargs="*", metavar="PATTERN", help="default: //...; a leading - subtracts"
    )


def workspace_from(args: argparse.Namespace) -> Workspace:
    """Opens the workspace that the global options name."""
    config = None
    if args.config:
        # As with `git -C`, a relative path starts at DIR; one that is not there is the caller's.
        config = Path(args.directory, args.config)
        config = (config if config.exists() else Path(args.config)).absolute()
    return open_workspace(Path(args.directory), config, args.loader, args.profile)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    """An argparse type for a number from `least` to `most`."""

    def convert(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"expected {least} to {most:,}, not {text!r}")
        return int(text)

    return convert


def duration_value(text: str) -> float:
    """An argparse type for a time such as `15m`. It gives seconds."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h)", text.strip())
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"expected a time such as 90s, 15m or 1h, not {text!r}")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2][0]]
