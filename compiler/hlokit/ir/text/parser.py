"""HLO text to a module: one method a grammar rule."""

import difflib
import os
import re
from pathlib import Path
from typing import IO, Any

from hlokit.ir import opcodes
from hlokit.ir.errors import HloError
from hlokit.ir.garbage_collection import collector_paused
from hlokit.ir.inference import infer_shape
from hlokit.ir.nodes import Computation, Instruction, Module
from hlokit.ir.rules.attribute_names import attribute_problem
from hlokit.ir.shapes import Shape
from hlokit.ir.text.attributes import (
    COMPUTATION_KEYS,
    COMPUTATION_LIST_KEYS,
    READERS,
    unfold_tile_size,
)
from hlokit.ir.text.decoding import decode
from hlokit.ir.text.literals import read_literal
from hlokit.ir.text.scanner import MAX_TUPLE_DEPTH, Scanner

MAX_TEXT_BYTES = 1 << 30

_HEADER = re.compile(r"HloModule\b")
_ENTRY = re.compile(r"ENTRY(?![\w.\-])")
_ROOT = re.compile(r"ROOT(?![\w.\-])")
_KEY = re.compile(r"([A-Za-z_][\w.\-]*)\s*=")
_NUMBER = re.compile(r"[0-9]{1,9}")
_STACK_FRAMES = re.compile(
    r"(?:(?:FileNames|FunctionNames|FileLocations|StackFrames)\s*\n(?:\s*\d+ [^\n]*\n)*\s*)+"
)
_NESTED = re.compile(r"%?[A-Za-z_][\w.\-]*\s*\(")
_PLAIN_OPERANDS = re.compile(r"%?[\w.\-]++(?:, %?[\w.\-]++)*+(?=\))")
_ELEMENT = re.compile(r"#([0-9]{1,9})")
_TEXT_PROTO = re.compile(r'(?:hlo_module\s*:?\s*\{\s*)?\w+:\s*["\d]')
_MAX_NESTING = 64
_MAX_INFERRED_ELEMENTS = 10_000


