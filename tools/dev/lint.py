"""`./dev lint`: every linter runs, even after one has failed."""

import fnmatch
import os
import subprocess
import sys

from dev import layers
from dev.layout import ROOT, call

_STARLARK = ("BUILD", "*.BUILD", "*.bazel", "*.bzl", "WORKSPACE", "WORKSPACE.bzlmod")
_SOURCE_ROOTS = ("benchmarks/", "ci/", "compiler/", "rbe/", "tools/")


def _files() -> list[str]:
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT
    )
    return sorted({name for name in os.fsdecode(listing).split("\0") if (ROOT / name).is_file()})


def lint(fix: bool) -> int:
    """Checks the repository; with `fix`, first repairs what the linters can."""
    files = _files()
    sources = [name for name in files if name.endswith(".py") and name.startswith(_SOURCE_ROOTS)]
    starlark = [
        name
        for name in files
        if any(fnmatch.fnmatchcase(os.path.basename(name), pattern) for pattern in _STARLARK)
    ]
    # Fragments that the static loader joins and evaluates: Bazel's lint rules do not apply.
    fragments = [name for name in files if name.endswith(".star")]
    if fix:
        call("ruff", "check", "--quiet", "--fix-only")
        call("ruff", "format", "--quiet")
        call("buildifier", "-mode=fix", *starlark, *fragments)
    checks = {
        "ruff check": ["ruff", "check", "--quiet", "--output-format=concise"],
        "ruff format": ["ruff", "format", "--quiet", "--check", "--output-format=concise"],
        "mypy": ["mypy", "--strict", *sources],
        "buildifier": ["buildifier", "-mode=check", "-lint=warn", *starlark],
        "buildifier (.star)": ["buildifier", "-mode=check", *fragments],
    }
    failed = [name for name, command in checks.items() if call(*command)]
    if violations := list(layers.violations(ROOT)):
        print(*violations, sep="\n", file=sys.stderr)
        failed.append("layers")
    print(f"lint: {', '.join(failed)} failed" if failed else "lint: clean", file=sys.stderr)
    return 1 if failed else 0
