"""A cursor over HLO text, which reads tokens and shapes."""

import re
from typing import NoReturn

from hlokit.ir import dtypes
from hlokit.ir.errors import HloError, Location
from hlokit.ir.shapes import Shape

MAX_RANK = 32  # NumPy has 64 dimensions, and a window doubles the rank.
MAX_TUPLE_DEPTH = 64

_SPACE = re.compile(r"(?:\s+|(?://|(?<![^\n])#)[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_NAME = re.compile(r"%?([A-Za-z_][\w.\-]*)", re.ASCII)
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_BRACKET = re.compile(_STRING + r'|/\*.*?(?:\*/|\Z)|[\[\](){}"]', re.DOTALL)
_WORD = re.compile(_STRING + r'|(?:[^\s,\[\](){}"/]|/(?![/*]))++', re.DOTALL)
_FLAT_VALUE = re.compile(r'(?:[\w.\-]++|\{(?:[^\[\](){}"/]++|' + _STRING + r")*+\})(?=[,\s])")
# After a space, a brace opens a layout only if a number or a colon follows; else it opens a body.
_ARRAY = re.compile(
    r"([a-z][a-z0-9]*)\s*\[([^\[\]]*)\](?:(?:\s+(?=\{\s*[\d:]))?\{([\d,\s]*)(?::([^{}]*))?\})?"
)
_SHAPE_START = re.compile(r"\(|b\(|[a-z][a-z0-9]*\s*\[")
_DIMENSION = re.compile(r"\s*(?:(<=)?\s*([0-9]{1,19})|(\?))\s*")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Scanner:
    """Between calls the cursor rests on the first character of a token."""

    def __init__(self, text: str, path: str) -> None:
        self.text = text
        self.path = path
        self.position = 0
        self._shapes: dict[str, Shape] = {}
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def location(self, position: int | None = None) -> Location:
        offset = self.position if position is None else position
        if offset >= len(self.text):
            offset = len(self.text.rstrip())
        return Location(self.path, self.text, offset)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise HloError(message, self.location(position))

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}" + (", but the text ends here" if self.at_end else ""))

    def peek(self, token: str) -> bool:
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        found = self.text.startswith(token, self.position)
        if found:
            self.move_to(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(f"'{token}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.move_to(found.end())
        return found

    def name(self, what: str = "a name") -> str:
        return (self.match(_NAME) or self.expected(what))[1]

    def closing(self, start: int) -> int:
        """The position after the bracket that closes the one at `start`."""
        closers: list[str] = []
        for found in _BRACKET.finditer(self.text, start):
            token = found[0]
            if token in _CLOSERS:
                closers.append(_CLOSERS[token])
            elif token == '"':
                self.fail("this string is never closed", found.start())
            elif len(token) == 1:
                if token != closers[-1]:
                    self.fail(f"expected '{closers[-1]}'", found.start())
                closers.pop()
                if not closers:
                    return found.end()
        self.fail(f"this '{self.text[start]}' is never closed", start)

    def value(self) -> str:
        """Words, strings and bracketed groups with no space between them, verbatim."""
        if flat := self.match(_FLAT_VALUE):  # The common case, in one step.
            return flat[0]
        start = end = self.position
        while end < len(self.text):
            if self.text[end] in _CLOSERS:
                end = self.closing(end)
            elif word := _WORD.match(self.text, end):
                end = word.end()
            else:
                break
        if end == start:
            self.expected("a value")
        self.move_to(end)
        return self.text[start:end]

    @property
    def at_shape(self) -> bool:
        return _SHAPE_START.match(self.text, self.position) is not None

    def shape(self, depth: int = 0) -> Shape:
        """shape ::= '(' shape, ... ')' | 'b(' shape ')' | type '[' size, ... ']' layout?"""
        if depth > MAX_TUPLE_DEPTH:
            self.fail(f"tuples nest more than {MAX_TUPLE_DEPTH} deep")
        if found := self.match(_ARRAY):
            if found[0] not in self._shapes:
                self._shapes[found[0]] = self._array(found)
            return self._shapes[found[0]]
        kind = "buffer" if self.accept("b(") else "tuple"
        if kind == "tuple" and not self.accept("("):
            self.expected("a shape such as f32[2,3]")
        elements = []
        while not self.accept(")"):
            elements.append(self.shape(depth + 1))
            if not self.accept(",") and not self.peek(")"):
                self.expected("',' or ')'")
        return Shape(kind, elements=tuple(elements))

    def _array(self, found: re.Match[str]) -> Shape:
        dtype, sizes, layout, suffix = found.groups()
        if dtype not in dtypes.NAMES and dtype not in ("token", "opaque"):
            self.fail(f"unknown element type '{dtype}'", found.start())
        dims, dynamic = [], []
        sizes = re.sub(r"/\*.*?(?:\*/|$)", "", sizes)
        for size in sizes.split(",") if sizes.strip() else ():
            parts = _DIMENSION.fullmatch(size)
            if not parts or int(parts[2] or 0) >= 2**63:
                self.fail("a dimension must be a number from 0 to 2^63 - 1", found.start(2))
            dims.append(int(parts[2] or 0))
            dynamic.append(parts[1] or parts[3] or "")
        if len(dims) > MAX_RANK:
            self.fail(f"a shape may have at most {MAX_RANK} dimensions", found.start(2))
        order = tuple(map(int, re.findall(r"\d{1,9}", layout or "")))
        if order and sorted(order) != list(range(len(dims))):
            self.fail(f"the layout must list each of {len(dims)} dimensions once", found.start(3))
        marks = tuple(dynamic) if any(dynamic) else ()
        return Shape(dtype, tuple(dims), order, layout_suffix=suffix or "", dynamic=marks)
