"""A module, compiled for several devices, as a function of arrays."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlokit import passes
from hlokit.backends.cpu import executable as cpu
from hlokit.backends.profile import Profile
from hlokit.devices import collectives, segments
from hlokit.devices.arrays import ArraySpec, ShardedArray, view
from hlokit.devices.barrier import Barrier
from hlokit.devices.remap import RemapPlan
from hlokit.interpreter import evaluator
from hlokit.ir import Array, HloError, Module, Shape, verify
from hlokit.ir.attributes import Ints
from hlokit.ir.collectives import Device, Topology, kind_of
from hlokit.ir.nodes import instructions_within
from hlokit.ir.rules.collectives import check_collective
from hlokit.passes.lowering.expand_async import make_synchronous
from hlokit.runtime import program as single
from hlokit.runtime.limits import check_sizes
from hlokit.spmd import annotations, partition, signature
from hlokit.spmd.annotations import Annotations
from hlokit.spmd.sharding import Sharding

BARRIER_TIMEOUT = 60.0
# Each device is a thread, and OpenBLAS has buffers for little more than this many at once.
_MAX_THREADS = 512


def needs_devices(module: Module) -> bool:
    """Whether it would be wrong, or impossible, to run it on one device as it is."""
    counts = (module.attrs.get(key, "1") for key in ("replica_count", "num_partitions"))
    return any(count != "1" for count in counts) or any(
        kind_of(i) or annotations.to_local(i) or annotations.to_whole(i)
        for i in instructions_within([module.entry])
    )


class Program:
    """Call it with the parameters' arrays, tuples flattened; it returns a list of the results.

    An array is a *unit's*: a replica's whole array or, in a per-device module, one device's. With
    several units, each result has a leading axis for them, and an argument may have one.
    """

    def __init__(
        self,
        module: Module,
        topology: Topology,
        executables: Sequence[evaluator.Executable],
        barrier_timeout: float,
        profile: Profile | None,
    ) -> None:
        self.topology, self.profile = topology, profile
        self.remap: RemapPlan | None = None  # Applied to the results.
        self._executables, self._timeout = executables, barrier_timeout
        self._parameters = [parameter.shape for parameter in module.entry.parameters]
        self._root = module.entry.root.shape
        if wholes := signature.recorded(module):
            self._unit_size = topology.partitions
            self._inputs, self._outputs = wholes.parameters, wholes.results
        else:
            self._unit_size = 1
            self._inputs, self._outputs = map(_undivided, (self._parameters, [self._root]))
        self._units = len(executables) // self._unit_size
        self.parameter_shapes = [whole.shape for whole in self._inputs]
        # The leading axes that an argument may have.
        self.leading: list[Ints] = [(self._units,)] if self._units > 1 else []
        if not wholes:
            self.leading = [(self._units,), (topology.replicas, topology.partitions)]

    @property
    def result_specs(self) -> list[ArraySpec]:
        """Each result over all the devices."""
        specs, devices = [], tuple(range(len(self._executables)))
        for whole in self._outputs:
            shape, sharding = whole.shape.with_dims(whole.shape.dims), whole.sharding
            if self._units > 1:
                shape = shape.with_dims((self._units, *shape.dims))
                places = [(unit, *p) for unit in range(self._units) for p in sharding.places]
                sharding = Sharding((self._units, *sharding.tiles), tuple(places))
            specs.append(ArraySpec(shape, sharding, devices))
        return specs

    def __call__(self, *arrays: Any) -> list[Array]:
        return [result.whole() for result in self.sharded(*arrays)]

    def sharded(self, *arrays: Any) -> list[ShardedArray]:
        """The results as the devices hold them. A shard may be a read-only view."""
        if len(arrays) != len(self._inputs):
            raise HloError(f"the module takes {len(self._inputs)} arrays, not {len(arrays)}")
        stacks = [self._stack(number, array) for number, array in enumerate(arrays)]
        barrier = Barrier(self.topology, self._timeout)

        def work(device: Device) -> list[Array]:
            collectives.BARRIER.set(barrier)
            number = self.topology.number(device)
            unit, member = divmod(number, self._unit_size)
            pairs = zip(stacks, self._inputs, strict=True)
            tiles = (_tile(stack[unit, ...], whole.sharding, member) for stack, whole in pairs)
            arguments = [single.unflatten(shape, tiles) for shape in self._parameters]
            return list(single.flatten(self._root, self._executables[number](*arguments)))

        by_result = zip(*barrier.run(work), strict=True)
        results = list(map(self._trimmed, self.result_specs, by_result))
        return self.remap.apply(results) if self.remap else results

    def _stack(self, number: int, value: Any) -> Array:
        """The argument of each unit."""
        shape = self.parameter_shapes[number]
        array = single.host_argument(number, value, shape)
        single.check_argument(f"argument {number}", array.dtype, array.shape, shape, self.leading)
        dims = (self._units, *shape.dims)
        return np.broadcast_to(array, dims) if array.ndim == shape.rank else array.reshape(dims)

    def _trimmed(self, spec: ArraySpec, tiles: Sequence[Array]) -> ShardedArray:
        shards = []
        for number, tile in enumerate(map(np.asarray, tiles)):
            tile = tile[np.newaxis] if self._units > 1 else tile
            shards.append(view(tile, map(slice, spec.shard_dims(number))))
        return ShardedArray(spec, tuple(shards))


def _undivided(shapes: Sequence[Shape]) -> tuple[signature.Whole, ...]:
    arrays = single.array_shapes(shapes)
    return signature.wholes(arrays, (Sharding.replicated(shape.rank, 1) for shape in arrays))


def _tile(array: Array, sharding: Sharding, member: int) -> Array:
    shard, dims = (
        view(array, sharding.region(member, array.shape)),
        sharding.local_dims(array.shape),
    )
    if shard.shape == dims:
        return shard
    tile = np.zeros(dims, array.dtype)
    tile[*map(slice, shard.shape)] = shard
    return tile


def _per_device(module: Module, flags: passes.Flags) -> Topology:
    """Makes the module into what each device runs, in place."""
    module.unused.clear()
    notes = Annotations(module)
    topology = partition.topology_of(module, notes, flags)
    if (count := topology.replicas * topology.partitions) > _MAX_THREADS:
        raise HloError(f"{count:,} devices are over the limit of {_MAX_THREADS} that can run")
    for instruction in filter(kind_of, notes.instructions):
        check_collective(instruction, topology)
    if make_synchronous(module):
        verify(module)
    if done := signature.recorded(module):
        if done.topology != topology:
            raise HloError(
                f"{module.name} was partitioned for --replicas {done.topology.replicas} "
                f"--partitions {done.topology.partitions}; use those, or partition it again"
            )
    elif notes.is_per_device:
        for edge in notes.instructions:
            if annotations.to_local(edge) or annotations.to_whole(edge):
                raise edge.error("works on whole arrays, but the module around it is per device")
        annotations.erase(module)
    else:
        partition.partition(module, topology)
    return topology


def load(
    source: Module | str | os.PathLike[str],
    *,
    replicas: int | None = None,
    partitions: int | None = None,
    backend: str | segments.SegmentCompiler = "cpu",
    optimize: bool = True,
    flags: Sequence[str] = (),
    profile: bool = False,
    barrier_timeout: float = BARRIER_TIMEOUT,
) -> Program:
    """Like `hlokit.load`. A count that is left out is the module's own."""
    return compile_verified(
        single.verified(source),
        replicas=replicas,
        partitions=partitions,
        backend=backend,
        optimize=optimize,
        flags=flags,
        profile=profile,
        barrier_timeout=barrier_timeout,
    )


