"""Keeps credentials out of logs and reports."""

import os
import re
from collections.abc import Sequence

MASK = "***"
TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_ENTERPRISE_TOKEN")

_SECRET_NAME = r"[\w.-]{0,80}(?:token|secret|password|passwd|credentials?|api[_-]?key)"
# Group 1 of each is kept, and group 2 is the secret.
_HEADER = r"(--\w{1,40}_header[= ]['\"]?[\w-]{1,80}[=:])"
_VARIABLE = rf"(--(?:\w{{1,20}}_env[= ]|test_arg[= ]-{{0,2}})?{_SECRET_NAME}(?:_\w{{0,80}})?=)"
_URL = r"(://)((?:[^\s/:]{1,200}:(?!\d+/)[^\s'\"]{1,2000}|[^\s/?#'\"]{1,2000}))(?=@)"
_QUERY = rf"([?&](?:{_SECRET_NAME}|sig|[\w-]{{0,20}}signature)=)([^\s&'\"]+)"
_IN_FLAGS = [
    re.compile(p, re.I | re.S) for p in (f"{_HEADER}(.+)", f"{_VARIABLE}(.+)", _URL, _QUERY)
]
_WORD = r"((?:(?:Bearer|Basic) )?[^\s'\"]+)"
_IN_TEXT = [re.compile(p, re.I) for p in (_HEADER + _WORD, _VARIABLE + _WORD, _URL, _QUERY)]
# A shorter value would mask ordinary words wherever they stand.
_MIN_LITERAL = 6


def mask_flag(flag: str) -> str:
    """One flag without its header value, secret variable or URL credentials."""
    for pattern in _IN_FLAGS:
        flag = pattern.sub(rf"\1{MASK}", flag)
    return flag


class Masker:
    """Masks, in any text, the secrets that `flags` hold and all that is shaped like one."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        values = {os.environ.get(name, "").strip() for name in TOKEN_VARIABLES}
        for flag in flags:
            for found in filter(None, (pattern.search(flag) for pattern in _IN_FLAGS)):
                values |= {found[2], re.split("[ :]", found[2])[-1]}
            if inherited := re.fullmatch(rf"--\w+_env=({_SECRET_NAME}(_\w*)?)", flag, re.I):
                values.add(os.environ.get(inherited[1], ""))
        self._literals = sorted((v for v in values if len(v) >= _MIN_LITERAL), key=len)[::-1]

    def __call__(self, text: str) -> str:
        for literal in self._literals:
            text = text.replace(literal, MASK)
        for pattern in _IN_TEXT:
            text = pattern.sub(rf"\1{MASK}", text)
        return text
