"""The values of constants, to and from text."""

import re
from typing import Any

import numpy as np

from hlokit.ir import dtypes
from hlokit.ir.dtypes import Array
from hlokit.ir.shapes import Shape
from hlokit.ir.text.scanner import Scanner

_MAX_IMPLIED = 1 << 24  # Elements of a constant that is written as one value.
_ELIDED = re.compile(r"\{\s*\.\.\.\s*\}")
_NUMBER = re.compile(r"\([^()]*\)|[^\s,{}()/]+(?:\([^()]*\))?")
_NAN = re.compile(r"([-+]?)nan\(0x([0-9a-fA-F]+)\)")


def read_literal(scanner: Scanner, shape: Shape) -> Any:
    """An array, a tuple of literals, or None for `{...}`."""
    if shape.is_tuple:
        scanner.expect("(")
        elements = []
        for element in shape.elements:
            if not element.is_tuple and not dtypes.is_complex(element.dtype) and scanner.at_shape:
                scanner.shape()
            elements.append(read_literal(scanner, element))
            scanner.accept(",")
        scanner.expect(")")
        return tuple(elements)
    if scanner.match(_ELIDED):
        return None
    start = scanner.position
    if not shape.is_array:
        scanner.fail(f"a constant cannot have the shape {shape}")
    # As in XLA, one value without braces is the first element, and the others are zero.
    single = not shape.dims or (0 < shape.size <= _MAX_IMPLIED and not scanner.peek("{"))
    if single:
        words = [(scanner.match(_NUMBER) or scanner.expected(f"a value of type {shape.dtype}"))[0]]
    elif not scanner.peek("{"):
        scanner.expected(f"'{{', to start the values of {shape.text(layout=False)}")
    else:
        end = scanner.closing(start)
        scanner.move_to(end)
        text = re.sub(r"/\*.*?\*/|//[^\n]*", "", scanner.text[start:end], flags=re.DOTALL)
        words = _NUMBER.findall(text)
        if len(words) != shape.size:
            wanted = f"{shape.text(layout=False)} has {shape.size} values"
            scanner.fail(f"{wanted}, but {len(words)} are given", start)
        if words and _skeleton(text) != _nest(["x"] * len(words), shape.dims).replace(" ", ""):
            scanner.fail(f"the braces do not nest as {shape.text(layout=False)} needs", start)
    try:
        with np.errstate(all="ignore"):
            array = _convert(words, shape.dtype)
            if len(words) < shape.size:
                array = np.concatenate([array, np.zeros(shape.size - 1, array.dtype)])
            array = array.reshape(shape.dims)
    except (ValueError, OverflowError) as error:
        scanner.fail(f"bad value for {shape.dtype}: {str(error)[:80]}", start)
    array.flags.writeable = False
    return array


def _skeleton(text: str) -> str:
    return "".join(_NUMBER.sub("x", text).split()).replace(",}", "}")


def _convert(words: list[str], name: str) -> Array:
    dtype = dtypes.to_numpy(name)
    if name == "pred":
        return np.array([w == "true" or (w != "false" and bool(int(w))) for w in words], dtype)
    if dtypes.is_integer(name):
        numbers = [int(word) for word in words]
        low, high = dtypes.integer_range(name)
        if numbers and not low <= min(numbers) <= max(numbers) <= high:
            raise ValueError(f"it lies outside {low} to {high}")
        return np.array(numbers, np.int64 if low else np.uint64).astype(dtype)
    if dtypes.is_complex(name):
        pairs = [(w[1:-1].split(",") if w[0] == "(" else (w, "0")) for w in words]
        return np.array([complex(float(a), float(b)) for a, b in pairs]).astype(dtype)
    array = np.array([float(w.partition("(")[0]) for w in words], np.float64).astype(dtype)
    for position in np.flatnonzero(array != array):
        if payload := _NAN.fullmatch(words[position]):
            mask = (1 << dtypes.float_bits(dtype)[1]) - 1
            bits = array.view(f"u{dtype.itemsize}")
            bits[position] = int(bits[position]) & ~mask | int(payload[2], 16) & mask
    return array


def _float_words(values: Array) -> list[str]:
    """The shortest decimals that read back as the same values."""
    if values.dtype in (np.float16, np.float32, np.float64):
        words: list[str] = values.astype(str).tolist()
    else:
        words = [f"{value:.4g}" for value in values.astype(np.float32).tolist()]
    # XLA reads `-0` as an integer, which has no sign.
    words = ["-0.0" if word in ("-0", "-0.0") else word.removesuffix(".0") for word in words]
    bits = values.view(f"u{values.itemsize}")
    for position in np.flatnonzero(values != values):
        pattern = int(bits[position])
        words[position] = "-nan" if np.signbit(values[position]) else "nan"
        if dtypes.from_numpy(values.dtype)[-1].isdigit():  # The other types have one NaN.
            width = dtypes.float_bits(values.dtype)[1]
            if (payload := pattern & (1 << width) - 1) != 1 << width - 1:
                words[position] += f"({payload:#x})"
    return words


def _nest(words: list[str], dims: tuple[int, ...]) -> str:
    for size in reversed(dims):
        words = ["{" + ", ".join(words[i : i + size]) + "}" for i in range(0, len(words), size)]
    return words[0]


def format_literal(literal: Any) -> str:
    if literal is None:
        return "{...}"
    if isinstance(literal, tuple):
        return "(" + ", ".join(map(format_literal, literal)) + ")"
    if not literal.size:
        empty = literal.shape.index(0)
        outer = literal.shape[:empty]
        return _nest(["{}"] * count, outer) if (count := int(np.prod(outer))) < 2**20 else "{}"
    name = dtypes.from_numpy(literal.dtype)
    flat = np.ascontiguousarray(literal).reshape(-1)
    with np.errstate(all="ignore"):
        if name == "pred":
            words = ["true" if value else "false" for value in flat.tolist()]
        elif dtypes.is_integer(name):
            words = [str(int(value)) for value in flat.tolist()]
        elif dtypes.is_complex(name):
            words = [f"({value.real!s}, {value.imag!s})" for value in flat]
        else:
            words = _float_words(flat)
    return _nest(words, literal.shape)
