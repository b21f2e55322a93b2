"""Finds the includes of a C, C++ or CUDA file, and the `#if` conditions that each stands under."""

import codecs
import re

from msgspec import Struct

from bzlyard.deps.languages.cpp.conditions import evaluate
from bzlyard.deps.model import Import

QUOTED, ANGLED, COMPUTED, PROBED, OVERRIDABLE = range(5)
"""The forms: `"a.h"`, `<a.h>`, a macro's name, the argument of `__has_include`, and the name of a
macro that the file defines only under a condition, so that the command line may define it."""

_COMMENT = r"/\*[^*]*+\*++(?:[^/*][^*]*+\*++)*+/"
_GAP = rf"(?:[ \t\f\v]++|\\\n|{_COMMENT})*+"
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_PLAIN_INCLUDE = r'#include (?:"[^">\n\\]++"|<[^">\n\\]++>)(?=\n)'
# Everything that can hide a directive is a token, so that the search never starts inside one.
_TOKEN_PATTERN = (
    rf"\n({_PLAIN_INCLUDE}(?:\n++{_PLAIN_INCLUDE})*+)"
    rf"|\n{_GAP}#{_GAP}(\w++)((?:[^\n\\/\"]++|\\.|{_COMMENT}|{_STRING}|/(?!/)|\")*+)"
    rf"|//(?:[^\n\\]++|\\.)*+|{_COMMENT}|/\*.*"
    r'|"(?<=R")([^\s()\\"]{0,16})\(.*?(?:\)\4"|\Z)'
    rf"|{_STRING}|'(?<![\da-fA-F]')(?:[^'\\\n]|\\.[^'\n]{{0,8}})'"
)
_TOKEN = re.compile(_TOKEN_PATTERN.encode(), re.DOTALL)
_NOISE = re.compile(rf"({_STRING})|{_COMMENT}")
_OPERAND = re.compile(r'"([^"]+)"|<([^>]+)>')
_PROBE = re.compile(r'__has_include(?:_next)?\s*\(\s*["<]([^">]+)')
_DEFINITION = re.compile(r"(\w+)(.*)", re.DOTALL)
_GUARD = re.compile(r"!\s*defined\s*\(?\s*(\w+)\s*\)?")
_BEFORE_DIRECTIVE = (b"#", b"*/", b"\n", b"__has_")
_INCLUDES = ("include", "include_next", "import")
_TESTS = {"if": "{}", "ifdef": "defined({})", "ifndef": "!defined({})"}
_MAX_NESTING = 256
_LOOK_AHEAD = 500


class _Group(Struct):
    """One `#if` up to its `#endif`."""

    earlier: list[str] = []
    """The negations of the undecided tests of its earlier branches."""
    test: str = ""
    """The test of the present branch, if it is undecided."""
    taken: bool = False
    dead: bool = False


def scan(data: bytes) -> list[Import] | None:
    """Leaves out the includes that no build can reach, and those of the C++ standard library.

    A file is read as bytes, as a compiler does. None if it holds NULs, as UTF-16 does.
    """
    if b"\0" in data[:_LOOK_AHEAD]:
        return None
    head = data[: _end_of_includes(data)].removeprefix(codecs.BOM_UTF8)
    if b"\r" in head:
        head = head.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text = b"\n%b\n" % head
    state, line, counted = _State(), 0, 0
    for token in _TOKEN.finditer(text):
        includes, directive, operand, _ = token.groups()
        if includes is None and directive is None:
            continue
        position = token.start(1 if includes else 2)
        line += text.count(b"\n", counted, position)
        counted = position
        if includes:
            state.plain_includes(includes.decode(errors="replace").split("\n"), line)
        else:
            rest = operand.decode(errors="replace").replace("\\\n", "")
            rest = _NOISE.sub(lambda found: found[1] or " ", rest) if "/*" in rest else rest
            state.directive(directive.decode(), rest.strip(), line)
    return state.found


