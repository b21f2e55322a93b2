"""How far the edit of one source file reaches."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from enum import StrEnum
from typing import NamedTuple

from bzlyard.trace import linkage
from bzlyard.trace.model import SpecialNames
from bzlyard.trace.sources.model import Declaration, Function, Outline
from bzlyard.trace.sources.outline import is_python, outline_of
from bzlyard.trace.sources.tokens import words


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
    linking: frozenset[str] = frozenset()
    """Those of `SpecialNames.linking` that the file starts or ceases to mention."""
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
    if is_python(path):
        if not is_same_outside:
            return SourceEdit(path, Extent.FILE, "code that runs at import changed")
        return SourceEdit(
            path, Extent.FUNCTIONS, functions=_edited(before, after, lambda a, b: False)
        )

    old_lines, new_lines = old.split(b"\n"), new.split(b"\n")
    line_words = names.line_macros | linkage.LINE_WORDS

    def is_renumbered(a: Function | Declaration, b: Function | Declaration) -> bool:
        """Whether code that asks for the number of its line gets another."""
        is_same = (
            old_lines[a.first_line - 1 : a.last_line] == new_lines[b.first_line - 1 : b.last_line]
        )
        if is_same and a.first_line == b.first_line:
            return False
        return not line_words.isdisjoint(words(a.body if isinstance(a, Function) else a.text))

    old_words = _words(before)
    linking = frozenset((old_words ^ _words(after)) & names.linking.keys())
    changed = list(_changed(before, after, is_renumbered))
    if is_same_outside and not changed and "__COUNTER__" not in old_words:
        functions = _edited(before, after, is_renumbered)
        keys = {function.key for function in functions}
        for function in (*functions, *after.functions):
            if function.key in keys and (why := linkage.unseen_effect(function, names)):
                return SourceEdit(path, Extent.GRAPH, why)
        has_new_names = bool(_used(after) - _used(before))
        return SourceEdit(
            path, Extent.FUNCTIONS, "", functions, linking=linking, may_unresolve=has_new_names
        )

    what = f"{linkage.quoted(changed[0])} changed" if changed else "a declaration changed"
    if escapes := linkage.escapes(path, old, before, names) or linkage.escapes(
        path, new, after, names
    ):
        return SourceEdit(path, Extent.GRAPH, f"{what}, and {escapes}")
    for each in changed:
        if each.kind == "empty destructor":
            return SourceEdit(path, Extent.GRAPH, f"the trace cannot follow {linkage.quoted(each)}")
        is_definition = each.kind == "function" or re.match(r"template ?< ?>", each.text)
        if is_definition and linkage.may_replace_another(path, each, names):
            return SourceEdit(path, Extent.GRAPH, f"{each.name} may replace another definition")
    includes = frozenset(linkage.includes_in(old) ^ linkage.includes_in(new))
    return SourceEdit(
        path, Extent.FILE, what, includes=includes, linking=linking, may_unresolve=True
    )


def _keys(outline: Outline) -> list[str]:
    return [function.key for function in outline.functions]


def _words(outline: Outline) -> set[str]:
    return words(outline.rest) | _used(outline)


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
