"""Keeps credentials out of plans, output and reports.

Names cannot be trusted to show a secret. So the value of every `--*_env` and `--*_header` flag is
one, whatever its name. Elsewhere a wide rule applies: any name that holds one of `_SECRET_WORDS`.
"""

import functools
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MASK = "***"
TOKEN_VARIABLES = (
    *("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GH_ENTERPRISE_TOKEN"),
    *("BZLYARD_HISTORY", "PGPASSWORD"),  # The history's address and password.
)
"""The credentials that are meant for bzlyard itself. Its child processes lose them."""

_SECRET_WORDS = r"(?:token|secret|pass|key|auth(?!or(?!i[sz]))|credential)"
_NAME_END = rf"{_SECRET_WORDS}[\w.-]{{0,80}}"
_OPTION = rf"-{{1,2}}[\w.-]{{0,80}}?{_NAME_END}"

# In each pattern, group 1 is kept and group 2 is the secret.
_ENV = r"(--\w{1,40}_env[= ]['\"]?[^\s=-][^\s=]{0,200}=)"
_HEADER = r"(--\w{1,40}_headers?[= ]['\"]?(?:[\w.-]{1,80}(?:=|: ?))?)"
_ASSIGNMENT = rf"({_NAME_END}=)(?!=)"
_URL = r"(://)((?:[^\s/:]{0,200}:(?!\d+/)[^\s'\"]{1,2000}|[^\s/?#'\"]{1,2000}))(?=@)"
_QUERY = rf"([?&](?:[\w.-]{{0,80}}?{_NAME_END}|sig|[\w-]{{0,20}}signature)=)([^\s&'\"]+)"
_SCHEME = r"(?:(?:Bearer|Basic|Token) )?"
_WORD = rf"(\"[^\"\n]{{1,2000}}\"|'[^'\n]{{1,2000}}'|{_SCHEME}[^\s'\"]+)"
_NEXT_ARGUMENT = rf"((?<![\w-]){_OPTION}['\"]?,?[ \t]+['\"]?(?:--test_arg[= ])?)(?!--)([^\s'\"]+)"
# As in YAML, JSON and headers. Test summaries, exceptions, labels and code are none of these.
_KEY = rf"(?!pass(?:ed|es|ing)?\b){_SECRET_WORDS}[\w-]{{0,80}}(?<!error)(?<!exception)"
_QUOTE = r"\\?['\"]"
_VALUE = rf"(?!//|@|=)({_SCHEME}[^\s'\"(]{{6,}}+)(?!\()"
_FIELD = (
    rf"({_KEY}(?:(?:{_QUOTE}\]?)? {{0,8}}(?::=?|=>?)[ \t]++|{_QUOTE}(?::|, ?(?={_QUOTE})))"
    rf"(?:b?{_QUOTE})?){_VALUE}"
)
_TIGHT_FIELD = rf"((?<![\w/:.@-])[\w-]{{0,80}}?{_KEY}:)(?![:/]){_VALUE}"
_ELEMENT = rf"({_KEY}>)([^\s<]{{1,2000}})(?=</)"
_BEARER = r"(\bBearer )([\w.~+/=-]{8,})"
_PRIVATE_KEY = r"(-----BEGIN [A-Z ]{0,40}PRIVATE KEY-----\s*)([\w+/=\s]+\w=*)"

_IN_FLAG = (r"\A(--\w+_env[= ][^=]*=)(.+)", rf"\A{_HEADER}(.+)", _URL, _QUERY)
# In a flag, a secret runs to the end.
_NAMED_IN_FLAG = (
    rf"({_NAME_END}=)(?!\*\*\*&)(.+)",
    rf"({_OPTION} +)(?!--)(.+)",
    rf"\A(--define[= ][^=]*?{_SECRET_WORDS}[^=]*=)(.+)",
    rf"\A(--(?:define|test_arg)[= ](?!.*//).*?{_KEY}(?:{_QUOTE})?: ?)(?!:)(.+)",
)
_STRUCTURED = (_FIELD, _TIGHT_FIELD, _ELEMENT, _BEARER, _PRIVATE_KEY)
_NAMED_IN_TEXT = (_ASSIGNMENT + _WORD, _NEXT_ARGUMENT, *_STRUCTURED)
_IN_TEXT = (_ENV + _WORD, _HEADER + _WORD, _URL, _QUERY, *_NAMED_IN_TEXT)
_TAKES_VALUE = r"--(?:\w+_header|(?!\w*strict)\w+_env|define|test_arg)"
_ANNOUNCES_SECRET = rf"--test_arg=[\w.-]*?{_NAME_END}[=:]?"
# What these hold is no secret, and is part of nearly every path or message.
_PLAIN_VARIABLES = r"HOME|PWD|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_\w+|TMP(?:DIR)?|\w*PATH"
_PLAIN_VALUES = frozenset({"true", "false", "none", "null", "auto", MASK})
_MIN_ANYWHERE = 6
_MIN_AS_WORD = 4


class _Flag(NamedTuple):
    masked: str
    secrets: list[str]


def mask_flag(flag: str) -> str:
    """One flag or address without its secrets. For a whole command line, use `mask_flags`."""
    return _read_flag(flag).masked


def mask_flags(flags: Sequence[str]) -> list[str]:
    """A command line without its secrets, those in the argument after their name included."""
    return [flag.masked for flag in _read_flags(flags)]


