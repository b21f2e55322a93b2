"""What a shape rule is given, and the checks that rules share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hlokit.ir.attributes import Ints, WindowDim
from hlokit.ir.errors import HloError
from hlokit.ir.shapes import Shape


@dataclass(slots=True)
class Operation:
    opcode: str
    operands: Sequence[Shape]
    attrs: Mapping[str, Any]
    written: Shape | None

    @property
    def declared(self) -> Shape:
        if self.written is None:
            raise HloError("its shape cannot be inferred and must be given")
        return self.written

    @property
    def declared_array(self) -> Shape:
        if not self.declared.is_array:
            raise HloError(f"yields an array, not {self.declared}")
        return self.declared

    def __getitem__(self, key: str) -> Any:
        if key not in self.attrs:
            raise HloError(f"needs the attribute '{key}'")
        return self.attrs[key]

    def dimension(self, rank: int) -> int:
        """The only member of `dimensions`."""
        dimensions: Ints = self["dimensions"]
        check(len(dimensions) == 1, "needs exactly one dimension")
        check_dims(dimensions, rank, "dimensions")
        return dimensions[0]


Rule = Callable[[Operation], Shape]


def check(condition: object, message: str) -> None:
    if not condition:
        raise HloError(message)


def check_dims(dims: Sequence[int], rank: int, what: str) -> None:
    if len(set(dims)) != len(dims) or not all(0 <= d < rank for d in dims):
        raise HloError(f"{what} {list(dims)} must be distinct and from 0 to below the rank, {rank}")


def check_same(actual: Shape, expected: Shape, what: str) -> None:
    if not actual.compatible(expected):
        raise HloError(f"{what} is {actual.text(layout=False)}, not {expected.text(layout=False)}")


def check_same_dims(shapes: Sequence[Shape]) -> None:
    for shape in shapes:
        if shape.dims != shapes[0].dims:
            raise HloError(f"the operands {shapes[0]} and {shape} differ in their dimensions")


def windowed(dims: Sequence[int], window: Sequence[WindowDim]) -> Ints:
    check(len(window) == len(dims), f"the window needs {len(dims)} dimensions")
    for w in window:
        positive = min(w.stride, w.base_dilation, w.window_dilation, w.size + 1) > 0
        check(positive, "window sizes, strides and dilations must be positive")
    return tuple(w.output_size(size) for w, size in zip(window, dims, strict=True))


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)