def _end_of_includes(data: bytes) -> int:
    """The offset after the last include. Most of a file follows it, and need not be scanned."""
    # Looking for one byte is many times quicker than looking for a word.
    last = data.rfind(b"#")
    if data.startswith(b"#endif", last):  # In most headers it ends the guard, far from any include.
        previous = data.rfind(b"#", 0, last)
        last = previous if data.startswith(b"#include ", previous) else last
    end = bound = last + _LOOK_AHEAD
    while (end := data.rfind(b"include", 0, end)) > 0:
        if data[max(0, end - 200) : end].rstrip(b" \t\f\v").endswith(_BEFORE_DIRECTIVE):
            break
    end = max(end, data.rfind(b"#import", max(end, 0), bound))
    if end < 0:
        return 0
    while (end := data.find(b"\n", end + 1)) > 0 and data.endswith((b"\\", b"\\\r"), 0, end):
        pass
    is_in_comment = data.rfind(b"/*", 0, end) > data.rfind(b"*/", 0, end)
    return len(data) if end < 0 or is_in_comment else end


class _State:
    def __init__(self) -> None:
        self.found: list[Import] = []
        self._groups: list[_Group] = []
        self._conditions: tuple[str, ...] = ()
        self._dead = False
        self._macros: dict[str, str | None] = {}
        self._definitions: dict[str, list[tuple[str, tuple[str, ...]]]] = {}
        self._directives = 0

    def plain_includes(self, lines: list[str], first: int) -> None:
        """Each line is empty, or `#include ` and a name with its marks."""
        if not self._dead:
            conditions = self._conditions
            self.found += [
                Import(text[10:-1], line, QUOTED if text[9] == '"' else ANGLED, conditions)
                for line, text in enumerate(lines, first)
                if text and (text[9] == '"' or "." in text or "/" in text)
            ]

    def directive(self, word: str, rest: str, line: int) -> None:
        self._directives += word != "pragma" and word not in _INCLUDES
        if word in _TESTS:
            self._groups.append(_Group())
            self._enter(_TESTS[word].format(rest), line)
        elif word == "endif" and self._groups:
            self._groups.pop()
            self._update()
        elif (word == "else" or word.removeprefix("el") in _TESTS) and self._groups:
            self._enter(_TESTS.get(word[2:], "1").format(rest), line)
        elif self._dead:
            return
        elif word in _INCLUDES:
            self._include_operand(rest, line)
        elif word in ("define", "undef") and (parts := _DEFINITION.match(rest)):
            self._define(parts[1], parts[2].strip() if word == "define" else None)

    def _enter(self, test: str, line: int) -> None:
        group = self._groups[-1]
        if "__has_include" in test:
            self.found += [Import(name, line, PROBED) for name in _PROBE.findall(test)]
        if group.test and len(group.earlier) < _MAX_NESTING:
            group.earlier.append(f"!({group.test})")
        value = False if group.taken else evaluate(test, self._macros)
        group.test = test if value is None else ""
        group.dead, group.taken = value is False, group.taken or value is True
        self._update()

    def _update(self) -> None:
        self._dead, self._conditions = False, ()
        for group in self._groups[:_MAX_NESTING]:
            self._dead |= group.dead
            self._conditions += (*group.earlier, group.test) if group.test else (*group.earlier,)

    def _define(self, name: str, value: str | None) -> None:
        if self._directives == 2 and value in ("", "1") and len(self._conditions) == 1:
            guard = _GUARD.fullmatch(self._conditions[0])
            if guard and guard[1] == name:
                self._groups[0] = _Group(taken=True)
                self._update()
        if value is not None:
            self._definitions.setdefault(name, []).append((value, self._conditions))
        if self._conditions:
            self._macros.pop(name, None)
        else:
            self._macros[name] = value

    def _include_operand(self, operand: str, line: int) -> None:
        if value := self._macros.get(operand):
            choices = [(value, self._conditions)]
        else:
            defined = self._definitions.get(operand, [(operand, ())])[:_MAX_NESTING]
            choices = [(text, (*under, *self._conditions)) for text, under in defined]
            if operand in self._definitions:
                self.found.append(Import(operand, line, OVERRIDABLE, self._conditions))
        for text, conditions in choices:
            if (found := _OPERAND.match(text)) is None:
                self.found.append(Import(text, line, COMPUTED, conditions))
            elif found[1]:
                self.found.append(Import(found[1], line, QUOTED, conditions))
            elif "." in found[2] or "/" in found[2]:
                self.found.append(Import(found[2], line, ANGLED, conditions))
