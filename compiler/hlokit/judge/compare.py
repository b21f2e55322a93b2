"""Holds a module's reference run against an opponent, on many inputs."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hlokit.ir import Array, HloError, Instruction, Module, Shape
from hlokit.ir.errors import TimeLimitError
from hlokit.judge.envelope import Envelope, Mismatch
from hlokit.judge.inputs import Inputs
from hlokit.judge.opponents import Opponent, OpponentFailure, reference
from hlokit.runtime.limits import time_limit

FAULTS = ("different", "crash", "hang")
# Awkward inputs can make a loop run for ever. They get this many times what the first inputs took.
_PATIENCE = 30
_LEAST_SECONDS = 0.3


@dataclass
class Verdict:
    outcome: str = "equal"  # Or "unspecified", or one of FAULTS.
    trials: int = 0  # On how many sets of inputs the two were compared.
    inputs: Inputs | None = None  # Those that show the fault.
    message: str = ""  # How the opponent crashed or hung, or how the results' shapes differ.
    mismatches: list[Mismatch] = field(default_factory=list)
    unspecified: dict[str, Instruction] = field(default_factory=dict)  # By reason.

    @property
    def is_fault(self) -> bool:
        return self.outcome in FAULTS


def _signature(arrays: Sequence[Array]) -> str:
    return Shape.of(tuple(arrays)).text(layout=False)


def compare(
    module: Module, opponent: Opponent, trials: Iterable[Inputs], timeout: float = 0
) -> Verdict:
    """Stops at the first fault. Raises HloError if either side cannot run the module at all.

    Each run of the reference may take `timeout` seconds of CPU time; 0 is for ever.
    """
    verdict = Verdict()
    envelope = Envelope(
        module, relaxed=opponent.relaxed, excess_precision=opponent.excess_precision
    )
    with time_limit(timeout, cpu=True):
        expected_of = reference(module)
    actual_of = None
    loops = any(instruction.opcode == "while" for instruction in module.instructions())
    limit, refusal = timeout, HloError("there are no inputs to try")
    for inputs in trials:
        started = time.process_time()
        try:
            with time_limit(limit, cpu=True):
                expected = expected_of(*inputs.arrays)
        except HloError as error:
            if not loops:
                raise
            refusal, limit = error, limit if verdict.trials else _LEAST_SECONDS
            continue
        patience = max(_PATIENCE * (time.process_time() - started), _LEAST_SECONDS) if loops else 0
        limit = patience if loops and not verdict.trials else limit
        verdict.trials += 1
        try:
            with time_limit(0 if opponent.has_own_time_limit else timeout, cpu=True):
                actual_of = actual_of or opponent.compile(module)
                actual = [np.asarray(x) for x in actual_of(*inputs.arrays)]
        except TimeLimitError as error:
            return Verdict("hang", verdict.trials, inputs, f"{opponent.name}: {error.message}")
        except OpponentFailure as failure:
            return Verdict(failure.outcome, verdict.trials, inputs, str(failure))
        if _signature(expected) != _signature(actual):
            message = f"the results are {_signature(expected)} and {_signature(actual)}"
            return Verdict("different", verdict.trials, inputs, message)
        found = envelope.assess(inputs.arrays, expected, actual, 4 * patience)
        if found.mismatches:
            return Verdict("different", verdict.trials, inputs, mismatches=found.mismatches)
        for reason, instruction in found.unspecified.items():
            verdict.outcome = "unspecified"
            verdict.unspecified.setdefault(reason, instruction)
    if not verdict.trials:
        raise refusal
    return verdict


def fault_on(module: Module, opponent: Opponent, inputs: Inputs, timeout: float) -> str | None:
    """Which of FAULTS these inputs show, if the module runs and they show one."""
    try:
        verdict = compare(module, opponent, [inputs], timeout)
    except HloError:
        return None
    return verdict.outcome if verdict.is_fault else None
