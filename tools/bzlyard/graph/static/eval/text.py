"""Lexical work on Starlark source, for what must not depend on a parser's recursion."""

import json
import re
from collections.abc import Iterator

_STRING = "|".join(
    rf"{quote * 3}(?:[^\\{quote}]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}"
    rf"|{quote}(?:[^\\{quote}\n]++|\\.)*+{quote}"
    for quote in "\"'"
)
_NESTING = rf"{_STRING}|\#[^\n]*|\\\n|(?P<open>[(\[{{])|(?P<close>[)\]}}])"
_STATEMENT_TOKENS = re.compile(rf"{_NESTING}|(?P<start>\n(?=[^\s\#])(?!else\b|elif\b))", re.DOTALL)
_INDENT_TOKENS = re.compile(rf"{_NESTING}|(?P<tab>\n *\t[ \t]*+(?=[^\n\#]))", re.DOTALL)
_TAB_TOKENS = re.compile(rf"{_STRING}|\#[^\n]*|(\t|\f)", re.DOTALL)


def quote(text: str) -> str:
    """A Starlark string literal."""
    return json.dumps(text, ensure_ascii=False)


def statements(text: str) -> Iterator[tuple[int, str]]:
    """Yields each top-level statement with its first line."""
    depth, start, line = 0, 0, 1
    for token in _STATEMENT_TOKENS.finditer(text):
        if token.lastgroup == "open":
            depth += 1
        elif token.lastgroup == "close":
            depth -= 1
        elif token.lastgroup == "start" and depth <= 0:
            yield line, text[start : token.end()]
            line += text.count("\n", start, token.end())
            start = token.end()
    yield line, text[start:]


def without_tabs(text: str) -> str:
    """Bazel takes tabs between tokens; the interpreter takes none."""
    if "\t" not in text and "\f" not in text:
        return text
    return _TAB_TOKENS.sub(lambda found: "    " if found[1] else found[0], text)


def strings(text: str) -> Iterator[re.Match[str]]:
    """Each string literal, without its prefix."""
    return (found for found in _TAB_TOKENS.finditer(text) if found[0][0] in "\"'")


def indenting_tab(text: str) -> int:
    """The first line of a statement that is indented with a tab; 0 if there is none."""
    depth = 0
    for token in _INDENT_TOKENS.finditer(text):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if token.lastgroup == "tab" and depth <= 0:
            return text.count("\n", 0, token.end()) + 1
    return 0
