"""Which of Bazel's flags can change what a run finds."""

import re
from collections.abc import Iterable

from bzlyard.base.secrets import fingerprint_flags

# The flags that say where, how fast, how often or how verbosely Bazel works, and not on what.
_NEUTRAL_FLAG = re.compile(
    r"""-[jks](=.*)? | --(no)?(experimental_|incompatible_)?(
      announce_rc | bes_\w+ | build_event_\w+ | build_metadata | cache_test_results | color
    | convenience_symlinks | credential_helper\w* | curses | disk_cache\w* | execution_log_\w+
    | flaky_test_attempts | google_\w+ | grpc_\w+ | invocation_id | jobs | keep_going
    | local_\w*(resources|jobs) | profile | remote_(?!default_)\w+ | repository_cache
    | runs_per_test\w* | sandbox_base | sandbox_debug | show_\w+ | subcommands | symlink_prefix
    | test_keep_going | test_output | test_summary | tls_\w+ | ui_\w+ | verbose_failures
    )(=.*)?""",
    re.VERBOSE | re.DOTALL,
)
_CHOOSES_TARGETS = re.compile(r"--(no)?(test_\w+_filters|build_tag_filters|build_tests_only)\b")


def deciding_flags(flags: Iterable[str]) -> list[str]:
    """The flags that can change a result. A masked value keeps only a short fingerprint."""
    return [flag for flag in fingerprint_flags(list(flags)) if not _NEUTRAL_FLAG.fullmatch(flag)]


def configuring_flags(flags: Iterable[str]) -> list[str]:
    """Those that can change the result of one test, less those that choose which tests run."""
    return [flag for flag in deciding_flags(flags) if not _CHOOSES_TARGETS.match(flag)]