def fingerprint_flags(flags: Sequence[str]) -> list[str]:
    """As `mask_flags`, for flags that are stored and compared: other values give other words.

    Each masked flag gets 16 bits of a checksum, which is too little to recover a secret from.
    """
    return [
        masked if masked == flag else f"{masked}#{zlib.crc32(os.fsencode(flag)) & 0xFFFF:04x}"
        for flag, masked in zip(flags, mask_flags(flags), strict=True)
    ]


def credentials(flags: Sequence[str] = ()) -> dict[str, str]:
    """By the name of a variable here or in `flags`: its value if the name is a secret one, or else
    the login of an address in it.
    """
    assigned = (re.fullmatch(r"--\w+_env=([^=]+)=(.*)", flag, re.DOTALL) for flag in flags)
    variables = {**os.environ, **{found[1]: found[2] for found in assigned if found}}
    secrets = {}
    for name, value in variables.items():
        if name in TOKEN_VARIABLES or _regex(_SECRET_WORDS).search(name):
            secrets[name] = value
        elif "://" in value and (login := _regex(_URL).search(value)):
            secrets[name] = login[2]
    return {name: value for name, value in secrets.items() if len(value) >= _MIN_ANYWHERE}


class Masker:
    """Masks, in any text, the secrets of `flags` and of the environment, and what looks like one.

    A known value is masked wherever it stands if it has 6 characters, and as a whole word if it
    has 4. A shorter one would hide ordinary text, so it is masked only after its variable's name.
    """

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self._flags: list[str] = []
        self.add_flags(flags)

    def add_flags(self, more: Sequence[str]) -> None:
        """For flags that come to light later, such as those that a wrapper gives Bazel."""
        flags = self._flags = [*self._flags, *more]
        secrets = {secret for flag in _read_flags(flags) for secret in flag.secrets}
        secrets.update(credentials().values())
        pieces = {piece for secret in secrets for piece in _pieces(secret)}
        known = [
            re.escape(piece) if len(piece) >= _MIN_ANYWHERE else rf"(?<!\w){re.escape(piece)}(?!\w)"
            for piece in sorted(pieces, key=len, reverse=True)
            if len(piece) >= _MIN_AS_WORD and piece.lower() not in _PLAIN_VALUES
        ]
        known += [
            rf"(?<=\b{re.escape(found[1])}=){re.escape(found[2])}(?!\w)"
            for flag in flags
            if (found := re.fullmatch(r"--\w+_env=(\w+)=(.{1,3})", flag))
        ]
        self._known = re.compile("|".join(known)) if known else None

    def __call__(self, text: str) -> str:
        text = self._known.sub(MASK, text) if self._known else text
        for pattern in map(_regex, _IN_TEXT):
            text = pattern.sub(rf"\1{MASK}", text)
        return text


def _read_flags(flags: Sequence[str]) -> list[_Flag]:
    read: list[_Flag] = []
    name, is_announced = "", False
    for word in flags:
        flag = f"{name}={word}" if name else word
        masked, secrets = _read_flag(flag)
        if flag.startswith("--test_arg="):
            value = flag.removeprefix("--test_arg=")
            if is_announced and not value.startswith("--"):
                masked, secrets = f"--test_arg={MASK}", [value]
            is_announced = _regex(_ANNOUNCES_SECRET).fullmatch(flag) is not None
        read.append(_Flag(masked.removeprefix(f"{name}=") if name else masked, secrets))
        name = flag if re.fullmatch(_TAKES_VALUE, flag) else ""
    return read


def _read_flag(flag: str) -> _Flag:
    secrets = []
    inherited = re.fullmatch(r"--\w+_env=(\w+)", flag)
    if inherited and not re.fullmatch(_PLAIN_VARIABLES, inherited[1]):
        secrets.append(os.environ.get(inherited[1], ""))
    # Most flags have no such word, and so spare the time to compile the patterns.
    is_named = _regex(rf"{_SECRET_WORDS}|bearer").search(flag)
    for pattern in map(_regex, _NAMED_IN_TEXT if is_named else ()):
        secrets += [found[2] for found in pattern.finditer(flag)]
    named = (*_NAMED_IN_FLAG, *_STRUCTURED) if is_named else ()
    for pattern in map(_regex, (*_IN_FLAG, *named)):
        secrets += [found[2] for found in pattern.finditer(flag)]
        flag = pattern.sub(rf"\1{MASK}", flag)
    return _Flag(flag, secrets)


def _pieces(secret: str) -> Iterator[str]:
    """A secret, the parts of it that a program may print alone, and the ways to escape it."""
    import json
    from urllib.parse import quote

    yield from (secret, *map(str.strip, secret.splitlines()))
    yield from (repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(os.fsencode(secret), safe=""))
    if found := re.fullmatch(r"(?:Bearer|Basic|Token) (.+)|[\w.@-]*:(?!//)(\S+)", secret, re.I):
        yield found[1] or found[2]
    for pattern in (_URL, _QUERY):
        yield from (found[2].rpartition(":")[2] for found in _regex(pattern).finditer(secret))


@functools.cache
def _regex(pattern: str) -> re.Pattern[str]:
    """Compiles on first use: every command imports this module, and most mask nothing."""
    return re.compile(pattern, re.IGNORECASE | re.DOTALL)
