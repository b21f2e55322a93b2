"""Random annotations for any module, and the check that partitioning changes no result."""

import math

import hlokit
from hlokit import devices
from hlokit.ir import parse_module, print_module, verify
from hlokit.passes import Flags, run_passes
from hlokit.passes.support.rewriting import kernel_computations

_PRIMES = {2: [2], 3: [3], 4: [2, 2], 6: [2, 3], 8: [2, 2, 2]}


def random_sharding(r, rank, partitions):
    if not rank or r.random() < 0.1:
        return r.choice(["{replicated}", f"{{maximal device={r.randrange(partitions)}}}"])
    grid = [1] * (rank + 1)
    for prime in _PRIMES[partitions]:
        grid[rank if r.random() < 0.2 else r.randrange(rank)] *= prime
    order = r.sample(range(partitions), partitions) if r.random() < 0.4 else range(partitions)
    assert math.prod(grid) == partitions
    tiles, listed = ",".join(map(str, grid)), ",".join(map(str, order))
    return f"{{devices=[{tiles}]{listed} last_tile_dim_replicate}}"


def annotate(r, text, partitions, share):
    """Shards the entry's parameters, and about `share` of the other instructions."""
    module = parse_module(text)
    for computation in kernel_computations(module):
        for instruction in computation:
            is_input = computation is module.entry and instruction.opcode == "parameter"
            if is_input or r.random() < share:
                each = [random_sharding(r, s.rank, partitions) for s in instruction.shape.leaves()]
                joined = ", ".join(each)
                is_tuple = instruction.shape.is_tuple
                instruction.attrs["sharding"] = f"{{{joined}}}" if is_tuple else joined
    return print_module(module)


def partitioned(text, *flags):
    """The text of the partitioned module, which must verify."""
    module = parse_module(text)
    run_passes(module, ["spmd-partition"], Flags.parse(flags))
    verify(module)
    return print_module(module)


def both_results(text, inputs, partitions=None, optimize=False):
    """The results of the partitioned module, after a trip through text, and of the original."""
    local = partitioned(text, f"num_partitions={partitions or 0}")
    return (
        devices.load(local, optimize=optimize)(*inputs),
        hlokit.load(text, optimize=False)(*inputs),
    )
