"""Has Bazel bring MODULE.bazel.lock up to date, in the environment that the job builds in."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.secrets import Masker, credentials
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.analysis import analyze_job
from bzlyard.bazel.flags import last_value, values
from bzlyard.bazel.invocation import PLAIN_OUTPUT, Listener
from bzlyard.bazel.program import find_bazel
from bzlyard.bazel.rc import effective_flags
from bzlyard.ci.jobs import Job
from bzlyard.graph.loading import absolute_patterns

LOCK_FILE = "MODULE.bazel.lock"
_UPDATE = "--lockfile_mode=update"
_TIMEOUT_SECONDS = 3600
_LOG_CHARACTERS = 6000


class Refreshed(NamedTuple):
    """The texts are masked, and empty where nothing went wrong."""

    extension_failure: str = ""
    """Why not every extension could be evaluated."""
    job_failure: str = ""
    """Why not even the modules and extensions that the job uses could be."""
    leak: str = ""
    """Why the new lock must not be kept, whatever the tests say."""


def uses_lock(root: Path, job: Job) -> bool:
    is_off = last_value(effective_flags(root, job.bazel_flags), "lockfile_mode") == "off"
    return (root / LOCK_FILE).is_file() and not is_off


def refresh_lock(workspace: Workspace, job: Job, *, will_build: bool) -> Refreshed:
    """Raises UserError if there is no Bazel.

    `bazel mod deps` reaches every extension and fetches little, but one extension that cannot run
    on this machine stops it, and it knows no `--action_env`. Analysing the job is exact, but
    fetches all that the job needs. So that follows only if it is needed, or will happen anyway.
    """
    flags = effective_flags(workspace.root, job.bazel_flags)
    mask = Masker(flags)
    done = _evaluate_extensions(workspace.root, flags)
    failure = mask(decode(done.stderr))[-_LOG_CHARACTERS:].strip() if done.code else ""
    if not (will_build or done.code or values(flags, "action_env")):
        return Refreshed()
    patterns = absolute_patterns(workspace, job.patterns)
    analysis = analyze_job(workspace.root, patterns, [*job.bazel_flags, _UPDATE], Listener())
    if analysis.signal:
        raise KeyboardInterrupt
    errors = [text for text in analysis.errors if "extension" in text or not analysis.completed]
    return Refreshed(failure, mask("\n".join(errors))[:_LOG_CHARACTERS])


def describe_leak(old: bytes, new: bytes, flags: Sequence[str]) -> str:
    """Bazel writes the value of every variable that an extension reads into the lock."""
    before, after = (list(_strings(data)) for data in (old, new))
    for name, secret in credentials(flags).items():
        if any(secret in text for text in after) and not any(secret in text for text in before):
            advice = "have a repository rule read it, and no extension; or pass --no-lock"
            return f"the new {LOCK_FILE} would hold the secret in {name}; {advice}"
    return ""


def _strings(lock: bytes) -> Iterator[str]:
    for literal in re.findall(rb'"(?:[^"\\]|\\.)*+"', lock):
        with contextlib.suppress(ValueError):
            yield json.loads(literal)


def _evaluate_extensions(root: Path, flags: Sequence[str]) -> process.Completed:
    try:
        bazel = find_bazel()
    except UserError as error:
        raise UserError(f"{error.message}; or pass --no-lock", LOCK_FILE) from None
    # `mod` reads no `build` line and refuses a build's flags. But of `common` lines in an rc file,
    # Bazel gives each command those that it knows.
    wanted = [*flags, *PLAIN_OUTPUT, "--keep_going", "--bes_backend="]
    words = [flag for flag in wanted if re.fullmatch(r"--(?!config=).*", flag)]
    escaped = (re.sub(r"""[\s"'#\\]""", r"\\\g<0>", word) for word in words)
    with tempfile.NamedTemporaryFile("w", prefix="bzlyard-", errors="surrogateescape") as rc:
        rc.writelines(f"common {word}\n" for word in escaped)
        rc.flush()
        command = [bazel, f"--bazelrc={rc.name}", "mod", "deps", "--enable_bzlmod", _UPDATE]
        return process.run(command, cwd=root, timeout=_TIMEOUT_SECONDS)
