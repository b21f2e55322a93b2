"""Adding to and removing from lists and calls, laid out as buildifier would.

Edits of different lists combine in one `Source.apply`. To both add to and remove from one list,
apply the one and find the list again.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from bzlyard.graph.edit.source import Edit, Source, quotation_mark, quote, string_value

Container: TypeAlias = ast.List | ast.Tuple | ast.Call
Item: TypeAlias = ast.expr | ast.keyword

_STEP = "    "
_GAP_TOKEN = re.compile(r"#[^\r\n]*|[(),]")
_REST_OF_LINE = re.compile(r"[ \t]*(#[^\r\n]*)?(?:\r\n?|\n)")
_SPACES = re.compile(r"[ \t]*")
_LIST_DIRECTIVE = re.compile(r"keep[ -]sorted|do not sort|leave-alone", re.IGNORECASE)
# The arguments that buildifier puts after the alphabetical ones, in its order.
_LAST_ARGUMENTS = ("exports", "runtime_deps", "deps", "implementation", "implements", "alwayslink")
_FIRST_ARGUMENTS = frozenset(
    ("name", "size", "timeout", "testonly", "src", "srcdir", "srcs", "out", "outs", "hdrs")
)


class _Slot(NamedTuple):
    """An item with the parentheses round it; `after` is past its comma, if it has one."""

    node: Item
    start: int
    end: int
    after: int


def sort_key(value: str) -> tuple[int, list[str]]:
    """buildifier's order of labels: files, then `:local`, `//absolute` and `@external`."""
    phase = next((i for i, mark in enumerate((":", "//", "@"), 1) if value.startswith(mark)), 0)
    return phase, value.replace(":", ".").split(".")


def comments_of(source: Source, container: Container, item: Item) -> list[str]:
    """The comment after an item on its line, and the comment lines straight above it."""
    slots = _slots(source, container)
    slot = next(slot for slot in slots if slot.node is item)
    line_end = source.line_start((item.end_lineno or item.lineno) + 1)
    last = max(each.after for each in slots if each.start < line_end)
    rest = source.text[max(last, slot.after) : line_end].strip().lstrip("]), \t")
    found = [rest] if rest.startswith("#") else []
    line = item.lineno - 1
    while line > container.lineno and (text := source.line(line).strip()).startswith("#"):
        found.append(text)
        line -= 1
    return found


def remove_items(source: Source, container: Container, items: Collection[Item]) -> list[Edit]:
    """Removes items or arguments. One that has its lines to itself takes its end-of-line comment
    with it; all other comments stay."""
    slots, text = _slots(source, container), source.text
    opening, closing = _inside(source, container)
    kept = [slot for slot in slots if slot.node not in items]
    edits: list[Edit] = []
    for slot in slots:
        if slot in kept:
            continue
        start, end = slot.start, slot.after
        if _owns_lines(source, slot):
            start, end = source.line_start(slot.node.lineno), _next_line(source, slot)
        elif _REST_OF_LINE.match(text, end) or slot is slots[-1]:
            # What went before now ends the line, so the space that parted them goes too.
            while edits and edits[-1].end == start:
                start = edits.pop().start
            stripped = len(text[:start].rstrip(" \t"))
            start = start if text[stripped - 1] in "\r\n" else stripped
            is_bare_last = slot.after == slot.end and not _REST_OF_LINE.match(text, end)
            if is_bare_last and kept and kept[-1].after == start:
                is_single_tuple = isinstance(container, ast.Tuple) and len(kept) == 1
                start = start if is_single_tuple else kept[-1].end
        else:
            end = _match_end(_SPACES, text, end)
        edits.append(Edit(start, end, ""))
    if not kept and slots:
        bounds = [opening, *(offset for edit in edits for offset in edit[:2]), closing]
        if not any(text[a:b].strip() for a, b in zip(bounds[::2], bounds[1::2], strict=True)):
            return [Edit(opening, closing, "")]
    return edits


def add_strings(source: Source, container: ast.List, values: Collection[str]) -> list[Edit]:
    """Inserts strings in sorted position, quoted as their neighbours are."""
    slots = _slots(source, container)
    strings = [slot.node for slot in slots if isinstance(slot.node, ast.Constant)]
    mark = quotation_mark(source, strings[0])[0] if strings else '"'
    keys = [string_value(slot.node) for slot in slots]
    places: dict[int, list[str]] = defaultdict(list)
    for value in sorted(values, key=sort_key):
        places[_place(keys, value)].append(quote(value, mark))
    return _insert(source, container, slots, places)


def add_expressions(source: Source, container: ast.List, texts: Sequence[str]) -> list[Edit]:
    """Appends Starlark expressions."""
    slots = _slots(source, container)
    return _insert(source, container, slots, {len(slots): list(texts)})


def add_argument(source: Source, call: ast.Call, name: str, value: str) -> list[Edit]:
    """Adds `name = value` where buildifier sorts it. Later lines of `value` get its indent."""
    slots = _slots(source, call)
    place = len(slots)
    while place and isinstance(before := slots[place - 1].node, ast.keyword):
        if before.arg and _argument_order(before.arg) < _argument_order(name):
            break
        place -= 1
    return _insert(source, call, slots, {place: [f"{name} = {value}"]})


