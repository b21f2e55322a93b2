"""Kernels for the ops that stand for HLO, for a module that is run unoptimised."""

from hlokit.expansions import EXPM, OPCODES, expansion_of
from hlokit.interpreter.kernels import CUSTOM_CALLS, Consuming, Context, Kernel, kernel
from hlokit.ir import Instruction


@kernel(*OPCODES)
@kernel(EXPM, table=CUSTOM_CALLS)
def _expanded(instruction: Instruction, context: Context) -> Kernel:
    computation = expansion_of(instruction)
    assert computation is not None
    return Consuming(context.compile(computation))
