"""Reads shardings from text: XLA's `sharding=` and Shardy's attributes."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hlokit.ir import HloError, Shape
from hlokit.ir.device_lists import Axis, Mesh, check_each_once, device_list, numbers
from hlokit.ir.text.attributes import unquote
from hlokit.spmd.sharding import Sharding

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*')"""
_TOKEN = re.compile(_STRING + r"|->|<=|[{}\[\]()<>,]")
_BRACES = re.compile(rf"""\{{((?:{_STRING}|[^{{}}"'])*)\}}""")
_IGNORED = re.compile(
    rf"""\bmetadata\s*=\s*\{{(?:{_STRING}|[^{{}}"']|\{{(?:{_STRING}|[^{{}}"'])*\}})*\}}"""
    r"|\bshard_(?:as|like)\s+\d+"
)
_TILED = re.compile(
    r"devices\s*=\s*\[([^\]]*)\]([^a-z]*)"
    r"(?:(last_tile_dim_replicate)|last_tile_dims\s*=\s*\{([^}]*)\})?"
)
_MAXIMAL = re.compile(r"maximal(?:\s+device\s*=\s*(\d{1,9})|_mesh\[device_id=(\d{1,9})\])")


@dataclass(frozen=True)
class Annotation:
    """What the text says of one array."""

    tiled: Sharding | None = None  # None: every device that has the array has all of it.
    devices: int = 1  # How many partitions it needs at least.
    manual: bool = False  # The shape is already that of one partition's share.
    is_open: bool = False  # Propagation may divide it further.

    def sharding(self, shape: Shape, partitions: int) -> Sharding:
        tiled = self.tiled
        if self.devices > partitions or (tiled and len(tiled.places) != partitions):
            raise HloError(
                f"its sharding is for {self.devices} partitions, not for {partitions}; "
                "change --partitions, or the annotation"
            )
        if tiled is None:
            return Sharding.replicated(shape.rank, partitions)
        if len(tiled.tiles) != shape.rank:
            text = shape.text(layout=False)
            raise HloError(f"its sharding divides {len(tiled.tiles)} dimensions, but it is {text}")
        return tiled


def split(text: str) -> list[str]:
    """The items between the commas that no bracket or string encloses."""
    items, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("{", "[", "(", "<")) - (token[0] in ("}", "]", ")", ">"))
        if token[0] == "," and not depth:
            items.append(text[start : token.start()].strip())
            start = token.end()
    return [item for item in [*items, text[start:].strip()] if item]


def _inside(text: str) -> str:
    if not (text.startswith("{") and text.endswith("}")):
        raise HloError(f"expected braces around {text[:40]!r}")
    return text[1:-1].strip()


def entries(text: str) -> dict[str, str]:
    """The verbatim values of `{key=value, ...}`, such as `frontend_attributes`."""
    pairs = (item.partition("=") for item in split(_inside(text)))
    return {key.strip(): value.strip() for key, _, value in pairs}


def unquoted(text: str) -> str:
    return unquote(text) if len(text) > 1 and text[0] == text[-1] == '"' else text


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> tuple[Annotation, ...]:
    """The value of `sharding=`: one annotation, or one for each array of a tuple."""
    inner = _inside(re.sub(r"/\*.*?\*/", "", text).strip())
    if inner and not inner.startswith("{"):
        return (_one(inner),)
    return tuple(_one(_inside(item)) for item in split(inner))


def _one(text: str) -> Annotation:
    text = _IGNORED.sub("", text).strip(", \t\n")
    if text in ("replicated", "manual", "unknown"):
        return Annotation(manual=text == "manual", is_open=text == "unknown")
    if maximal := _MAXIMAL.fullmatch(text):
        return Annotation(devices=int(maximal[1] or maximal[2]) + 1)
    _refuse_unreduced(text)
    if text.startswith("mesh["):
        items = split(text)
        mesh = Mesh.parse(",".join(i for i in items if i.startswith(("mesh[", "device_ids"))))
        dims = next((item for item in items if item.startswith("[")), "[]")
        return _on_mesh(mesh, dims, manual=any(item.startswith("manual") for item in items))
    if not (tiled := _TILED.fullmatch(text)):
        raise HloError(
            f"cannot read the sharding {{{text[:60]}}}; it should look like {{replicated}}, "
            "{devices=[2,1]<=[2]} or {maximal device=0}"
        )
    grid, devices = numbers(tiled[1]), device_list(tiled[2])
    last = ["replicated"] if tiled[3] else split(tiled[4] or "")
    if not set(last) <= {"manual", "replicated"} or len(last) > len(grid):
        raise HloError(f"the last tile dimensions of the sharding {{{text[:60]}}} are wrong")
    if math.prod(grid) != len(devices) or not devices:
        raise HloError(f"its sharding has {math.prod(grid)} tiles for {len(devices)} devices")
    check_each_once(devices, "device")
    sharding = Sharding.tiled(grid[: len(grid) - len(last)], devices)
    return Annotation(sharding, len(devices), manual="manual" in last)


def _refuse_unreduced(text: str) -> None:
    if re.search(r"\bunreduced\b", re.sub(_STRING, "", text)):
        raise HloError("unreduced shardings are not supported; reduce the value first")


def _on_mesh(
    mesh: Mesh, dims: str, *, manual: bool = False, only: Sequence[str] | None = None
) -> Annotation:
    """`dims` looks like `[{'a'}, {}]`."""
    texts = _BRACES.findall(dims)
    axes: list[list[Axis]] = [
        [axis for axis in mesh.find(text) if only is None or axis.name in only] for text in texts
    ]
    is_open = "?" in re.sub(_STRING, "", dims)
    if not any(axes):
        return Annotation(None, len(mesh.devices), manual, is_open)
    tiles = tuple(math.prod(axis.size for axis in each) for each in axes)
    sharding = Sharding(tiles, tuple(zip(*map(mesh.positions, axes), strict=True)))
    if not sharding.is_uniform:
        raise HloError(f"the sharding {dims[:60]} uses an axis twice")
    return Annotation(sharding, len(mesh.devices), manual, is_open)


def parse_shardy(
    text: str, meshes: Mapping[str, Mesh], manual_axes: str | None = None
) -> tuple[Annotation, ...]:
    """`#sdy.sharding<...>` or `#sdy.sharding_per_value<[<...>, ...]>`.

    With `manual_axes`, only the divisions along those axes count.
    """
    _refuse_unreduced(text)
    if several := re.fullmatch(r"#sdy\.sharding_per_value<\[(.*)\]>", text, re.DOTALL):
        values = split(several[1])
    else:
        values = [text.removeprefix("#sdy.sharding")]
    found = []
    for value in values:
        name, dims, *_ = [*split(value[1:-1]), "", ""]
        mesh = Mesh.parse(name) if name.startswith("mesh<") else meshes.get(name[1:])
        if mesh is None or not dims.startswith("["):
            raise HloError(f"cannot read the sharding {value[:60]}, or its mesh is not defined")
        only = None if manual_axes is None else [axis.name for axis in mesh.find(manual_axes)]
        found.append(_on_mesh(mesh, dims, only=only))
    return tuple(found)


def format_shardings(shape: Shape, shardings: Sequence[Sharding]) -> str:
    text = ", ".join(map(str, shardings))
    return f"{{{text}}}" if shape.is_tuple else text
