"""`hlokit run`."""

import argparse
import sys
from typing import Any

import numpy as np

from hlokit.backends import saved
from hlokit.backends.profile import Profile
from hlokit.cli import devices, options
from hlokit.interpreter.numerics import widen
from hlokit.ir import HloError, Module, Shape
from hlokit.passes import Flags, run_passes
from hlokit.runtime import archives
from hlokit.runtime.limits import time_limit
from hlokit.runtime.program import BACKENDS, Program, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_module(parser)
    parser.add_argument("--inputs", metavar="IN.npz", help="arr_0, arr_1... in parameter order")
    parser.add_argument("--output", metavar="OUT.npz", help="for the results (default: print them)")
    parser.add_argument("--backend", choices=list(BACKENDS), default="cpu")
    parser.add_argument("--no-opt", action="store_true", help="run the module as it is written")
    parser.add_argument("--passes", default="", metavar="A,B", help="run these first, such as jvp")
    options.add_flags(parser)
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    parser.add_argument(
        "--timeout",
        type=options.seconds,
        default=3600,
        metavar="SECONDS",
        help="stop after this long (default: %(default)s; 0: never)",
    )
    devices.add_arguments(parser)


def _load(args: argparse.Namespace, module: Module) -> Program:
    optimize = not args.no_opt
    return load(
        module, backend=args.backend, optimize=optimize, flags=args.flag, profile=args.profile
    )


def _load_saved(args: argparse.Namespace) -> Any:
    from hlokit.backends import gpu

    if args.backend == "cpu" or args.passes or args.flag or args.no_opt:
        raise HloError(
            f"{args.file} is already compiled for a GPU; run it with --backend gpu, and without "
            "--passes, --flag or --no-opt"
        )
    if args.replicas or args.partitions or args.remap:
        raise HloError(f"{args.file} is compiled for one GPU; for several devices, run its HLO")
    return gpu.Executable.load(args.file).profiled(Profile() if args.profile else None)


def _program(args: argparse.Namespace) -> Any:
    if saved.is_executable(args.file):
        return _load_saved(args)
    module = options.read_verified(args.file)
    run_passes(module, args.passes.replace(",", " ").split(), Flags.parse(devices.flags(args)))
    return (devices.load if devices.are_wanted(args, module) else _load)(args, module)


def run(args: argparse.Namespace) -> int:
    with time_limit(args.timeout):
        program = _program(args)
        shapes = program.parameter_shapes
        if shapes and args.inputs is None:
            wanted = ", ".join(shape.text(layout=False) for shape in shapes[:8])
            more = ", ..." * (len(shapes) > 8)
            raise HloError(f"{args.file} takes {wanted}{more}; pass them with --inputs IN.npz")
        leading = getattr(program, "leading", ())
        arrays = () if args.inputs is None else archives.read_arrays(args.inputs, shapes, leading)
        results = program(*arrays)
    if args.output is not None:
        archives.write_arrays(args.output, results)
    else:
        for number, result in enumerate(results):
            shape = Shape.of(result).text(layout=False)
            print(f"arr_{number}: {shape}\n{np.array2string(widen(result), separator=', ')}")
    if program.profile is not None:
        print(program.profile.table(), file=sys.stderr)
    return 0
