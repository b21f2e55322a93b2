"""What the structure of a reducer, and of a window, proves about a reduction."""

from hlokit.ir import opcodes
from hlokit.ir.attributes import WindowDim
from hlokit.ir.dtypes import Array
from hlokit.ir.nodes import Computation, Instruction, takes_parameters

ASSOCIATIVE = frozenset("add and maximum minimum multiply or xor".split())
LOG_ADD_EXP = "log-add-exp"

# `jnp.logaddexp`, the reducer of `cumlogsumexp`.
_GAP = "subtract(0,1)"
_LOG_ADD_EXP_FORMULA = (
    f"select(compare.NE({_GAP},{_GAP}),add(0,1),"
    f"add(log-plus-one(exponential(negate(abs({_GAP})))),maximum(0,1)))"
)
_MAX_FORMULA_STEPS = 16


def associative_opcode(root: Instruction) -> str | None:
    """The opcode of `root`, if it is an associative one applied to parameters 0 and 1."""
    return root.opcode if root.opcode in ASSOCIATIVE and takes_parameters(root, 0, 1) else None


def associative_operator(reducer: Computation) -> str | None:
    """One of ASSOCIATIVE or LOG_ADD_EXP, if the reducer is just that. All of them commute."""
    if opcode := associative_opcode(reducer.root):
        return opcode
    small = len(reducer) <= _MAX_FORMULA_STEPS
    return LOG_ADD_EXP if small and _formula(reducer) == _LOG_ADD_EXP_FORMULA else None


def _formula(computation: Computation) -> str:
    texts: dict[Instruction, str] = {}
    for step in computation:
        operands = [texts[operand] for operand in step.operands]
        ordered = sorted(operands) if step.opcode in opcodes.COMMUTATIVE else operands
        name = ".".join(filter(None, [step.opcode, step.attrs.get("direction")]))
        plain = step.attrs.get("type") != "TOTALORDER"
        text = f"{name}({','.join(ordered)})" if plain else "?"
        texts[step] = str(step.parameter_number) if step.opcode == "parameter" else text
    return texts[computation.root]


def is_idempotent(operator: str, value: Array) -> bool:
    """Whether combining `value` with itself gives `value`."""
    fixed: dict[str, list[float]] = {
        "add": [0],
        "multiply": [0, 1],
        "xor": [0],
        LOG_ADD_EXP: [float("-inf")],
    }
    return operator not in fixed or complex(value) in fixed[operator]


def cumulative_direction(window: WindowDim, size: int) -> int:
    """1 if each window runs from the start to its own position, -1 if from there to the end."""
    if window.size >= size and window == WindowDim(window.size, pad_low=window.size - 1):
        return 1
    if window.size >= size and window == WindowDim(window.size, pad_high=window.size - 1):
        return -1
    return 0
