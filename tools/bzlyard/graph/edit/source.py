"""A text file as written, and splices of it. For Starlark, also where each syntax node lies."""

import ast
import codecs
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.graph.syntax import parse

_LINE_END = re.compile(r"\r\n?|\n")
_STRING_OPENING = re.compile(r"""([rR]?)('{3}|"{3}|'|")""")
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


class Edit(NamedTuple):
    """Replaces `Source.text[start:end]`. Each `\\n` of `text` becomes the file's line end."""

    start: int
    end: int
    text: str


class Source:
    """One version of a file. Nodes and edits belong to the version that they came from."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        try:
            self.text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError("the file is not UTF-8; save it as UTF-8", f"{path}:{line}") from None

    @cached_property
    def tree(self) -> ast.Module:
        """Raises UserError for a syntax error."""
        return parse(self.path, _LINE_END.sub("\n", self.text))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in _LINE_END.finditer(self.text)), len(self.text)]

    def line_start(self, line: int) -> int:
        """The offset of a line, counted from 1; past the last line, the end of the text."""
        return self._line_starts[min(line, len(self._line_starts)) - 1]

    def line(self, line: int) -> str:
        """A line without its line end."""
        return self.text[self.line_start(line) : self.line_start(line + 1)].rstrip("\r\n")

    def indent(self, line: int) -> str:
        text = self.line(line)
        return text[: len(text) - len(text.lstrip(" \t"))]

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        """Where a node starts and ends in `text`."""
        return (
            self._offset(node.lineno, node.col_offset),
            self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0),
        )

    def segment(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        """A node as it is written."""
        return self.text[slice(*self.span(node))]

    def apply(self, edits: Iterable[Edit]) -> "Source":
        """The version after the edits. Equal edits count once; others must not overlap."""
        pieces, position = [], 0
        for edit in sorted(dict.fromkeys(edits), key=lambda edit: edit[:2]):
            if edit.start < position:
                line = len(_LINE_END.findall(self.text, 0, edit.start)) + 1
                raise UserError("two edits overlap; edit it by hand", f"{self.path}:{line}")
            near = _LINE_END.search(self.text, edit.start) or _LINE_END.search(self.text)
            text = _LINE_END.sub(near[0] if near else "\n", edit.text)
            pieces += [self.text[position : edit.start], text]
            position = edit.end
        return self.with_text("".join([*pieces, self.text[position:]]))

    def with_text(self, text: str) -> "Source":
        """The version that has this text, with the byte order mark if this one has it."""
        mark = codecs.BOM_UTF8 if self.data.startswith(codecs.BOM_UTF8) else b""
        return Source(self.path, mark + text.encode())

    def _offset(self, line: int, utf8_column: int) -> int:
        return self.line_start(line) + len(self.line(line).encode()[:utf8_column].decode())


def string_value(node: ast.AST) -> str | None:
    """The value of a string literal; None for any other node."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def quote(value: str, mark: str = '"') -> str:
    """A string literal for any text, between the given quotation marks."""
    escapes = {**_ESCAPES, mark[0]: f"\\{mark[0]}"}
    body = (escapes.get(c) or (f"\\{ord(c):03o}" if c < " " else c) for c in value)
    return f"{mark}{''.join(body)}{mark}"


def quotation_mark(source: Source, node: ast.expr) -> str:
    """The marks that a string literal is written with; `"` for any other node."""
    opening = _STRING_OPENING.match(source.segment(node))
    return opening[2] if opening else '"'