def compile_verified(
    module: Module,
    *,
    replicas: int | None = None,
    partitions: int | None = None,
    backend: str | segments.SegmentCompiler = "cpu",
    optimize: bool = True,
    flags: Sequence[str] = (),
    profile: bool = False,
    barrier_timeout: float = BARRIER_TIMEOUT,
) -> Program:
    if min(count for count in (replicas, partitions, 1) if count is not None) < 1:
        raise HloError("the counts of replicas and partitions must be at least 1")
    module, parsed = single.expanded(module, asynchronous=False).clone(), passes.Flags.parse(flags)
    counts = dataclasses.replace(
        parsed,
        replica_count=replicas or parsed.replica_count,
        num_partitions=partitions or parsed.num_partitions,
    )
    topology = _per_device(module, counts)
    check_sizes(module)
    tables = [collectives.kernels(device, topology) for device in topology.devices]
    if backend == "cpu":
        evaluator.check_supported(module, tables[0])
        if optimize:
            passes.run_passes(module, ["default"], parsed)
    else:
        if backend == "gpu":
            from hlokit.devices import gpus  # The back end takes a while to import.

            backend = gpus.segment_compiler(parsed, optimize=optimize)
        if isinstance(backend, str):
            raise HloError(f"unknown back end {backend!r}; choose from cpu, gpu")
        passes.run_passes(module, ["cleanup" if optimize else "dce"], parsed)
        segments.cut(module)
        for number, table in enumerate(tables):
            table.update(segments.kernels(backend, number))
    times = Profile() if profile else None
    executables = [
        cpu.compile_module(module, None if number else times, table)
        for number, table in enumerate(tables)
    ]
    return Program(module, topology, executables, barrier_timeout, times)
