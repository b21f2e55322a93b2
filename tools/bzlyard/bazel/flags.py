"""Bazel's command-line flags: telling them from patterns, and finding the value that wins."""

from collections.abc import Iterator, Sequence

from bzlyard.base.errors import UserError

_SHORT = {"-c": "--compilation_mode", "-j": "--jobs"}

# Bazel's own table of flags needs a server. These two settle the cases where the next word could
# be either a value or a pattern; for any other flag the word's shape decides.
_TAKES_VALUE = frozenset(
    """action_env aspects build_tag_filters compilation_mode config conlyopt copt crosstool_top
    cxxopt define extra_execution_platforms extra_toolchains flaky_test_attempts host_copt
    host_crosstool_top host_cxxopt host_linkopt host_platform instrumentation_filter jobs linkopt
    per_file_copt platforms profile remote_executor repo_env run_under runs_per_test
    target_environment test_arg test_env test_filter test_lang_filters test_size_filters
    test_tag_filters test_timeout_filters deleted_packages flag_alias inject_repository
    override_module override_repository platform_mappings registry
    fdo_profile workspace_status_command""".split()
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


def takes_value(flag: str) -> bool:
    """Whether Bazel is known to read the next word as the value of `flag`."""
    return flag in _SHORT or (flag.startswith("--") and flag[2:] in _TAKES_VALUE)


def is_known(flag: str) -> bool:
    """Whether `flag` is surely Bazel's. Most of its flags are not listed here."""
    return takes_value(flag) or (flag.startswith("--") and flag[2:] in _SWITCHES)


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the flags, each as one `--name=value` word, and the target patterns."""
    joined = list(joined_words(words))
    return [w for w, is_flag in joined if is_flag], [w for w, is_flag in joined if not is_flag]


def joined_words(words: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Joins each flag to its value, and tells of each result whether it is a flag."""
    pending = [word for word in reversed(words) if word != "--"]
    while pending:
        word = pending.pop()
        if not word.startswith("-") or is_pattern(word):
            yield word, False
        elif pending and _is_value(word, pending[-1]):
            yield f"{_SHORT.get(word, word)}={pending.pop()}", True
        else:
            yield word, True


def is_pattern(word: str) -> bool:
    """Whether a word looks like a target pattern, or like one that is subtracted."""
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
    return not word.startswith("-") and not is_pattern(word)


def refuse_reserved(flags: Sequence[str]) -> None:
    """Refuses the flags through which bzlyard itself talks to Bazel."""
    for flag in flags:
        if (name := flag.partition("=")[0]) in _RESERVED:
            raise UserError(f"bzlyard sets {name} itself; {_RESERVED[name]}")


def last_value(flags: Sequence[str], name: str) -> str | None:
    """The value that wins for `--name`, or None if it is never given."""
    prefix = f"--{name}="
    return next((flag[len(prefix) :] for flag in reversed(flags) if flag.startswith(prefix)), None)


def values(flags: Sequence[str], name: str) -> list[str]:
    """Every value of a flag that may be given many times."""
    prefix = f"--{name}="
    return [flag[len(prefix) :] for flag in flags if flag.startswith(prefix)]


def is_on(flags: Sequence[str], name: str) -> bool | None:
    """The state that wins for the switch `--name`, or None if it is never given."""
    for flag in reversed(flags):
        key, _, value = flag.partition("=")
        if key in (f"--{name}", f"--no{name}"):
            return key == f"--{name}" and value.lower() not in ("0", "f", "false", "n", "no")
    return None
