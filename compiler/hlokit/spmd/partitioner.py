"""Rewrites each computation to work on one partition's tiles."""

import itertools
from collections.abc import Iterator, Sequence

from hlokit.ir import Computation, Instruction, Shape, SliceDim, dtypes
from hlokit.ir.collectives import Topology
from hlokit.ir.nodes import post_order
from hlokit.passes.support.rewriting import Effects
from hlokit.spmd import top_k
from hlokit.spmd.annotations import CONTROL_FLOW, Annotations, to_local, to_whole
from hlokit.spmd.factors import Factors, factors_of, is_top_k
from hlokit.spmd.propagation import element_range, passes_through, propagate
from hlokit.spmd.reductions import Reduction
from hlokit.spmd.resharding import Emitter, Part
from hlokit.spmd.sharding import Sharding

Shardings = Sequence[Sharding]  # One for each array of a value.


class Partitioner:
    def __init__(self, annotations: Annotations, topology: Topology) -> None:
        self.annotations = annotations
        self.topology = topology
        self.shardings = propagate(annotations, topology.partitions)
        taken = (i.attrs.get("channel_id", 0) for i in annotations.instructions)
        self.channels = itertools.count(max(taken) + 1)
        self.effects = Effects()
        self._done: dict[tuple[Computation, tuple[tuple[Sharding, ...], ...]], Computation] = {}

    def computation(
        self, old: Computation, parameters: Sequence[Shardings], result: Shardings
    ) -> Computation:
        """The version that takes and gives its values sharded so."""
        key = old, tuple(map(tuple, [*parameters, result]))
        if key not in self._done:
            self._done[key] = _Rewriter(self, old).run(parameters, result)
        return self._done[key]


def _with_leaves(shape: Shape, leaves: Iterator[Shape]) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of([_with_leaves(element, leaves) for element in shape.elements])
    return next(leaves)


def _local_shape(shape: Shape, shardings: Shardings) -> Shape:
    return _with_leaves(shape, map(Sharding.local_shape, shardings, shape.leaves()))


