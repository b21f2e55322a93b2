"""Divides a computation into kernels, in one walk from its root to its parameters."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from hlokit.ir import Computation, Instruction
from hlokit.passes.fusion.kinds import is_elementwise, is_loop_op, row_values, users_stay_in_row
from hlokit.passes.fusion.outlining import add_fusion, can_fuse, copy_body
from hlokit.passes.support.rewriting import replace

_MAX_MEMBERS = 256
_MAX_OPERANDS = 64
# A kernel computes a value once for each index that reads it, which stencils would compound.
_MAX_READS = 4
# These cost nothing, so each consumer gets a copy, unless they form a long chain.
_VIEWS = frozenset("broadcast constant iota reshape reverse slice transpose".split())
_MAX_VIEW_CHAIN = 4
_EXPENSIVE = frozenset(
    """acos acosh asin asinh atan2 atanh cbrt cosh cosine divide erf exponential
    exponential-minus-one log log-plus-one logistic power remainder rsqrt sine sinh sqrt tan
    tanh""".split()
)


class _Read(NamedTuple):
    """One way in which a kernel indexes a value."""

    path: int = 0  # Equal for equal chains of index operations from the root.
    repeated: bool = False  # Whether a broadcast reads each element many times.


_DIRECT = frozenset([_Read()])


@dataclass(eq=False)
class Group:
    root: Instruction
    members: set[Instruction] = field(default_factory=set)
    operands: set[Instruction] = field(default_factory=set)


class _Planner:
    def __init__(self, computation: Computation, with_reductions: bool) -> None:
        self.order = computation.post_order()
        self.with_reductions = with_reductions
        self.rows = row_values(self.order) if with_reductions else {}
        self.chain: dict[Instruction, int] = {}
        for view in self.order:
            if view.opcode in _VIEWS:
                self.chain[view] = 1 + sum(self.chain.get(o, 0) for o in view.operands)
        self.readers: dict[Instruction, dict[Group, frozenset[_Read]]] = {}
        self.stored = {computation.root}  # Values that something outside every group reads.
        self.paths: dict[Hashable, int] = {}

    def plan(self) -> list[Group]:
        groups = []
        for value in reversed(self.order):
            readers = self.readers.pop(value, {})
            if not self._is_fusible(value):
                self.stored.update(value.operands)
                continue
            alone = len(readers) == 1 and value not in self.stored
            shareable = 0 < self.chain.get(value, 0) <= _MAX_VIEW_CHAIN
            may_join = (alone or shareable) and self._may_join(value)
            needs_kernel = value in self.stored or not readers
            for group, reads in readers.items():
                if may_join and self._fits(value, group, reads):
                    self._add(value, group, reads)
                else:
                    needs_kernel = True
            if needs_kernel:
                groups.append(Group(value))
                self._add(value, groups[-1], _DIRECT)
        return groups

    def _is_fusible(self, value: Instruction) -> bool:
        wanted = is_loop_op(value) or (self.with_reductions and value.opcode == "reduce")
        return wanted and can_fuse(value) and len(value.operands) <= _MAX_OPERANDS

    def _may_join(self, value: Instruction) -> bool:
        # A row-wise kernel ends where its rows stop being read one by one.
        if value in self.rows:
            return users_stay_in_row(value, self.rows)
        return value.opcode != "reduce"

    def _fits(self, value: Instruction, group: Group, reads: frozenset[_Read]) -> bool:
        if not value.operands:
            return True
        if len(group.members) >= _MAX_MEMBERS or len(reads) > _MAX_READS:
            return False
        if len(group.operands.union(value.operands)) - 1 > _MAX_OPERANDS:
            return False
        if value.opcode in _EXPENSIVE and value not in self.rows:
            return not any(read.repeated for read in reads)
        return True

    def _add(self, value: Instruction, group: Group, reads: frozenset[_Read]) -> None:
        group.members.add(value)
        group.operands.discard(value)
        group.operands.update(value.operands)
        if value.opcode == "reduce":
            reads = _DIRECT
        for position, operand in enumerate(value.operands):
            passed = reads
            if value.opcode != "reduce" and not is_elementwise(value):
                passed = frozenset(self._through(value, position, read) for read in reads)
            known = self.readers.setdefault(operand, {})
            known[group] = known[group] | passed if group in known else passed

    def _through(self, value: Instruction, position: int, read: _Read) -> _Read:
        operand = value.operands[position]
        repeats = value.opcode == "broadcast" and value.shape.size > operand.shape.size
        if operand.shape.size == 1:
            return _Read(0, read.repeated or value.shape.size > 1)
        simple = value.opcode in ("broadcast", "reshape")
        step = (value.shape.dims, operand.shape.dims, value.dimensions) if simple else value
        path = self.paths.setdefault((read.path, step, position), len(self.paths) + 1)
        return _Read(path, read.repeated or repeats)


def plan_groups(computation: Computation, *, with_reductions: bool) -> list[Group]:
    """The kernels of more than one operation, consumers first. They share only views."""
    return [
        group
        for group in _Planner(computation, with_reductions).plan()
        if sum(member.opcode != "constant" for member in group.members) > 1
    ]


def fuse(group: Group, name: str, kind: str) -> None:
    """Groups must be fused consumers first, while the members of each still read one another."""
    body, operands = copy_body(group.members, group.root)
    replace(group.root, add_fusion(group.root, body, operands, name, {"kind": kind}))
