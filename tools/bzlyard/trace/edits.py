"""How far the edit of one source file reaches."""

import re
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from enum import StrEnum
from itertools import filterfalse
from typing import NamedTuple

from bzlyard.trace import linkage, references
from bzlyard.trace.model import SpecialNames
from bzlyard.trace.sources.macros import unknown_macros
from bzlyard.trace.sources.model import Declaration, Function, Outline
from bzlyard.trace.sources.outline import is_python, outline_of
from bzlyard.trace.sources.tokens import callees, words


class Extent(StrEnum):
    """Which tests an edit can affect, from few to many."""

    FUNCTIONS = "functions"
    """Those that executed the edited functions."""
    FILE = "file"
    """Those that used the file, or a file that includes it."""
    GRAPH = "graph"
    """All that depend on the file."""


class SourceEdit(NamedTuple):
    path: str
    extent: Extent
    why: str = ""
    """Why it reaches beyond functions."""
    functions: tuple[Function, ...] = ()
    """The edited ones, as they were."""
    includes: frozenset[str] = frozenset()
    """The includes that came or went."""
    names: frozenset[str] | None = frozenset()
    """All that the edited C++ functions mention or mentioned; None if the edit is beyond them."""
    declared: frozenset[str] = frozenset()
    """The functions, variables and classes that the file starts to declare."""
    defined: frozenset[str] = frozenset()
    """What it starts to define for other files, as keys of `SpecialNames.definitions`."""
    callee: str = ""
    """A function or type that it starts or ceases to use."""
    may_unresolve: bool = False
    """It may leave a symbol undefined, which a shared library finds out only when it is loaded."""


def classify(path: str, old: bytes, new: bytes, names: SpecialNames) -> SourceEdit:
    """`names` come from the trace of the old revision."""
    if old == new:
        return SourceEdit(path, Extent.GRAPH, "its mode or a link to it changed")
    before, after = outline_of(path, old), outline_of(path, new)
    if before is None or after is None:
        return SourceEdit(path, Extent.GRAPH, "it could not be parsed")
    is_same_outside = before.rest == after.rest and _keys(before) == _keys(after)
    is_numbered = path.rpartition("/")[2] in names.numbered
    old_lines, new_lines = old.split(b"\n"), new.split(b"\n")

    def is_renumbered(a: Function | Declaration, b: Function | Declaration) -> bool:
        """Whether code whose line numbers matter gets others."""
        is_same = (
            old_lines[a.first_line - 1 : a.last_line] == new_lines[b.first_line - 1 : b.last_line]
        )
        if is_same and a.first_line == b.first_line:
            return False
        if is_numbered or is_python(path):
            return is_numbered
        code = a.body if isinstance(a, Function) else a.text
        return not (names.line_macros | linkage.LINE_WORDS).isdisjoint(words(code)) or (
            isinstance(a, Function) and bool(unknown_macros(code, names.known_macros))
        )

    if is_python(path):
        if not is_same_outside or (is_numbered and len(old_lines) != len(new_lines)):
            return SourceEdit(path, Extent.FILE, "code that runs at import changed or moved")
        return SourceEdit(path, Extent.FUNCTIONS, functions=_edited(before, after, is_renumbered))

    changed = list(_changed(before, after, is_renumbered))
    old_code, new_code = _code(before), _code(after)
    if is_same_outside and not changed and "__COUNTER__" not in old_code:
        edit = _in_bodies(path, before, after, _edited(before, after, is_renumbered), names)
    else:
        edit = _beyond_bodies(path, {old: before, new: after}, changed, names)
    if edit.extent is Extent.GRAPH or (not edit.functions and edit.extent is Extent.FUNCTIONS):
        return edit
    old_macros, new_macros = (_unknown_macros(side, names) for side in (before, after))
    for _, macro in sorted(old_macros ^ new_macros):
        return SourceEdit(path, Extent.GRAPH, f"it changes a use of the unknown macro {macro}")
    other_callees = sorted(callees(old_code) ^ callees(new_code))
    return edit._replace(
        declared=frozenset(references.declared_names(after) - references.declared_names(before)),
        callee=next(filterfalse(linkage.is_in_libc, other_callees), ""),
        may_unresolve=edit.extent is Extent.FILE or not _used(after) <= _used(before),
    )


