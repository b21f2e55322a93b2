"""The part of `hlokit run` that is about several devices."""

import argparse

from hlokit.cli import options
from hlokit.devices.program import BARRIER_TIMEOUT, Program, compile_verified, needs_devices
from hlokit.ir import Module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "several devices",
        "A sharded module takes and gives whole arrays. Results have a leading axis for the "
        "replicas or, in a module with explicit collectives, for the devices; an input with that "
        "axis gives each its own.",
    )
    group.add_argument("--replicas", type=options.count, metavar="R", help="copies of the program")
    group.add_argument(
        "--partitions", type=options.count, metavar="P", help="devices in each replica"
    )
    group.add_argument(
        "--barrier-timeout",
        type=options.seconds,
        metavar="SECONDS",
        help=f"how long a device waits for another (default: {BARRIER_TIMEOUT:g}; 0: for ever)",
    )
    group.add_argument("--remap", metavar="PLAN.json", help="rebuild the results from their shards")


def flags(args: argparse.Namespace) -> list[str]:
    """The settings of `--flag`, and then the counts, for a partitioner among `--passes`."""
    counts = {"replica_count": args.replicas, "num_partitions": args.partitions}
    return [*args.flag, *(f"{name}={value}" for name, value in counts.items() if value)]


def are_wanted(args: argparse.Namespace, module: Module) -> bool:
    return bool(args.replicas or args.partitions or args.remap) or needs_devices(module)


def load(args: argparse.Namespace, module: Module) -> Program:
    timeout = args.barrier_timeout
    if timeout is None:  # The barrier can name the late device, so it should give up first.
        timeout = min(BARRIER_TIMEOUT, args.timeout / 2 or BARRIER_TIMEOUT)
    program = compile_verified(
        module,
        backend=args.backend,
        optimize=not args.no_opt,
        flags=flags(args),
        profile=args.profile,
        barrier_timeout=timeout,
    )
    if args.remap is not None:
        from hlokit.devices.remap_file import read_plan  # msgspec would slow every start.

        program.remap = read_plan(args.remap, program.result_specs)
    return program
