"""Parses the command line and hands over to one command's module."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bzlyard import __version__
from bzlyard.base.errors import EXIT_CANNOT_RUN, UserError
from bzlyard.cli.options import add_global_options
from bzlyard.cli.output import note
from bzlyard.graph.static.spawning import evaluators_ahead
from bzlyard.vcs.journal_folder import journal_folder

# Each module `bzlyard.cli.NAME` has `configure(parser)`, which sets the default `run(args) -> int`.
_COMMANDS = {
    "ci": "run the checks and the tests that a change affects, each on its pool",
    "shards": "size a job's shards, and merge their reports into one verdict",
    "history": "show flaky and slow tests, and the use of pools, from earlier runs",
    "affected": "list the targets and tests that a change affects",
    "trace": "record which functions each test executes, to select by them",
    "deps": "find and fix missing and unused dependencies",
    "doctor": "show what loads, what is uncertain, and what would help most",
    "fetch": "bring pinned repositories into the cache, so that the graph and the lint see them",
    "bump": "move pins to newer versions, rebase their patches and test the result",
    "patches": "check the patches of the pins",
    "pins": "list and check the pins of outside dependencies",
    "pools": "assign tests to remote-execution pools, and check their tags",
    "rbe": "run a local remote-execution cluster, with workers for each pool",
    "sync": "bring a fork up to date with its upstream",
    "targets": "list targets",
}
_LOADING_COMMANDS = frozenset(("affected", "ci", "deps", "targets"))
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit code."""
    # A graph is many small objects with no cycles; collecting while it loads only costs time.
    gc.set_threshold(1_000_000, 50, 100)
    atexit.register(gc.freeze)  # The same holds for the collections at exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results quote a checkout's text, which the locale of a bare CI machine cannot encode.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        is_importing = argv is None and not _LOADING_COMMANDS.isdisjoint(words)
        with evaluators_ahead() if is_importing else contextlib.nullcontext():
            args = _parse(words)
            _repair_after_kill(Path(args.directory))
            code: int = args.run(args)
        sys.stdout.flush()
    except UserError as error:
        note(f"error: {error}")
        return EXIT_CANNOT_RUN
    except KeyboardInterrupt:
        note("interrupted")
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except OSError as error:
        note(f"error: {error.filename or 'system call failed'}: {error.strerror or error}")
        return EXIT_CANNOT_RUN
    except Exception as error:
        # Python's own exit code, 1, would tell a bot that tests failed.
        if os.environ.get("BZLYARD_DEBUG"):
            raise
        note(f"internal error: {error!r}; set BZLYARD_DEBUG=1 for the traceback")
        return EXIT_CANNOT_RUN
    return code


def _repair_after_kill(start: Path) -> None:
    if os.path.exists(journal_folder(start).journal):
        from bzlyard.vcs.transaction import repair

        if report := repair(start):
            note(report)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bzlyard",
        description="Build and test infrastructure for Bazel monorepos.",
        epilog="Exit codes: 0 clean, 1 tests failed, 2 could not run, 3 findings.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"bzlyard {__version__}")
    add_global_options(parser, top=True)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in argv:
            add_global_options(command)
            importlib.import_module(f"bzlyard.cli.{name}").configure(command)
    args, unknown = parser.parse_known_args(argv)
    args.unknown = unknown
    # argparse stops collecting patterns at the first flag, and leaves the later ones here.
    if hasattr(args, "patterns"):
        args.patterns = [*args.patterns, *filter(_is_pattern, unknown)]
        args.unknown = [word for word in unknown if not _is_pattern(word) and word != "--"]
    if args.unknown and not getattr(args, "accepts_unknown", False):
        from bzlyard.base.secrets import mask_flags

        parser.error(f"unrecognized arguments: {' '.join(mask_flags(args.unknown))}")
    return args


def _is_pattern(word: str) -> bool:
    return word.removeprefix("-").startswith(("//", "@", ":"))
