"""The pass `spmd-partition`."""

from hlokit.ir import HloError, Module
from hlokit.ir.collectives import Topology
from hlokit.passes import Flags, run_passes
from hlokit.passes.entry.signature import forget_positions
from hlokit.spmd import signature
from hlokit.spmd.annotations import Annotations, erase, header_count, is_constraint
from hlokit.spmd.partitioner import Partitioner

MAX_DEVICES = 4096


def topology_of(module: Module, annotations: Annotations, flags: Flags) -> Topology:
    """What the flags say, or else the module's first line, or else its annotations."""
    replicas = flags.replica_count or header_count(module, "replica_count") or 1
    partitions = flags.num_partitions or header_count(module, "num_partitions")
    topology = Topology(replicas, partitions or annotations.partitions)
    if (count := topology.replicas * topology.partitions) > MAX_DEVICES:
        raise HloError(f"{count:,} devices are over the limit of {MAX_DEVICES:,}")
    return topology


def run(module: Module, flags: Flags) -> bool:
    annotations = Annotations(module)
    if annotations.is_per_device or signature.recorded(module):
        return False
    partition(module, topology_of(module, annotations, flags))
    return True


def partition(module: Module, topology: Topology) -> None:
    """Makes a module of whole arrays into the program of one partition, in place."""
    if topology.partitions == 1 and not Annotations(module).has_manual_regions:
        erase(module)
    for instruction in filter(is_constraint, module.instructions()):
        instruction.attrs.pop("custom_call_has_side_effect", None)
    # A dead user must not count as a use, and a batch within `Expm` can be divided.
    run_passes(module, ["expand", "dce"], Flags())
    partitioner, old = Partitioner(Annotations(module), topology), module.entry
    taken = [partitioner.shardings[parameter] for parameter in old.parameters]
    given = partitioner.shardings[old.root]
    module.entry = partitioner.computation(old, taken, given)
    erase(module)
    forget_positions(module)
    shapes = [parameter.shape for parameter in old.parameters]
    parameters = signature.wholes(shapes, (each for shardings in taken for each in shardings))
    results = signature.wholes([old.root.shape], given)
    signature.record(module, signature.Signature(topology, parameters, results))
