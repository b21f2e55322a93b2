"""Attribute values to and from text. An attribute that is not listed here stays text."""

import re
from collections.abc import Callable
from typing import Any

from hlokit.ir.attributes import ConvDims, Ints, PadDim, SliceDim, WindowDim

COMPUTATION_KEYS = frozenset(
    "to_apply calls condition body select scatter true_computation false_computation".split()
)
COMPUTATION_LIST_KEYS = frozenset(["branch_computations", "called_computations"])
_INT_LIST_KEYS = """dimensions dynamic_slice_sizes lhs_batch_dims lhs_contracting_dims
    rhs_batch_dims rhs_contracting_dims offset_dims collapsed_slice_dims start_index_map
    operand_batching_dims start_indices_batching_dims slice_sizes update_window_dims
    inserted_window_dims scatter_dims_to_operand_dims input_batching_dims
    scatter_indices_batching_dims fft_length lhs_ragged_dims rhs_group_dims""".split()
_INT_KEYS = """index iota_dimension index_vector_dim feature_group_count batch_group_count k
    num_carries exponent_bits mantissa_bits channel_id feature_index split_dimension
    tile_size""".split()
_BOOL_KEYS = """is_stable largest is_reverse is_associative indices_are_sorted unique_indices
    lower left_side unit_diagonal use_global_device_ids custom_call_has_side_effect""".split()
_WINDOW_FIELDS = {
    "size": "size",
    "stride": "stride",
    "lhs_dilate": "base_dilation",
    "rhs_dilate": "window_dilation",
    "rhs_reversal": "reversed",
}
_TILE_SIZE = re.compile(r'\btile_size="(\d{1,9})",?')
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def _braced(text: str) -> str:
    if text[0] != "{" or text[-1] != "}":
        raise ValueError(text)
    return re.sub(r"/\*.*?\*/", "", text[1:-1]).strip()


def _ints(text: str) -> Ints:
    inner = _braced(text).removesuffix(",")
    return tuple(map(int, inner.split(","))) if inner else ()


def _bool(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _slices(text: str) -> tuple[SliceDim, ...]:
    inner = "".join(_braced(text).split())
    if not re.fullmatch(r"(\[-?\d+:-?\d+(:-?\d+)?\],?)*", inner):
        raise ValueError(text)
    return tuple(SliceDim(*map(int, d.split(":"))) for d in re.findall(r"\[(.*?)\]", inner))


def _padding(text: str) -> tuple[PadDim, ...]:
    return tuple(PadDim(*map(int, d.split("_"))) for d in text.split("x"))


def _window(text: str) -> tuple[WindowDim, ...]:
    fields = dict(item.split("=") for item in re.sub(r"\s*=\s*", "=", _braced(text)).split())
    dims: list[dict[str, Any]] = [{} for _ in fields["size"].split("x")] if fields else []
    for name, values in fields.items():
        for dim, value in zip(dims, values.split("x"), strict=True):
            if name == "pad":
                dim["pad_low"], dim["pad_high"] = map(int, value.split("_"))
            else:
                dim[_WINDOW_FIELDS[name]] = value == "1" if name == "rhs_reversal" else int(value)
    return tuple(WindowDim(**dim) for dim in dims)


def unquote(text: str) -> str:
    """The value of a string in double quotes, with C's escapes."""
    if len(text) < 2 or text[0] != '"' or text[-1] != '"':
        raise ValueError(text)

    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code, 8)) if code[0] in "01234567" else _ESCAPES.get(code, code)

    return re.sub(r"\\([0-7]{1,3}|.)", unescape, text[1:-1], flags=re.DOTALL)


def quote(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


# key: (reader, an example for error messages). A reader raises ValueError, KeyError or TypeError.
READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(_INT_LIST_KEYS, (_ints, "{0,1}")),
    **dict.fromkeys(_INT_KEYS, (int, "1")),
    **dict.fromkeys(_BOOL_KEYS, (_bool, "true")),
    "slice": (_slices, "{[0:4], [1:9:2]}"),
    "padding": (_padding, "0_0x1_2_0"),
    "window": (_window, "{size=3x3 stride=2x2 pad=1_1x1_1}"),
    "dim_labels": (ConvDims.parse, "b01f_01io->b01f"),
    "custom_call_target": (unquote, '"name"'),
}


def _window_text(window: tuple[WindowDim, ...]) -> str:
    parts = []
    for name, field in _WINDOW_FIELDS.items():
        values = [int(getattr(dim, field)) for dim in window]
        if any(value != WindowDim._field_defaults.get(field) for value in values):
            parts.append(f"{name}={'x'.join(map(str, values))}")
        if name == "stride" and any(dim.pad_low or dim.pad_high for dim in window):
            parts.append("pad=" + "x".join(f"{dim.pad_low}_{dim.pad_high}" for dim in window))
    return "{" + " ".join(parts) + "}"


def format_value(key: str, value: Any) -> str:
    """The text of any attribute but those that name computations."""
    if key == "custom_call_target":
        return quote(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, tuple):
        return str(value)
    if key == "window":
        return _window_text(value)
    if key == "slice":
        width = 3 if any(dim[2] != 1 for dim in value) else 2
        return "{" + ", ".join(f"[{':'.join(map(str, dim[:width]))}]" for dim in value) + "}"
    if key == "padding":
        width = 3 if any(dim[2] for dim in value) else 2
        return "x".join("_".join(map(str, dim[:width])) for dim in value)
    return "{" + ",".join(format_value("", item) for item in value) + "}"


def fold_tile_size(attrs: dict[str, Any]) -> dict[str, Any]:
    """XLA's parser would refuse a scan's `tile_size`, so it is written as a frontend attribute."""
    others = _braced(attrs.get("frontend_attributes", "{}"))
    entries = ",".join(filter(None, [f'tile_size="{attrs["tile_size"]}"', others]))
    kept = {key: value for key, value in attrs.items() if key != "tile_size"}
    return kept | {"frontend_attributes": "{" + entries + "}"}


def unfold_tile_size(attrs: dict[str, Any]) -> None:
    if found := _TILE_SIZE.search(text := attrs.get("frontend_attributes", "")):
        attrs["tile_size"] = int(found[1])
        attrs["frontend_attributes"] = text.replace(found[0], "", 1).replace(",}", "}")
        if attrs["frontend_attributes"] == "{}":
            del attrs["frontend_attributes"]
