"""The option that names the history, for every command that uses one."""

import argparse
from collections.abc import Callable
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.cli.output import note
from bzlyard.history.address import (
    OFF,
    VARIABLE,
    StoreAddress,
    chosen_history,
    default_history,
    find_history,
)
from bzlyard.history.best_effort import BestEffortHistory


def add_history_option(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "--history",
        metavar="STORE",
        default=default,
        help=f"a postgresql:// URL, a SQLite file or `{OFF}`; "
        f"default: ${VARIABLE}, or a file in your data folder",
    )


def history_from(args: argparse.Namespace, root: Callable[[], Path]) -> StoreAddress | None:
    """None if the history is off. `root` gives the workspace's, if the default store is meant."""
    chosen = chosen_history(args.history)
    return find_history(chosen, Path(args.directory)) if chosen else default_history(root())


def optional_history(args: argparse.Namespace, root: Path | None) -> BestEffortHistory:
    """The history for a command that can do without one. Even a bad address is just a warning."""
    address = None
    try:
        if root or chosen_history(args.history):
            address = history_from(args, lambda: root or Path())
    except UserError as error:
        note(f"warning: going on without the history: {error}")
    return BestEffortHistory(address, lambda message: note(f"warning: {message}"))
