"""usage: ./dev COMMAND [ARGS]

  setup           install what is missing into .venv (every command below does so first)
  ci [ARGS]       run `bzlyard ci ARGS` on this repository
  test [ARGS]     run `bazel test ARGS`, on all tests by default, and count the cases
  test rbe [--all] [ARGS]
                  run part of this repository, or all, on a local cluster; ARGS go to pytest
  lint [--fix]    run ruff, mypy and buildifier, and check the layers
  bazel ARGS      run Bazel
  pytest [ARGS]   run pytest without Bazel
  lock [ARGS]     resolve pyproject.toml into requirements_lock.txt; ARGS go to `uv pip compile`

`source .venv/bin/activate` puts bazel, bzlyard, pytest and the rest on PATH."""

import os
import sys
from typing import NoReturn

from dev import python_env
from dev.install import setup
from dev.layout import BIN, ROOT, DevError, environment
from dev.lint import lint
from dev.suite import run_cluster_tests, run_tests


def _become(program: str, *arguments: str) -> NoReturn:
    """Replaces this process, so that Ctrl-C and the exit code belong to the program."""
    os.execve(BIN / program, [str(BIN / program), *arguments], environment())


def _dispatch(argv: list[str]) -> int:
    match argv:
        case ["setup"]:
            setup()
            print("dev: ready; `source .venv/bin/activate` puts bazel on PATH", file=sys.stderr)
            return 0
        case ["ci", *arguments]:
            setup()
            _become("bzlyard", "-C", str(ROOT), "ci", *arguments)
        case ["test", "rbe", *arguments]:
            setup()
            return run_cluster_tests(arguments)
        case ["test", *arguments]:
            setup()
            return run_tests(arguments)
        case ["lint"] | ["lint", "--fix"]:
            setup()
            return lint(fix="--fix" in argv)
        case ["bazel" | "pytest", *_]:
            setup()
            _become(*argv)
        case ["lock", *arguments]:
            python_env.lock(arguments)
            setup()
            return 0
        case ["-h" | "--help" | "help"]:
            print(__doc__)
            return 0
        case _:
            print(__doc__, file=sys.stderr)
            return 2


def main(argv: list[str]) -> int:
    try:
        return _dispatch(argv)
    except (DevError, OSError) as error:
        print(f"dev: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
