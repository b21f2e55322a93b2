"""Draws a module, as Graphviz text or as an SVG picture that needs no Graphviz."""

import html
from collections.abc import Iterator, Mapping
from statistics import fmean

from hlokit.ir import Computation, HloError, Instruction, Module, print_instruction
from hlokit.ir.text.printer import unique_names

_MAX_SVG_NODES = 5000
_MAX_TEXT = 40
_COLOURS = {
    "parameter": "#ffe0b2",
    "constant": "#eeeeee",
    "fusion": "#bbdefb",
    **dict.fromkeys(("convolution", "dot"), "#d1c4e9"),
    **dict.fromkeys(("reduce", "reduce-window", "scan"), "#c8e6c9"),
    **dict.fromkeys(("call", "conditional", "while"), "#fff9c4"),
}
# In pixels. The font is monospaced, so the width of a text follows from its length.
_CHARACTER, _LINE, _BOX_HEIGHT, _ROW_HEIGHT, _GAP = 7.3, 15, 54, 96, 24

_Names = Mapping[Computation, str]


def _shorten(text: str, limit: int = _MAX_TEXT) -> str:
    text = "".join(c if c.isprintable() else " " for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _labels(computation: Computation, callees: _Names) -> dict[Instruction, list[str]]:
    labels = {}
    for i, name in unique_names(computation).items():
        detail = ", ".join(callees[callee] for callee in i.called)
        if i.opcode == "parameter":
            detail = str(i.parameter_number)
        elif i.literal is not None and i.shape.is_array and not i.shape.dims:
            detail = str(i.literal)
        lines = [
            f"ROOT {name}" if i.is_root else name,
            f"{i.opcode} {detail}".strip(),
            str(i.shape),
        ]
        labels[i] = [_shorten(line) for line in lines]
    return labels


def _title(module: Module, computation: Computation, names: _Names) -> str:
    return ("ENTRY " if computation is module.entry else "") + names[computation]


def _quote(*lines: str) -> str:
    return '"' + r"\n".join(line.replace("\\", r"\\").replace('"', r"\"") for line in lines) + '"'


def to_dot(module: Module) -> str:
    """One cluster a computation. A dashed edge leads from a computation's root to its caller."""
    names = unique_names(module.computations)
    ids = {i: f"n{number}" for number, i in enumerate(module.instructions())}
    lines = [f"digraph {_quote(module.name)} {{", "  node [shape=box, style=filled];"]
    edges = []
    for number, computation in enumerate(names):
        lines += [f"  subgraph cluster_{number} {{"]
        lines += [f"    label={_quote(_title(module, computation, names))};"]
        for i, label in _labels(computation, names).items():
            colour = _COLOURS.get(i.opcode, "white")
            lines.append(f'    {ids[i]} [label={_quote(*label)}, fillcolor="{colour}"];')
            for position, operand in enumerate(i.operands):
                order = f" [label={position}]" if len(i.operands) > 1 else ""
                edges.append(f"  {ids[operand]} -> {ids[i]}{order};")
            edges += [f"  {ids[c.root]} -> {ids[i]} [style=dashed];" for c in i.called]
            controls = [c for c in i.control_predecessors if c in ids]
            edges += [f"  {ids[c]} -> {ids[i]} [style=dotted];" for c in controls]
        lines.append("  }")
    return "\n".join([*lines, *edges, "}"]) + "\n"


def _place(computation: Computation) -> dict[Instruction, tuple[int, int]]:
    """A column and a row for each: just above its nearest user, and as near its users as it can."""
    heights: dict[Instruction, int] = {}
    levels: dict[int, list[Instruction]] = {}
    for i in reversed(computation.post_order()):
        heights[i] = max((heights[user] + 1 for user in i.users), default=0)
        levels.setdefault(heights[i], []).append(i)
    # An edge that spans rows runs down its operand's column, which is kept clear of boxes.
    free_from: list[int] = []
    columns: dict[Instruction, int] = {}
    for height in range(len(levels)):
        wishes = {i: fmean([columns[u] for u in i.users] or [0]) for i in reversed(levels[height])}
        for i in sorted(wishes, key=wishes.__getitem__):
            lowest = min((heights[user] + 1 for user in i.users), default=height)
            lanes = [c for c, first in enumerate(free_from) if first <= lowest] + [len(free_from)]
            columns[i] = min((abs(lane - wishes[i]), lane) for lane in lanes)[1]
            free_from[columns[i] : columns[i] + 1] = [height + 1]
    return {i: (columns[i], len(levels) - 1 - heights[i]) for i in columns}


def _svg_nodes(
    labels: Mapping[Instruction, list[str]],
    corners: Mapping[Instruction, tuple[int, int]],
    width: int,
) -> Iterator[str]:
    for i, (x, y) in corners.items():
        for position, operand in enumerate(i.operands):
            x0, y0 = corners[operand][0] + width // 2, corners[operand][1] + _BOX_HEIGHT
            x1, turn = x + width * (position + 1) // (len(i.operands) + 1), y - _GAP
            path = f"M{x0} {y0}V{turn - _GAP // 2}C{x0} {turn} {x1} {turn} {x1} {y}"
            yield f'<path d="{path}" fill="none" stroke="#555" marker-end="url(#arrow)"/>'
    for i, (x, y) in corners.items():
        yield f"<g><title>{html.escape(_shorten(print_instruction(i), 400))}</title>"
        yield (
            f'<rect x="{x}" y="{y}" width="{width}" height="{_BOX_HEIGHT}" rx="5" '
            f'fill="{_COLOURS.get(i.opcode, "white")}" stroke="#333"/>'
        )
        for row, line in enumerate(labels[i], 1):
            yield f'<text x="{x + 8}" y="{y + row * _LINE + 1}">{html.escape(line)}</text>'
        yield "</g>"


def to_svg(module: Module) -> str:
    """The computations one under another, the entry first. A box's tooltip is its full text."""
    names = unique_names(module.computations)
    if (count := sum(map(len, names))) > _MAX_SVG_NODES:
        raise HloError(
            f"{count:,} instructions are too many for an SVG picture, which holds "
            f"{_MAX_SVG_NODES:,}. Draw a .dot file instead."
        )
    parts: list[str] = []
    right = bottom = 0
    for computation in reversed(names):
        labels, title = _labels(computation, names), _title(module, computation, names)
        longest = max(len(line) for lines in [*labels.values(), [title]] for line in lines)
        width, top = round(longest * _CHARACTER) + 16, bottom + 2 * _GAP
        corners = {
            i: (_GAP + column * (width + _GAP), top + row * _ROW_HEIGHT)
            for i, (column, row) in _place(computation).items()
        }
        parts += [f'<text x="{_GAP}" y="{top - _LINE}" font-weight="bold">{title}</text>']
        parts += _svg_nodes(labels, corners, width)
        right = max(right, *(x + width + _GAP for x, _ in corners.values()))
        bottom = max(y for _, y in corners.values()) + _BOX_HEIGHT + _GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right}" height="{bottom}" '
        'font-family="monospace" font-size="12">'
        '<marker id="arrow" markerWidth="8" markerHeight="8" refX="8" refY="4" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#555"/></marker>'
        '<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, *parts, "</svg>"]) + "\n"
