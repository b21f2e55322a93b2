"""The flags under which a trace holds."""

import re
from collections.abc import Sequence
from pathlib import Path

from bzlyard.base.secrets import mask_flag
from bzlyard.bazel.rc import effective_flags

# These choose which tests run, where, and what is printed. Any other flag may change what they do.
_NEUTRAL = re.compile(
    r"""-[jks]$|--(?:no)?(?:experimental_)?(?:
        announce_rc | auth_\w+ | bes_\w+ | build_event_\w+ | build_metadata | build_tag_filters
      | build_tests_only | cache_test_results | color | convenience_symlinks | credential_helper\w*
      | curses | disk_cache\w* | distdir | execution_log_\w+ | flaky_test_attempts | google_\w+
      | grpc_\w+ | invocation_id | jobs | keep_going | loading_phase_threads | local_\w*resources
      | local_test_jobs | lockfile_mode | profile | progress_\w+ | remote_(?!default_)\w+
      | repository_cache | runs_per_test\w* | sandbox_debug | show_\w+ | subcommands
      | test_(?:keep_going|lang_filters|output|size_filters|summary|tag_filters|timeout\w*)
      | symlink_prefix | test_verbose_timeout_warnings | tls_\w+ | ui_\w+ | verbose_failures
    )(?:=|$)""",
    re.VERBOSE,
)


def configuration_of(root: Path, flags: Sequence[str]) -> tuple[str, ...]:
    """What Bazel ends up with here, less secrets and the place of the checkout."""
    kept = [flag for flag in effective_flags(root, flags) if not _NEUTRAL.match(flag)]
    words = [mask_flag(flag).replace(str(root), "%workspace%") for flag in kept]
    return tuple(word.encode(errors="backslashreplace").decode() for word in words)


def difference(recorded: Sequence[str], current: Sequence[str]) -> str:
    """Names what tells two configurations apart; empty if nothing does."""
    for word in recorded:
        if word not in current:
            return f"it was recorded with {word}"
    for word in current:
        if word not in recorded:
            return f"it was recorded without {word}"
    return "" if list(recorded) == list(current) else "it was recorded with flags in another order"
