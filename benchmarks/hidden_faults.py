"""Hides three known faults of XLA in large modules, then finds and reduces each.

python -m benchmarks.hidden_faults OUT [--instructions 500] [--seed 0]
"""

import argparse
import os
import random
import subprocess
import sys
from pathlib import Path

from hlokit.ir import read_module
from hlokit.judge.reduce import instruction_count

_REDUCERS = """
max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] maximum(a, b) }
pair { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)
  d = f32[] parameter(3)  ROOT t = tuple(add(a, c), multiply(b, d)) }
"""
# Each reads the f32[8,8] values {a}, {b} and {c}, and defines another, `planted`.
_FAULTS = {
    "maximum_of_clamp": "held = clamp({a}, {b}, {c})  planted = maximum({a}, held)",
    "variadic_scatter": """rows = s32[8,1] parameter(3)  blank = f32[8,8] constant({blank})
        both = scatter(blank, blank, rows, {a}, {b}), update_window_dims={{1}},
          inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1,
          to_apply=pair
        planted = add(both#0, both#1)""",
    "nan_in_row_maximum": """wide = f32[127,125] parameter(3)  lowest = f32[] constant(-inf)
        tops = reduce(wide, lowest), dimensions={{1}}, to_apply=max
        some = slice(tops), slice={{[0:64]}}  square = f32[8,8] reshape(some)
        planted = add(square, {a})""",
}
_STEPS = [
    *(f"{opcode}({{a}})" for opcode in ("negate", "sine", "tanh", "tanh", "abs")),
    *(f"{opcode}({{a}}, {{b}})" for opcode in ("add", "subtract", "maximum", "minimum")),
    "transpose({a}), dimensions={{1,0}}",
    "reverse({a}), dimensions={{0}}",
    "dot({a}, mixer), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
]


def _module(fault: str, size: int, rng: random.Random) -> str:
    """Several chains of steps, one with the fault in its middle. Each chain ends in a result."""
    mixer = [[round(rng.uniform(-0.4, 0.4), 2) for _ in range(8)] for _ in range(8)]
    braces = str.maketrans("[]", "{}")
    lines = [f"p{n} = f32[8,8] parameter({n})" for n in range(3)]
    lines.append(f"mixer = f32[8,8] constant({str(mixer).translate(braces)})")
    ends: list[str] = []
    for chain in range(20):
        value, sides = f"p{chain % 3}", ["p0", "p1", "p2"]
        for step in range(size // 20):
            if (chain, step) == (10, size // 40):
                blank = str([[0] * 8] * 8).translate(braces)
                lines.append(fault.format(a=value, b=ends[0], c=ends[1], blank=blank))
                value = "planted"
            operation = rng.choice(_STEPS).format(a=value, b=rng.choice(sides))
            lines.append(f"{(value := f'v{chain}.{step}')} = {operation}")
        ends.append(value)
    body = "\n  ".join([*lines, f"ROOT results = tuple({', '.join(ends)})"])
    return f"{_REDUCERS}ENTRY main {{\n  {body}\n}}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--instructions", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    print("| Fault | Instructions | Reduced to | CPU seconds, XLA's included |\n|---|---|---|---|")
    for name, fault in _FAULTS.items():
        large, small = args.out / f"{name}.hlo", args.out / f"{name}.small.hlo"
        large.write_text(_module(fault, args.instructions, random.Random(args.seed)))
        command = ["reduce", str(large), "--against", "xla", "--output", str(small)]
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, "-m", "hlokit", *command], stdout=sys.stderr, check=True)
        sizes = [instruction_count(read_module(path)) for path in (large, small)]
        print(
            f"| {name} | {sizes[0]} | {sizes[1]} | {sum(os.times()[2:4]) - before:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