def _argument_order(name: str) -> tuple[int, str]:
    if name in _LAST_ARGUMENTS:
        return 1 + _LAST_ARGUMENTS.index(name), name
    return (-1 if name in _FIRST_ARGUMENTS else 0), name


def _place(items: Sequence[str | None], value: str) -> int:
    """A list may be several sorted runs; the run with the most similar neighbour wins."""
    key, best = sort_key(value), (-1, len(items))
    for index in range(len(items) + 1):
        before = items[index - 1] if index else None
        after = items[index] if index < len(items) else None
        follows = before is not None and sort_key(before) <= key
        precedes = after is not None and key < sort_key(after)
        is_edge = before is None or after is None or sort_key(after) < sort_key(before)
        if (follows and precedes) or (is_edge and (follows or precedes)):
            near = [text for text, fits in ((before, follows), (after, precedes)) if text and fits]
            score = max((_shared(text, value) for text in near), default=0)
            best = max(best, (score, index), key=lambda pair: pair[0])
    return best[1]


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _insert(
    source: Source, container: Container, slots: Sequence[_Slot], places: dict[int, list[str]]
) -> list[Edit]:
    """Inserts texts before the items at the given indices."""
    opening, closing = _inside(source, container)
    outer, count = source.indent(container.lineno), sum(map(len, places.values()))
    if not count:
        return []
    if not slots and "#" in source.text[opening:closing]:
        at = source.line_start(container.end_lineno or container.lineno)
        return [Edit(at, at, _lines(places[0], outer + _STEP))]
    if container.lineno == container.end_lineno or not slots:
        texts = list(places.get(0, ()))
        for index, slot in enumerate(slots, 1):
            texts += [source.text[slot.start : slot.end], *places.get(index, ())]
        if len(texts) == 1 and "\n" not in texts[0]:
            return [Edit(opening, closing, texts[0])]
        step = "\t" if outer.startswith("\t") else _STEP
        return [Edit(opening, closing, f"\n{_lines(texts, outer + step)}{outer}")]
    edits = []
    for index, texts in sorted(places.items()):
        slot = slots[max(index - 1, 0)]
        indent = source.indent(slot.node.lineno)
        if not _owns_lines(source, slot):
            joined = ", ".join(text.replace("\n", f"\n{indent}") for text in texts)
            at = slot.end if index else slot.start
            edits.append(Edit(at, at, f", {joined}" if index else f"{joined}, "))
            continue
        if index and slot.after == slot.end:
            edits.append(Edit(slot.end, slot.end, ","))
        at = _next_line(source, slot) if index else _top(source, container, slot)
        edits.append(Edit(at, at, _lines(texts, indent)))
    return edits


def _top(source: Source, container: Container, first: _Slot) -> int:
    """Above the first item's own comments, and below those that steer the whole list."""
    line = first.node.lineno
    while line - 1 > container.lineno and not _LIST_DIRECTIVE.search(source.line(line - 1)):
        line -= 1
    return source.line_start(line)


def _lines(texts: Sequence[str], indent: str) -> str:
    return "".join(indent + text.replace("\n", f"\n{indent}") + ",\n" for text in texts)


def _owns_lines(source: Source, slot: _Slot) -> bool:
    line_start = source.line_start(slot.node.lineno)
    is_first = line_start <= slot.start and not source.text[line_start : slot.start].strip()
    return is_first and _REST_OF_LINE.match(source.text, slot.after) is not None


def _next_line(source: Source, slot: _Slot) -> int:
    return _match_end(_REST_OF_LINE, source.text, slot.after)


def _match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _inside(source: Source, container: Container) -> tuple[int, int]:
    """The span between the brackets."""
    start, end = source.span(container)
    if isinstance(container, ast.Call):
        tokens = _GAP_TOKEN.finditer(source.text, source.span(container.func)[1], end)
        start = next(token.start() for token in tokens if token[0] == "(")
    elif container.elts and source.span(container.elts[0])[0] == start:
        return start, end  # A tuple with no parentheses.
    return start + 1, end - 1


def _slots(source: Source, container: Container) -> list[_Slot]:
    nodes: Sequence[Item] = (
        [*container.args, *container.keywords]
        if isinstance(container, ast.Call)
        else container.elts
    )
    nodes = sorted(nodes, key=lambda node: (node.lineno, node.col_offset))
    spans = [source.span(node) for node in nodes]
    position, closing = _inside(source, container)
    slots = []
    for index, (start, end) in enumerate(spans):
        before = _GAP_TOKEN.finditer(source.text, position, start)
        start = next((token.start() for token in before if token[0] == "("), start)
        position = end
        limit = spans[index + 1][0] if index + 1 < len(spans) else closing
        for token in _GAP_TOKEN.finditer(source.text, end, limit):
            if token[0] == ")":
                position = end = token.end()
            elif token[0] == ",":
                position = token.end()
                break
        slots.append(_Slot(nodes[index], start, end, position))
    return slots
