"""A straight-line Python function under construction, which lets go of each array when it can.

Its text holds only numbers and names made here. Nothing of a module's text reaches it.
"""

import re
from dataclasses import dataclass
from typing import Any

from hlokit.interpreter.kernels import Runner

_ARRAY = re.compile(r"\ba\d+\b")  # Arrays are a0, a1...; numbers n0...; what is bound, k0...


@dataclass(slots=True)
class _Line:
    text: str
    target: str = ""
    # If the text has `{out}`: the operands that the result may overwrite, if they die here.
    candidates: tuple[str, ...] = ()


class Source:
    def __init__(self) -> None:
        self._lines: list[_Line] = []
        self._bound: dict[str, Any] = {}
        self._count = 0
        self._unshared: set[str] = set()  # Arrays that were made here, and of which no view was.

    def name(self, letter: str) -> str:
        self._count += 1
        return f"{letter}{self._count}"

    def bind(self, value: Any) -> str:
        """A name for an object that exists already."""
        self._bound[name := self.name("k")] = value
        return name

    def statement(self, text: str) -> None:
        self._lines.append(_Line(text))

    def number(self, expression: str) -> str:
        self.statement(f"{(name := self.name('n'))} = {expression}")
        return name

    def view(self, expression: str) -> str:
        """An array that may share memory with those that the expression reads."""
        self._unshared.difference_update(_ARRAY.findall(expression))
        self._lines.append(_Line(expression, name := self.name("a")))
        return name

    def fresh(self, expression: str, candidates: tuple[str, ...] = ()) -> str:
        """A new, writable array, or one written over one of `candidates`."""
        self._lines.append(_Line(expression, name := self.name("a"), candidates))
        self._unshared.add(name)
        return name

    def consume(self, function: str, arguments: list[str]) -> str:
        """Calls a kernel with a list that holds the last reference to each array that dies here."""
        values = self.view(f"[{', '.join(arguments)}]")
        return self.view(f"{function}({values})")

    def finish(self, result: str) -> Runner:
        """The function of a list, called `arguments`."""
        self._unshared.difference_update(_ARRAY.findall(result))
        needed, texts = set(_ARRAY.findall(result)), [f"return {result}"]
        for line in reversed(self._lines):
            dying = set(_ARRAY.findall(f"{line.target} {line.text}")) - needed
            needed |= dying
            if dying:
                texts.append(f"del {', '.join(sorted(dying))}")
            spare = [name for name in line.candidates if name in dying and name in self._unshared]
            text = line.text.replace("{out}", f", out={spare[0]}" if spare else "")
            texts.append(f"{line.target} = {text}" if line.target else text)
        code = "\n    ".join(["def run(arguments):", *reversed(texts)])
        exec(compile(code, "<hlokit>", "exec"), self._bound)
        run: Runner = self._bound.pop("run")
        return run
