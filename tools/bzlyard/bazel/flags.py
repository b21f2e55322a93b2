"""Bazel's command-line flags: telling them from patterns, and finding what they come to."""

import contextlib
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode, read_bytes

_SHORT = {"-c": "--compilation_mode", "-j": "--jobs"}
_IMPORT = re.compile(r"""^\s*(?:try-)?import\s+["']?%workspace%/([^\s"']+)""", re.M)
_MAX_IMPORTS = 100

# Bazel's own table of flags needs a server. These two settle the cases where the next word could
# be either a value or a pattern; for any other flag the word's shape decides.
_TAKES_VALUE = frozenset(
    """action_env aspects build_tag_filters compilation_mode config conlyopt copt crosstool_top
    cxxopt define extra_execution_platforms extra_toolchains flaky_test_attempts host_copt
    host_crosstool_top host_cxxopt host_linkopt host_platform instrumentation_filter jobs linkopt
    per_file_copt platforms profile remote_executor repo_env run_under runs_per_test
    target_environment test_arg test_env test_filter test_lang_filters test_size_filters
    test_tag_filters test_timeout_filters""".split()
)
_SWITCHES = frozenset(
    """announce_rc build build_tests_only cache_test_results enable_bzlmod keep_going sandbox_debug
    stamp subcommands test_keep_going test_verbose_timeout_warnings
    verbose_failures""".split()
)
_RESERVED = {
    "--build_event_json_file": "use --build_event_binary_file for a copy of your own",
    "--target_pattern_file": "give the patterns as arguments or in a job",
}

_RC_COMMANDS = ("always", "common", "build", "test")
_MAX_RC_STEPS = 100_000


def takes_value(flag: str) -> bool:
    """Whether Bazel is known to read the next word as the value of `flag`."""
    return flag in _SHORT or (flag.startswith("--") and flag[2:] in _TAKES_VALUE)


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the flags, each as one `--name=value` word, and the target patterns."""
    flags: list[str] = []
    patterns: list[str] = []
    pending = [word for word in reversed(words) if word != "--"]
    while pending:
        word = pending.pop()
        if not word.startswith("-") or _is_pattern(word):
            patterns.append(word)
        elif pending and _is_value(word, pending[-1]):
            flags.append(f"{_SHORT.get(word, word)}={pending.pop()}")
        else:
            flags.append(word)
    return flags, patterns


def _is_pattern(word: str) -> bool:
    body = word.removeprefix("-")
    if body.startswith("-"):
        return False
    return body.startswith(("//", "@", ":")) or body.endswith(("...", ":all", ":*"))


def _is_value(flag: str, word: str) -> bool:
    if takes_value(flag):
        return True
    if "=" in flag or not flag.startswith("--") or flag[2:] in _SWITCHES:
        return False
    if flag.startswith(("--no", "--//", "--@")):
        return False
    return not word.startswith("-") and not _is_pattern(word)


def refuse_reserved(flags: Sequence[str]) -> None:
    """Refuses the flags through which bzlyard itself talks to Bazel."""
    for flag in flags:
        if (name := flag.partition("=")[0]) in _RESERVED:
            raise UserError(f"bzlyard sets {name} itself; {_RESERVED[name]}")


def last_value(flags: Sequence[str], name: str) -> str | None:
    """The value that wins for `--name`, or None if it is never given."""
    prefix = f"--{name}="
    return next((flag[len(prefix) :] for flag in reversed(flags) if flag.startswith(prefix)), None)


def effective_flags(root: Path, flags: Sequence[str]) -> list[str]:
    """The flags that `bazel test FLAGS` ends up with, once rc files and configs are expanded.

    It reads the system's, the workspace's and the user's rc file. What Bazel would refuse, such as
    an unknown config, is left for Bazel to report.
    """
    sections: dict[str, list[str]] = defaultdict(list)
    seen: set[Path] = set()
    for path in (Path("/etc/bazel.bazelrc"), root / ".bazelrc", Path("~/.bazelrc").expanduser()):
        for section, *words in _rc_lines(root, path, seen):
            sections[section] += split_words(words)[0]

    def section_flags(suffix: str) -> list[str]:
        return [flag for command in _RC_COMMANDS for flag in sections[command + suffix]]

    found: list[str] = []
    stack: list[tuple[str, tuple[str, ...]]]
    stack = [(flag, ()) for flag in reversed([*section_flags(""), *flags])]
    for _ in range(_MAX_RC_STEPS):
        if not stack:
            return found
        flag, inside = stack.pop()
        if flag in ("--enable_platform_specific_config", "--enable_platform_specific_config=true"):
            flag = f"--config={'macos' if sys.platform == 'darwin' else sys.platform}"
        if not flag.startswith("--config="):
            found.append(flag)
        elif (name := flag.partition("=")[2]) not in inside:
            stack += [(more, (*inside, name)) for more in reversed(section_flags(f":{name}"))]
    raise UserError(f"the configs expand to more than {_MAX_RC_STEPS} flags", ".bazelrc")


def rc_files(root: Path) -> Iterator[str]:
    """.bazelrc and all that it imports from the workspace. Each is read after it is yielded."""
    names = [".bazelrc"]
    for name in names:
        yield name
        with contextlib.suppress(OSError, ValueError):
            found = _IMPORT.findall(decode(read_bytes(root / name)))
            names += [n for n in found if n not in names][: _MAX_IMPORTS - len(names)]


def _rc_lines(root: Path, path: Path, seen: set[Path], depth: int = 0) -> Iterator[list[str]]:
    try:
        if (path := path.resolve()) in seen or depth > 100:
            return
        seen.add(path)
        text = decode(read_bytes(path, 2**20))
    except (OSError, ValueError, RuntimeError):
        return
    for line in text.replace("\\\n", "").split("\n"):
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            words = line.split()
        if len(words) == 2 and words[0] in ("import", "try-import"):
            imported = root / words[1].replace("%workspace%", str(root))
            yield from _rc_lines(root, imported, seen, depth + 1)
        elif words:
            yield words