class _Rewriter:
    """A tuple is carried as the list of its arrays, and is only built where one is needed."""

    def __init__(self, partitioner: Partitioner, old: Computation) -> None:
        self._partitioner, self._old = partitioner, old
        self._shardings = partitioner.shardings
        self._annotations = partitioner.annotations
        self._partitions = partitioner.topology.partitions
        self._emit = Emitter(old.name, partitioner.topology, partitioner.channels)
        self._values: dict[Instruction, list[Part]] = {}
        self._tuples: dict[tuple[Shape, tuple[Instruction, ...]], Instruction] = {}
        self._effects: list[Instruction] = []

    def run(self, parameters: Sequence[Shardings], result: Shardings) -> Computation:
        emit, root = self._emit, self._old.root
        for old, shardings in zip(self._old.parameters, parameters, strict=True):
            self._define(old, self._copy(old, [], shardings))
        for old in self._old:
            if old.opcode != "parameter":
                self._define(old, self._rewrite(old))
        new = emit.build(self._value(root, result, keep_layout=True))
        new.attrs = dict(self._old.attrs)
        live = set(post_order([new.root, *self._effects, *new.parameters], lambda i: i.operands))
        for instruction in reversed(new.post_order()):
            if instruction not in live:
                new.remove(instruction)
        return new

    def _define(self, old: Instruction, parts: Sequence[Part]) -> None:
        self._values[old] = list(map(self._emit.reshard, parts, self._shardings[old]))

    def _whole(self, shape: Shape) -> list[Sharding]:
        return [Sharding.replicated(leaf.rank, self._partitions) for leaf in shape.leaves()]

    def _value(
        self, old: Instruction, shardings: Shardings, *, keep_layout: bool = False
    ) -> Instruction:
        """The value of `old`, sharded so."""
        nodes = [part.node for part in map(self._emit.reshard, self._values[old], shardings)]
        if keep_layout:
            shapes = map(Sharding.local_shape, shardings, old.shape.leaves())
            nodes = [
                node if node.shape == shape else self._emit.op("copy", node, shape=shape)
                for node, shape in zip(nodes, shapes, strict=True)
            ]
        return self._packed(old.shape, nodes)

    def _packed(self, shape: Shape, nodes: Sequence[Instruction]) -> Instruction:
        if not shape.is_tuple:
            return nodes[0]
        if (shape, tuple(nodes)) in self._tuples:
            return self._tuples[shape, tuple(nodes)]
        rest = iter(nodes)
        elements = [self._packed(e, [next(rest) for _ in e.leaves()]) for e in shape.elements]
        return self._emit.tuple(*elements)

    def _unpacked(self, shape: Shape, node: Instruction) -> list[Instruction]:
        if not shape.is_tuple:
            return [node]
        elements = enumerate(shape.elements)
        nodes = [each for n, e in elements for each in self._unpacked(e, self._emit.get(node, n))]
        if nodes:
            self._tuples[shape, tuple(nodes)] = node
        return nodes

    def _parts(self, old: Instruction, node: Instruction, shardings: Shardings) -> list[Part]:
        dims = [leaf.dims for leaf in old.shape.leaves()]
        return list(map(Part, self._unpacked(old.shape, node), dims, shardings))

    def _clone(
        self, old: Instruction, operands: Sequence[Instruction], shardings: Shardings
    ) -> Instruction:
        node = self._emit.computation.add(old.clone(operands, _local_shape(old.shape, shardings)))
        if old in self._partitioner.effects:
            self._effects.append(node)
        return node

    def _copy(
        self, old: Instruction, operands: Sequence[Instruction], shardings: Shardings
    ) -> list[Part]:
        return self._parts(old, self._clone(old, operands, shardings), shardings)

    def _rewrite(self, old: Instruction) -> list[Part]:
        if any(leaf.dynamic for leaf in old.shape.leaves()):
            raise old.error("a dynamic shape cannot be partitioned")
        parts = [part for operand in old.operands[:1] for part in self._values[operand]]
        if old.opcode == "get-tuple-element":
            return parts[element_range(old)]
        if old.opcode == "tuple":
            return [part for operand in old.operands for part in self._values[operand]]
        if to_local(old) or to_whole(old):
            return self._manual_edge(old)
        if old.opcode in CONTROL_FLOW:
            return self._control_flow(old)
        if passes_through(old):
            if old.opcode == "custom-call":
                return parts
            rest = [self._value(o, self._shardings[o]) for o in old.operands[1:]]
            own = self._shardings[old]
            return self._copy(old, [self._value(old.operands[0], own), *rest], own)
        if is_top_k(old) and top_k.can_merge(old, parts[0]):
            return top_k.merged(self._emit, old, parts[0])
        manual = old in self._annotations.manual
        if not manual and (factors := factors_of(old)):
            return self._by_factors(old, factors)
        operands = [self._value(o, self._whole(o.shape), keep_layout=True) for o in old.operands]
        parts = self._copy(old, operands, self._whole(old.shape))
        return [self._of_first(parts[0])] if old.opcode == "rng" and not manual else parts

    def _of_first(self, part: Part) -> Part:
        """Partitions draw different numbers, and must agree on one set."""
        emit, everyone = self._emit, tuple(range(self._partitions))
        row, dims = emit.reshape(part.node, (1, *part.dims)), (len(everyone), *part.dims)
        rows = emit.collective("all-gather", row, dims, [everyone], dimensions=[0])
        return Part(emit.reshape(emit.fit(rows, 0, 1), part.dims), part.dims, part.sharding)

    def _manual_edge(self, old: Instruction) -> list[Part]:
        """An end of a `shard_map`, where a tile becomes an array of its own, or the reverse."""
        parts = [part for operand in old.operands for part in self._values[operand]]
        outer, inner = [o.shape for o in old.operands], [old.shape]
        if to_whole(old):
            outer, inner = inner, outer
        shardings = self._annotations.shardings(old, outer, self._partitions)
        wholes, tiles = ([leaf for s in side for leaf in s.leaves()] for side in (outer, inner))
        expected = Shape.tuple_of(map(Sharding.local_shape, shardings, wholes))
        if not expected.compatible(Shape.tuple_of(tiles)):
            raise old.error(f"its sharding gives each partition {expected.text(layout=False)}")
        if to_whole(old):
            nodes = [self._emit.reshard(p, self._whole(p.node.shape)[0]).node for p in parts]
            return list(map(Part, nodes, [whole.dims for whole in wholes], shardings))
        nodes = [part.node for part in map(self._emit.reshard, parts, shardings)]
        return list(map(Part, nodes, [tile.dims for tile in tiles], self._whole(old.shape)))

    def _control_flow(self, old: Instruction) -> list[Part]:
        partition, own = self._partitioner.computation, self._shardings[old]
        callees: dict[Computation, Computation] = {}
        if old.opcode == "while":
            body, condition = old.attrs["body"], old.attrs["condition"]
            own = self._shardings[body.parameters[0]]
            taken = [own]
            callees[body] = partition(body, taken, own)
            callees[condition] = partition(condition, taken, self._whole(condition.root.shape))
        elif old.opcode == "conditional":
            taken = [self._whole(old.operands[0].shape)]
            for branch in old.branches:
                taken.append(self._shardings[branch.parameters[0]])
                callees[branch] = partition(branch, taken[-1:], own)
        else:
            taken = [self._shardings[parameter] for parameter in old.callee.parameters]
            callees[old.callee] = partition(old.callee, taken, own)
        node = self._clone(old, list(map(self._value, old.operands, taken)), own)
        node.map_called(callees.__getitem__)
        if old.opcode == "fusion":  # It may now hold collectives, which no fusion can.
            node.opcode, node.attrs = "call", {"to_apply": node.callee}
        return self._parts(old, node, own)

    def _joint(self, old: Instruction, factors: Factors) -> Sharding:
        """How to divide the factors: as the result is wanted, unless that would move more."""
        every = factors.every
        inputs = sorted(
            zip(old.operands, factors.operands, strict=True), key=lambda pair: -pair[0].shape.size
        )
        given = [factors.carry(self._shardings[o][0], dims, every) for o, dims in inputs if dims]
        wanted = [factors.carry(each, factors.result, every) for each in self._shardings[old]]
        reduced = {each.select(factors.reduced) for each in given}
        in_place = is_top_k(old) or (len(reduced) == 1 and not reduced.pop().is_replicated)
        joint = Sharding.replicated(len(every), self._partitions)
        for each in [*given, *wanted] if in_place else [*wanted, *given]:
            joint = joint.merged(each)
        return joint

    def _by_factors(self, old: Instruction, factors: Factors) -> list[Part]:
        emit, joint = self._emit, self._joint(old, factors)
        pairs = zip(old.operands, factors.operands, strict=True)
        operands = [emit.reshard(self._values[o][0], joint.select(dims)) for o, dims in pairs]
        if not joint.select(factors.reduced).is_replicated:
            return Reduction(emit, old, factors, joint).results(operands, self._shardings[old])
        sharding = joint.select(factors.result)
        if old.opcode == "iota" and sharding.tiles[old.attrs["iota_dimension"]] > 1:
            node = emit.positions(sharding, old.shape.dims, old.attrs["iota_dimension"])
            if dtypes.is_complex(old.shape.dtype):
                node = emit.convert(node, dtypes.real_of(old.shape.dtype))
            if node.shape.dtype != old.shape.dtype:
                node = emit.convert(node, old.shape.dtype)
            return [Part(node, old.shape.dims, sharding)]
        shardings = [sharding] * len(self._shardings[old])
        node = self._clone(old, [part.node for part in operands], shardings)
        if operands:
            _resize_attributes(node, operands[0])
        return self._parts(old, node, shardings)


def _resize_attributes(node: Instruction, operand: Part) -> None:
    """Where an attribute takes all of a divided dimension, it now takes all of the tile."""
    local = operand.node.shape.dims
    divided = [d for d, count in enumerate(operand.sharding.tiles) if count > 1]
    if node.opcode == "slice":
        ranges = enumerate(node.slices)
        node.attrs["slice"] = tuple(SliceDim(0, local[d]) if d in divided else r for d, r in ranges)
    elif node.opcode == "dynamic-slice":
        node.attrs["dynamic_slice_sizes"] = node.shape.dims
    elif node.opcode == "gather":
        node.attrs["slice_sizes"] = tuple(map(min, node.attrs["slice_sizes"], local))
        node.attrs.pop("indices_are_sorted", None)  # Padding is not.
    elif node.opcode == "scatter" and divided:
        node.attrs.pop("indices_are_sorted", None)
        node.attrs.pop("unique_indices", None)