def parse_module(text: str, path: str = "<hlo>") -> Module:
    """Parses without verifying. `path` is for error messages."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    with collector_paused():
        return _Parser(text, path).module()


def read_module(path: str | os.PathLike[str]) -> Module:
    try:
        with Path(path).open("rb") as file:
            return parse_module(decode(read_bytes(file, str(path)), str(path)), str(path))
    except OSError as error:
        raise HloError(f"cannot read {path}: {error.strerror}") from None


def read_bytes(file: IO[bytes], path: str) -> bytearray:
    data = bytearray()
    while chunk := file.read(1 << 20):
        data += chunk
        if len(data) > MAX_TEXT_BYTES:
            raise HloError(f"{path} is larger than 1 GiB; pass its large constants as parameters")
    return data


def parse_shape(text: str) -> Shape:
    scanner = Scanner(text, "<shape>")
    shape = scanner.shape()
    if not scanner.at_end:
        scanner.expected("the end of the shape")
    return shape


def _check_inferred(shape: Shape) -> None:
    """Unwritten tuple shapes can double with each line, which written ones cannot."""
    level, budget = list(shape.elements), _MAX_INFERRED_ELEMENTS
    for _ in range(MAX_TUPLE_DEPTH):
        budget -= sum(len(outer.elements) for outer in level)
        if budget < 0:
            raise HloError("its tuple shape is too large to be left out")
        if not (level := [inner for outer in level for inner in outer.elements]):
            return
    raise HloError(f"tuples nest more than {MAX_TUPLE_DEPTH} deep")


def _read_order(attrs: dict[str, Any], operands: list[Instruction]) -> None:
    """Newer XLA writes `order=TOTAL` for `type=TOTALORDER`, which old and new both read."""
    if attrs["order"] in ("PARTIAL", "TOTAL"):
        is_total = attrs.pop("order") == "TOTAL"
        if is_total and operands and operands[0].shape.dtype[0] in "fb":
            attrs["type"] = "TOTALORDER"


class _Parser(Scanner):
    def __init__(self, text: str, path: str) -> None:
        super().__init__(text, path)
        self._computations: dict[str, Computation] = {}
        self._depth = 0

    def module(self) -> Module:
        """module ::= ('HloModule' name attributes)? stack-frames? computation+"""
        if self.peek("module ") or self.peek("func.func "):
            self.fail('this is MLIR, not HLO; in JAX, use lowered.as_text(dialect="hlo")')
        if _TEXT_PROTO.match(self.text, self.position):
            self.fail("this is a protocol buffer in text format, not HLO text")
        if "\0" in self.text:
            raise HloError(f"{self.path} is binary, or is not UTF-8; it is not HLO text")
        name, attrs = "module", {}
        if self.match(_HEADER):
            name = self.name("the module's name")
            self.accept(":")
            attrs = self._attributes(None)
        frames = self.match(_STACK_FRAMES)
        entry = last = None
        while not self.at_end or last is None:
            start = self.position
            if self.match(_HEADER):
                self.fail("a second module starts here; give each its own file", start)
            is_entry = self.match(_ENTRY)
            last = self._computation()
            if is_entry:
                if entry is not None:
                    self.fail("a module has only one ENTRY computation", start)
                entry = last
        module = Module(name, last if entry is None else entry)
        module.attrs = attrs
        module.preamble = frames[0].strip() if frames else ""
        module.parsed_signature = module.entry.signature
        used = {module.entry}.union(*(c.callees() for c in self._computations.values()))
        module.unused = [c for c in self._computations.values() if c not in used]
        return module

    def _computation(self) -> Computation:
        """computation ::= name ('(' parameters ')' '->' shape)? body attributes"""
        start = self.position
        name = self.name("a computation, such as 'ENTRY main { ... }'")
        if name in self._computations:
            self.fail(f"the computation '{name}' is defined twice", start)
        if self.peek("("):
            self.move_to(self.closing(self.position))
            self.expect("->")
            self.shape()
        computation = self._body(name)
        computation.attrs = self._attributes(None)
        self._computations[name] = computation
        return computation

    def _body(self, name: str) -> Computation:
        """body ::= '{' ('ROOT'? name '=' operation)+ '}'"""
        computation = Computation(name)
        scope: dict[str, Instruction] = {}
        root = last = None
        self.expect("{")
        while last is None or not self.accept("}"):
            start = self.position
            is_root = self.match(_ROOT)
            label = self.name("an instruction" if last is None else "an instruction or '}'")
            if label in scope:
                self.fail(f"'{label}' is defined twice in {name}", start)
            self.expect("=")
            last = scope[label] = self._operation(label, computation, scope)
            if is_root:
                if root is not None:
                    self.fail("a computation has only one ROOT", start)
                root = last
        computation.root = root or last
        return computation

    def _operation(
        self, name: str, computation: Computation, scope: dict[str, Instruction]
    ) -> Instruction:
        """operation ::= shape? opcode '(' (operands | number | literal) ')' attributes"""
        shape = self.shape() if self.at_shape else None
        location = self.location()
        opcode = self.name("an opcode")
        if not opcodes.is_known(opcode):
            close = difflib.get_close_matches(opcode[:40], opcodes.ARITY, 1)
            hint = f"; did you mean '{close[0]}'?" if close else ""
            raise HloError(f"unknown opcode '{opcode}'{hint}", location)
        self.expect("(")
        operands: list[Instruction] = []
        literal, number = None, -1
        if opcode == "parameter":
            number = int((self.match(_NUMBER) or self.expected("the parameter's number"))[0])
        elif opcode == "constant":
            if shape is None:
                raise HloError("a constant needs a shape", location)
            literal = read_literal(self, shape)
        elif not (operands := self._plain_operands(scope)):
            while not self.peek(")"):
                operands.append(self._operand(computation, scope))
                if not self.accept(","):
                    break
        self.expect(")")
        # The comma after a nested operation belongs to the operands around it.
        attrs = self._attributes(scope, nested=not name)
        if opcode == "compare" and "order" in attrs and "type" not in attrs:
            _read_order(attrs, operands)
        if problem := attribute_problem(opcode, attrs.items()):
            raise HloError(problem, location)
        if opcode == "scan":
            unfold_tile_size(attrs)
        controls = attrs.pop("control-predecessors", ())
        if shape is None:
            try:
                shape = infer_shape(opcode, [operand.shape for operand in operands], attrs)
                _check_inferred(shape)
            except HloError as error:
                raise HloError(f"{name} ({opcode}): {error.message}", location) from None
        instruction = Instruction(opcode, shape, operands, attrs, name=name, location=location)
        instruction.literal = literal
        instruction.parameter_number = number
        instruction.control_predecessors = controls
        return computation.add(instruction)

    def _plain_operands(self, scope: dict[str, Instruction]) -> list[Instruction]:
        """The common case in one step: known names and nothing else."""
        found = _PLAIN_OPERANDS.match(self.text, self.position)
        names = found[0].replace("%", "").split(", ") if found else []
        if not found or not all(name in scope for name in names):
            return []
        self.position = found.end()
        return [scope[name] for name in names]

    def _operand(self, computation: Computation, scope: dict[str, Instruction]) -> Instruction:
        """operand ::= shape? name ('#' number)* | operation"""
        start = self.position
        shape = self.shape() if self.at_shape else None
        if _NESTED.match(self.text, self.position):
            self.position = start
            self._descend()
            operand = self._operation("", computation, scope)
            self._depth -= 1
            return operand
        operand = self._reference(scope, "instruction")
        assert isinstance(operand, Instruction)
        while index := self.match(_ELEMENT):
            if int(index[1]) >= len(operand.shape.elements):
                self.fail(f"{operand.shape} has no element {index[1]}", index.start())
            element, attrs = operand.shape.elements[int(index[1])], {"index": int(index[1])}
            operand = computation.add(Instruction("get-tuple-element", element, [operand], attrs))
        if shape is not None and not shape.compatible(operand.shape):
            self.fail(f"'{operand.name}' has the shape {operand.shape}, not {shape}", start)
        return operand

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            self.fail(f"definitions nest more than {_MAX_NESTING} deep; give them names")

    def _reference(self, scope: dict[str, Any], kind: str) -> Any:
        start = self.position
        if kind == "computation" and self.peek("{"):
            self._descend()
            computation = self._body("anonymous")
            self._depth -= 1
            return computation
        name = self.name(f"the name of the {kind}")
        if name not in scope:
            self.fail(f"no {kind} named '{name}' is defined before this point", start)
        return scope[name]

    def _references(self, scope: dict[str, Any], kind: str) -> tuple[Any, ...]:
        self.expect("{")
        found = []
        while not self.peek("}"):
            if self.at_shape:
                self.shape()
            found.append(self._reference(scope, kind))
            if not self.accept(","):
                break
        self.expect("}")
        return tuple(found)

    def _attributes(
        self, scope: dict[str, Instruction] | None, *, nested: bool = False
    ) -> dict[str, Any]:
        """attributes ::= (',' key '=' value)*; outside a computation all values stay text."""
        attrs: dict[str, Any] = {}
        while self.peek(","):
            comma = self.position
            self.accept(",")
            found = self.match(_KEY)
            if not found and nested:
                self.position = comma
                break
            if not found:
                self.expected("an attribute, such as dimensions={0}")
            key = found[1]
            if key in attrs:
                self.fail(f"the attribute '{key}' is given twice", found.start())
            attrs[key] = self.value() if scope is None else self._attribute(key, scope)
        return attrs

    def _attribute(self, key: str, scope: dict[str, Instruction]) -> Any:
        if key in COMPUTATION_KEYS:
            return self._reference(self._computations, "computation")
        if key in COMPUTATION_LIST_KEYS:
            return self._references(self._computations, "computation")
        if key == "control-predecessors":
            return self._references(scope, "instruction")
        start = self.position
        text = self.value()
        # These have a space inside: a shape and its values, or a mesh and its axes.
        if self.peek("{") or (key == "literal" and text.endswith("]") and not self.peek(",")):
            text += " " + self.value()
        # `collective-permute` has a list of lists under the name of an attribute of `gather`.
        if key not in READERS or (key == "slice_sizes" and text.startswith("{{")):
            return text
        read, example = READERS[key]
        try:
            return read(text)
        except (ValueError, KeyError, TypeError):
            self.fail(f"malformed {key}; it should look like {key}={example}", start)
