"""Finds the sources whose line numbers a test may know, as an expected log or traceback does."""

import os
import re
from collections.abc import Callable

from bzlyard.base.errors import UserError
from bzlyard.trace.sources.outline import COMPILED_ENDINGS, HEADER_ENDINGS
from bzlyard.vcs.git import Git, failure_text

_STARTS = ('.py", line ', *(f"{end}:" for end in (".py", *COMPILED_ENDINGS, *HEADER_ENDINGS)))
_QUOTE = re.compile(rb'(?<![\w.+-])([\w.+-]++)(?::|", line )\d')


def quoted_files(git: Git, read: Callable[[str], bytes | None]) -> set[str]:
    """The names, without folders, that a tracked text other than Markdown has before a line."""
    # git finds fixed strings a hundred times faster than it does the whole pattern.
    done = git.attempt("grep", "-IlFz", "--no-color", *(f"-e{start}" for start in _STARTS))
    if done.code not in (0, 1):  # 1 says that there is none.
        raise UserError(f"git cannot search the checkout: {failure_text(done)}")
    paths = (path for path in os.fsdecode(done.stdout).split("\0")[:-1] if not path.endswith(".md"))
    names = {name.decode() for path in paths for name in _QUOTE.findall(read(path) or b"")}
    return {name for name in names if f"{name}:".endswith(_STARTS)}
