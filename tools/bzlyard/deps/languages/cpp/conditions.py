"""The preprocessor's `#if` expressions, in three-valued logic: None is "depends on the build"."""

import operator
import re
from collections.abc import Callable, Mapping

Macros = Mapping[str, str | None]
"""The value of each macro that is known; None for one that is known to be undefined."""

_TOKEN = re.compile(r"\w+|&&|\|\||[<>=!]=|<<|>>|\S")
_NUMBER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|[1-9]\d*|(0[0-7]*))[uUlL]*")
_IS_DEFINED = re.compile(r"!?defined\((\w+)\)")
_MAX_TOKENS = 2000
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: bool(a or b)),
    "&&": (2, lambda a, b: bool(a and b)),
    "|": (3, operator.or_),
    "^": (4, operator.xor),
    "&": (5, operator.and_),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "<": (7, operator.lt),
    ">": (7, operator.gt),
    "<=": (7, operator.le),
    ">=": (7, operator.ge),
    "<<": (8, lambda a, b: a << min(b, 64)),
    ">>": (8, operator.rshift),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "*": (10, operator.mul),
    "/": (10, lambda a, b: int(a / b)),
    "%": (10, lambda a, b: a - b * int(a / b)),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
}


def evaluate(expression: str, macros: Macros, *, closed: bool = False) -> bool | None:
    """With `closed`, a macro that is not in `macros` counts as undefined."""
    if (test := _IS_DEFINED.fullmatch(expression)) and test[1] not in macros and not closed:
        return None  # Most tests are include guards.
    tokens = _TOKEN.findall(expression)[::-1]
    if len(tokens) > _MAX_TOKENS:
        return None
    try:
        value = _binary(tokens, macros, closed, 1)
    except (IndexError, ValueError, ArithmeticError, RecursionError):
        return None
    return None if tokens or value is None else bool(value)


def _binary(tokens: list[str], macros: Macros, closed: bool, lowest: int) -> int | None:
    """expression: operand (OPERATOR operand)*"""
    left = _operand(tokens, macros, closed)
    while tokens and tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] >= lowest:
        precedence, function = _BINARY[symbol := tokens.pop()]
        right = _binary(tokens, macros, closed, precedence + 1)
        if left is not None and right is not None:
            left = function(left, right)
        elif symbol == "||" and (left or right):
            left = 1
        else:
            left = 0 if symbol == "&&" and 0 in (left, right) else None
    return left


def _operand(tokens: list[str], macros: Macros, closed: bool) -> int | None:
    """operand: UNARY operand | ( expression ) | defined NAME | NAME [( ... )] | NUMBER"""
    token = tokens.pop()
    if token in _UNARY:
        value = _operand(tokens, macros, closed)
        return None if value is None else _UNARY[token](value)
    if token == "(":
        value = _binary(tokens, macros, closed, 1)
        if tokens.pop() != ")":
            raise ValueError(token)
        return value
    if token == "defined":
        if (name := tokens.pop()) == "(":
            name, _ = tokens.pop(), tokens.pop()
        return macros.get(name) is not None if closed or name in macros else None
    if tokens and tokens[-1] == "(":
        depth = 0
        while depth := depth + {"(": 1, ")": -1}.get(tokens.pop(), 0):
            pass
        return None
    if token.isidentifier() and (token in macros or (closed and token != "true")):
        token = (macros.get(token, "0") or "0").strip("() ")
    if number := _NUMBER.fullmatch(token):
        return int(number[1], 8 if number[2] else 0)
    return {"true": 1, "false": 0}.get(token)