def _in_bodies(
    path: str, before: Outline, after: Outline, edited: tuple[Function, ...], names: SpecialNames
) -> SourceEdit:
    keys = {function.key for function in edited}
    mentioned: set[str] = set()
    for outline in (before, after) if edited else ():
        for function in (each for each in outline.functions if each.key in keys):
            if why := linkage.unseen_effect(function, names):
                return SourceEdit(path, Extent.GRAPH, why)
            mentioned |= words(function.body)
            for around in outline.declarations:
                if around.first_line <= function.first_line <= around.last_line:
                    # Its parameters and its class, but a function does not use its own name.
                    mentioned |= words(around.text) - {around.name * (around.kind == "function")}
    return SourceEdit(path, Extent.FUNCTIONS, "", edited, names=frozenset(mentioned))


def _beyond_bodies(
    path: str, sides: Mapping[bytes, Outline], changed: list[Declaration], names: SpecialNames
) -> SourceEdit:
    """`sides` has the old and the new text, with their outlines."""
    what = f"{linkage.quoted(changed[0])} changed" if changed else "a declaration changed"
    for source, outline in sides.items():
        if escapes := linkage.escapes(path, source, outline, names):
            return SourceEdit(path, Extent.GRAPH, f"{what}, and {escapes}")
    defined: set[str] = set()
    for each in changed:
        if each.kind == "empty destructor":
            return SourceEdit(path, Extent.GRAPH, f"the trace cannot follow {linkage.quoted(each)}")
        if each.kind == "function" or re.match(r"template ?< ?>", each.text):
            if linkage.may_replace_another(path, each, names):
                why = f"{each.name} may replace another definition"
                return SourceEdit(path, Extent.GRAPH, why)
            defined.update(references.definition_keys(each) * references.is_definition(each))
    old, new = map(linkage.includes_in, sides)
    return SourceEdit(
        path,
        Extent.FILE,
        what,
        includes=frozenset(old ^ new),
        names=None,
        defined=frozenset(defined),
    )


def _keys(outline: Outline) -> list[str]:
    return [function.key for function in outline.functions]


def _code(outline: Outline) -> str:
    return " ".join([outline.rest, *(function.body for function in outline.functions)])


def _unknown_macros(outline: Outline, names: SpecialNames) -> set[tuple[str, str]]:
    pieces = [*(each.text for each in outline.declarations), *(f.body for f in outline.functions)]
    return {use for code in pieces for use in unknown_macros(code, names.known_macros).items()}


def _used(outline: Outline) -> set[str]:
    return {word for function in outline.functions for word in words(function.body)}


def _edited(
    before: Outline, after: Outline, is_renumbered: Callable[[Function, Function], bool]
) -> tuple[Function, ...]:
    pairs = zip(before.functions, after.functions, strict=True)
    return tuple(old for old, new in pairs if old.body != new.body or is_renumbered(old, new))


def _changed(
    before: Outline, after: Outline, is_renumbered: Callable[[Declaration, Declaration], bool]
) -> Iterator[Declaration]:
    """The declarations of both sides that the other side lacks."""
    old, new = before.declarations, after.declarations
    texts = [[(each.scope, each.text) for each in side] for side in (old, new)]
    for verdict, i, i_end, j, j_end in SequenceMatcher(None, texts[0], texts[1]).get_opcodes():
        if verdict != "equal":
            yield from (*new[j:j_end], *old[i:i_end])
        else:
            pairs = zip(old[i:i_end], new[j:j_end], strict=True)
            yield from (b for a, b in pairs if a.kind != "macro" and is_renumbered(a, b))
