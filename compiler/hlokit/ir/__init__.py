"""XLA's HLO. Start at `nodes`, which has modules, computations and instructions.

`text` parses and prints them, `verifier` checks each against its op's entry in `rules`, and
`builder` makes new ones.
"""

from hlokit.ir.attributes import (
    ConvDims,
    DotDims,
    GatherDims,
    PadDim,
    ScatterDims,
    SliceDim,
    WindowDim,
)
from hlokit.ir.builder import Builder, binary_computation
from hlokit.ir.dtypes import Array
from hlokit.ir.errors import HloError
from hlokit.ir.inference import infer_shape
from hlokit.ir.nodes import Computation, Instruction, Module
from hlokit.ir.shapes import TOKEN, Shape
from hlokit.ir.text.parser import parse_module, parse_shape, read_module
from hlokit.ir.text.printer import print_computation, print_instruction, print_module
from hlokit.ir.verifier import verify

__all__ = [
    "TOKEN",
    "Array",
    "Builder",
    "Computation",
    "ConvDims",
    "DotDims",
    "GatherDims",
    "HloError",
    "Instruction",
    "Module",
    "PadDim",
    "ScatterDims",
    "Shape",
    "SliceDim",
    "WindowDim",
    "binary_computation",
    "infer_shape",
    "parse_module",
    "parse_shape",
    "print_computation",
    "print_instruction",
    "print_module",
    "read_module",
    "verify",
]
