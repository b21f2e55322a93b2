"""Reads an asset, a `.npy` array or a text table, as the value of a parameter."""

import csv
import io
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from hlokit.ir import Array, Instruction, Shape, dtypes
from hlokit.ir.text.decoding import decode

MAX_ASSET_BYTES = 2**30
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class _Mismatch(Exception):
    """The cause, and the line of the table that has it."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


def read_asset(path: Path, parameter: Instruction) -> list[Array]:
    """One array for each that the parameter holds. Raises HloError, naming the file."""
    shape = parameter.shape
    try:
        if not all(part.is_array for part in (shape.elements if shape.is_tuple else [shape])):
            raise _Mismatch("only an array or a tuple of arrays can be frozen")
        if not path.is_file():
            raise _Mismatch("it is not a regular file" if path.exists() else "it does not exist")
        if max(path.stat().st_size, shape.byte_size) > MAX_ASSET_BYTES:
            raise _Mismatch(f"it is larger than the limit of {MAX_ASSET_BYTES >> 30} GiB")
        data = path.read_bytes()
        if data.startswith(npy.MAGIC_PREFIX) or path.suffix.lower() == ".npy":
            return [_read_array(data, shape)]
        return _read_table(
            decode(data, str(path)), list(shape.leaves()), path.suffix.lower() == ".csv"
        )
    except OSError as error:
        raise parameter.error(f"cannot read the asset {path}: {error.strerror}") from None
    except _Mismatch as error:
        place = f"{path}:{error.line}" if error.line else path
        raise parameter.error(f"cannot use the asset {place}: {error}") from None


def _read_array(data: bytes, shape: Shape) -> Array:
    try:
        # The header is checked first, so that a wrong one cannot make us allocate or unpickle.
        file = io.BytesIO(data)
        first = npy.read_magic(file) == (1, 0)
        dims, _, stored = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
        wanted = None if shape.is_tuple else shape.numpy_dtype
        # The format cannot name bf16 or fp8: NumPy saves them as raw bytes.
        raw = wanted is not None and wanted.isbuiltin != 1 and stored == f"V{wanted.itemsize}"
        if wanted is None or dims != shape.dims or not (raw or stored.newbyteorder("=") == wanted):
            takes = shape.text(layout=False)
            raise _Mismatch(
                f"it holds {stored} with the shape {dims}, but the parameter is {takes}"
            )
        array: Array = npy.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError) as error:
        raise _Mismatch(f"it is not a valid .npy file ({error})") from None
    return array.view(wanted) if raw else array.astype(wanted)


def _read_table(text: str, shapes: Sequence[Shape], is_csv: bool) -> list[Array]:
    """Deals each line's fields to the arrays in order. A `u8` matrix takes one word."""
    words = [shape.dtype == "u8" and shape.rank == 2 for shape in shapes]
    # A word may be any text, so only a table of numbers has comments or rows of empty cells.
    skipped = re.compile(r"[ \t]*" if any(words) else r"[\s,;]*|\s*#.*")
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    lines = [(number, line) for number, line in numbered if not skipped.fullmatch(line)]
    for shape in shapes:
        if (shape.dims or (1,))[0] != len(lines):
            raise _Mismatch(f"it has {len(lines)} rows, but {shape.text(layout=False)} is needed")
    widths = [1 if word else math.prod(s.dims[1:]) for s, word in zip(shapes, words, strict=True)]
    columns: list[list[object]] = [[] for _ in shapes]
    separator = _separator(lines[0][1], sum(widths), is_csv, any(words)) if lines else "\t"
    for number, line in lines:
        fields = _split(line, separator, sum(widths))
        if len(fields) != sum(widths):
            raise _Mismatch(f"the row has {len(fields)} fields, not {sum(widths)}", number)
        remaining = iter(fields)
        for column, shape, width, word in zip(columns, shapes, widths, words, strict=True):
            parse = _word if word else _number
            column += [parse(next(remaining), shape, number) for _ in range(width)]
    return [
        np.array(column, shape.numpy_dtype).reshape(shape.dims)
        for column, shape in zip(columns, shapes, strict=True)
    ]


def _separator(line: str, count: int, is_csv: bool, has_words: bool) -> str:
    """The likeliest that cuts the first row into `count` fields, or else into several."""
    if count == 1 and has_words:
        return "," if is_csv else "\n"
    if "\t" in line.strip():
        return "\t"
    choices = " ;," if has_words and not is_csv else ",; " if has_words else ";, "
    counts = {choice: len(_split(line, choice, count)) for choice in choices}
    return min(choices, key=lambda choice: (counts[choice] != count, counts[choice] == 1))


def _split(line: str, separator: str, count: int) -> list[str]:
    # Only ASCII spaces are dropped: a vocabulary may hold the others as words.
    line = line.strip(" \t")
    if separator == " ":
        fields = re.split(r"[ \t]+", line)
    elif separator in ",;" and '"' in line and len(line) <= csv.field_size_limit():
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        fields = line.split(separator)
    fields = [field.strip(" \t") for field in fields]
    return fields if any(fields[count:]) else fields[:count]


def _word(field: str, shape: Shape, line: int) -> list[int]:
    data = field.encode()
    if len(data) > shape.dims[1]:
        raise _Mismatch(f"{field[:40]!r} is longer than {shape.dims[1]} bytes", line)
    return list(data.ljust(shape.dims[1], b"\0"))


def _number(field: str, shape: Shape, line: int) -> object:
    dtype = shape.dtype
    plain = field.strip().strip('"').replace("\N{MINUS SIGN}", "-")
    try:
        if dtype == "pred":
            return _TRUTH[plain.lower()]
        if dtypes.is_integer(dtype):
            least, most = dtypes.integer_range(dtype)
            exact = Decimal(plain)  # numpy.savetxt writes 3 as 3.000000000000000000e+00.
            if least <= exact <= most and exact == int(exact):
                return int(exact)
        else:
            value = complex(plain) if dtypes.is_complex(dtype) else float(plain)
            with np.errstate(all="ignore"):
                if np.isfinite(shape.numpy_dtype.type(value)) or not np.isfinite(value):
                    return value
    except (ArithmeticError, KeyError, ValueError):
        pass
    raise _Mismatch(f"{field[:40]!r} is not a value of the type {dtype}", line)
