"""Writes a computation out as one Python function, so that a loop of small steps runs quickly.

Beyond calling the interpreter's kernels in a row, it keeps single integers as Python numbers,
takes tuples apart as it writes, leaves broadcasts to NumPy, and overwrites arrays that are dead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hlokit.backends.cpu.source import Source
from hlokit.interpreter import combiners, elementwise, evaluator
from hlokit.interpreter.kernels import Runner, Value, is_exclusive
from hlokit.interpreter.movement import inverse
from hlokit.ir import Array, Computation, Instruction, Shape, dtypes, opcodes

_NUMBER_TYPES = frozenset("pred s8 s16 s32 s64 u8 u16 u32 u64".split())
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_ON_NUMBERS = {
    "and": "{} & {}",
    "clamp": "min(max({}, {}), {})",
    "maximum": "max({}, {})",
    "minimum": "min({}, {})",
    "or": "{} | {}",
    "select": "{1} if {0} else {2}",
    "xor": "{} ^ {}",
}
_WRAPPING = {"add": "{} + {}", "convert": "{}", "multiply": "{} * {}", "subtract": "{} - {}"}
_RESHAPING = frozenset(["broadcast", "copy", "reshape", "transpose"])
_SMALL = 1 << 12  # Up to this many elements, a copy is cheaper than a view with zero strides.
_NARROW = 4  # NumPy's inner loop should not be as short as this.


@dataclass(slots=True)
class _Held:
    """A value that is no tuple, in the forms in which the function has it so far."""

    shape: Shape
    array: str = ""
    dims: tuple[int, ...] = ()  # Of `array`. They broadcast to the shape's.
    number: str = ""


_Value: TypeAlias = "_Held | tuple[_Value, ...]"
_Inlines = Callable[[Instruction], bool]


def _is_number(shape: Shape) -> bool:
    return shape.dtype in _NUMBER_TYPES and shape.size == 1


def _spread(x: Array, dims: tuple[int, ...]) -> Array:
    result = np.empty(dims, x.dtype)
    result[...] = x
    return result


def _writable(values: list[Value]) -> Value:
    return values[0] if is_exclusive(values, 0) else np.array(values[0], order="C")


def _select(mask: Array, a: Array, b: Array) -> Value:
    """`numpy.where` branches on each element; arithmetic on the bits is several times as fast."""
    if not any(mask.strides) or mask.size == 1:
        return np.array(np.broadcast_arrays(a if mask.flat[0] else b, a, b, mask)[0])
    bits = f"u{a.itemsize}"
    x, y = a.view(bits), b.view(bits)
    result = np.empty(np.broadcast_shapes(mask.shape, a.shape, b.shape), bits)
    result[...] = mask
    if not y.ndim and not y:
        result *= x
    else:
        result *= x ^ y
        result ^= y
    return result.view(a.dtype)


class _Writer:
    def __init__(self, compiler: evaluator.Compiler, inlines: _Inlines) -> None:
        self._compiler, self._inlines, self._source = compiler, inlines, Source()

    def function(self, computation: Computation) -> Runner:
        source = self._source
        names = [source.name("a") for _ in computation.parameters]
        source.statement(f"[{', '.join(names)}] = arguments; arguments.clear()")
        arguments = list(map(self._unpacked, names, (p.shape for p in computation.parameters)))
        return source.finish(self._whole(self._body(computation, arguments)))

    def _body(self, computation: Computation, arguments: Sequence[_Value]) -> _Value:
        values = dict(zip(computation.parameters, arguments, strict=True))
        for op in evaluator.schedule(computation):
            if op.opcode != "parameter":
                values[op] = self._instruction(op, [values[operand] for operand in op.operands])
        return values[computation.root]

    def _unpacked(self, name: str, shape: Shape) -> _Value:
        if not shape.is_tuple:
            return _Held(shape, name, shape.dims)
        names = [self._source.name("a") for _ in shape.elements]
        self._source.statement(f"[{', '.join(names)}] = {name}")
        return tuple(map(self._unpacked, names, shape.elements))

    def _number(self, value: _Held) -> str:
        value.number = value.number or self._source.number(f"{value.array}.item()")
        return value.number

    def _compact(self, value: _Held) -> str:
        """An array that broadcasts to the value."""
        if not value.array:
            make, dtype = self._source.bind(np.array), self._source.bind(value.shape.numpy_dtype)
            value.array = self._source.view(f"{make}({value.number}, {dtype})")
        return value.array

    def _whole(self, value: _Value) -> str:
        """An expression for the value as the interpreter would hold it."""
        if isinstance(value, tuple):
            return "(" + "".join(f"{self._whole(element)}, " for element in value) + ")"
        name, dims = self._compact(value), value.shape.dims
        if value.dims == dims:
            return name
        if math.prod(value.dims) == value.shape.size:
            return self._source.view(f"{name}.reshape({dims})")
        spread = _spread if value.shape.size <= _SMALL else np.broadcast_to
        return self._source.view(f"{self._source.bind(spread)}({name}, {dims})")

    def _instruction(self, op: Instruction, operands: list[Any]) -> _Value:
        opcode, shape = op.opcode, op.shape
        if opcode == "tuple":
            return tuple(operands)
        if opcode == "get-tuple-element":
            element: _Value = operands[0][op.attrs["index"]]
            return element
        if opcode in opcodes.PASS_THROUGH:
            first: _Value = operands[0]
            return first
        if opcode == "fusion" and self._inlines(op):
            return self._body(op.callee, operands)
        special = None
        if shape.is_array and shape.size:
            special = self._as_number(op, operands) if _is_number(shape) else None
            if special is None and opcode in _RULES:
                special = _RULES[opcode](self, op, operands)
        return special or self._by_kernel(op, operands)

    def _by_kernel(self, op: Instruction, operands: Sequence[_Value]) -> _Value:
        source, (kernel, consumes) = self._source, self._compiler.kernel(op)
        name, arguments = source.bind(kernel), list(map(self._whole, operands))
        call = f"{name}({', '.join(arguments)})"
        is_scalar = op.shape.is_array and not op.shape.dims
        is_sum = op.opcode == "reduce" and combiners.ufunc_of(op.callee.root) is np.add
        if consumes:
            result = source.consume(name, arguments)
        elif not is_scalar and (is_sum or op.opcode in ("convolution", "dot")):
            result = source.fresh(call)
        else:
            result = source.view(call)
        if is_scalar:  # NumPy turns a result of rank zero into a scalar object.
            result = source.view(f"{source.bind(np.asarray)}({result})")
        return self._unpacked(result, op.shape)

    def _as_number(self, op: Instruction, operands: Sequence[Any]) -> _Held | None:
        opcode, shape = op.opcode, op.shape
        if opcode in ("dynamic-slice", "slice"):
            starts = self._starts(op, operands[1:], shape.dims)
            item = starts and f"{self._whole(operands[0])}.item({', '.join(starts)})"
            return _Held(shape, number=self._source.number(item)) if item else None
        if not op.operands or not all(_is_number(operand.shape) for operand in op.operands):
            return None
        if opcode in _RESHAPING:
            return _Held(shape, number=self._number(operands[0]))
        if opcode == "compare":
            template = f"{{}} {_COMPARISONS[op.attrs['direction']]} {{}}"
        elif opcode in _WRAPPING and shape.dtype != "pred":
            low, high = dtypes.integer_range(shape.dtype)
            template = f"(({_WRAPPING[opcode]}) + {-low} & {high - low}) - {-low}"
        elif not (template := _ON_NUMBERS.get(opcode, "")):
            return None
        return _Held(
            shape, number=self._source.number(template.format(*map(self._number, operands)))
        )

    def _starts(self, op: Instruction, given: Sequence[_Held], sizes: Sequence[int]) -> list[str]:
        """Where a slice begins, clamped; nothing if the indices are not separate numbers."""
        if op.opcode == "slice":
            return [str(bounds.start) for bounds in op.slices]
        if not all(_is_number(start.shape) for start in given) or len(given) != len(sizes):
            return []
        starts = []
        for start, length, size in zip(given, op.operands[0].shape.dims, sizes, strict=True):
            n, last = self._number(start) if length > size else "0", length - size
            clamped = f"{n} if 0 <= {n} <= {last} else 0 if {n} < 0 else {last}"
            starts.append(self._source.number(clamped) if last else "0")
        return starts

    def _constant(self, op: Instruction, operands: Sequence[_Held]) -> _Held:
        literal = self._compiler.constant(op)
        number = f"({literal.item()!r})" if _is_number(op.shape) else ""
        return _Held(op.shape, self._source.bind(literal), op.shape.dims, number)

    def _broadcast(self, op: Instruction, operands: Sequence[_Held]) -> _Held:
        (value,) = operands
        name = self._compact(value)
        if not value.dims:
            return _Held(op.shape, name)
        sizes = dict(zip(op.dimensions, value.dims, strict=True))
        aligned = tuple(sizes.get(d, 1) for d in range(op.shape.rank))
        if list(op.dimensions) != sorted(op.dimensions):
            name = f"{name}.transpose({inverse(op.dimensions)})"
        return _Held(op.shape, self._source.view(f"{name}.reshape({aligned})"), aligned)

    def _reshape(self, op: Instruction, operands: Sequence[_Held]) -> _Held:
        if not operands[0].dims:
            return _Held(op.shape, self._compact(operands[0]))
        reshaped = f"{self._whole(operands[0])}.reshape({op.shape.dims})"
        return _Held(op.shape, self._source.view(reshaped), op.shape.dims)

    def _elementwise(self, op: Instruction, operands: Sequence[_Held]) -> _Held:
        source, dtype = self._source, op.operands[0].shape.dtype
        names = list(map(self._compact, operands))
        shapes = {value.dims for value in operands} - {()}
        dims = shapes.copy().pop() if len(shapes) == 1 else np.broadcast_shapes((), *shapes)
        function: Any
        if op.opcode in opcodes.UNARY | opcodes.BINARY and op.opcode != "compare":
            function = elementwise.function_of(op.opcode, dtype, op.shape.dtype)
        else:
            function = self._compiler.kernel(op)[0]
        has_bits = dtypes.bits(op.shape.dtype) in (8, 16, 32, 64)
        is_select = op.opcode == "select" and has_bits and math.prod(dims) > _SMALL
        call = f"{source.bind(_select if is_select else function)}({', '.join(names)}"
        if not dims:
            return _Held(op.shape, source.view(f"{source.bind(np.asarray)}({call}))"))
        if not isinstance(function, np.ufunc):
            is_new = op.opcode in ("maximum", "minimum", "select")
            return _Held(op.shape, (source.fresh if is_new else source.view)(f"{call})"), dims)
        if len(shapes) > 1 and dims[-1] <= _NARROW and math.prod(dims) > _SMALL:
            call += ", order='F'"
        alike = [v.array for v in operands if v.dims == dims and dtype == op.shape.dtype]
        return _Held(op.shape, source.fresh(call + "{out})", tuple(alike)), dims)

    def _dynamic_slice(self, op: Instruction, operands: Sequence[_Held]) -> _Held | None:
        if not (starts := self._starts(op, operands[1:], op.shape.dims)):
            return None
        # A view would keep a loop from updating the operand in place.
        part = f"{self._whole(operands[0])}[{_ranges(starts, op.shape.dims)}].copy()"
        return _Held(op.shape, self._source.fresh(part), op.shape.dims)

    def _updated(self, operand: _Held) -> str:
        return self._source.consume(self._source.bind(_writable), [self._whole(operand)])

    def _dynamic_update_slice(self, op: Instruction, operands: Sequence[_Held]) -> _Held | None:
        sizes = op.operands[1].shape.dims
        if not (starts := self._starts(op, operands[2:], sizes)):
            return None
        update, result = self._compact(operands[1]), self._updated(operands[0])
        self._source.statement(f"{result}[{_ranges(starts, sizes)}] = {update}")
        return _Held(op.shape, result, op.shape.dims)

    def _scatter(self, op: Instruction, operands: Sequence[_Held]) -> _Held | None:
        """`x.at[i].set(y)` for one element of a vector."""
        shapes = [operand.shape for operand in op.operands]
        sets_one = op.shape.rank == 1 and _is_number(shapes[1]) and shapes[2].size == 1
        if not sets_one or op.callee.root.parameter_number != 1:
            return None
        index, update = self._number(operands[1]), operands[2]
        value = update.number or f"{update.array}.reshape(())"
        result = self._updated(operands[0])
        self._source.statement(f"if 0 <= {index} < {op.shape.size}: {result}[{index}] = {value}")
        return _Held(op.shape, result, op.shape.dims)


def _ranges(starts: Sequence[str], sizes: Sequence[int]) -> str:
    return ", ".join(f"{start}:{start} + {size}" for start, size in zip(starts, sizes, strict=True))


# Each gives None where the interpreter's kernel must do the work.
_RULES: dict[str, Callable[[_Writer, Instruction, Sequence[_Held]], _Held | None]] = {
    **dict.fromkeys(opcodes.ELEMENTWISE, _Writer._elementwise),
    "broadcast": _Writer._broadcast,
    "constant": _Writer._constant,
    "dynamic-slice": _Writer._dynamic_slice,
    "dynamic-update-slice": _Writer._dynamic_update_slice,
    "reshape": _Writer._reshape,
    "scatter": _Writer._scatter,
}


def generate(computation: Computation, compiler: evaluator.Compiler, inlines: _Inlines) -> Runner:
    """`compiler` supplies the kernels. `inlines` tells the fusions to write out in place."""
    return _Writer(compiler, inlines).function(computation)
