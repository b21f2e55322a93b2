"""`hlokit run`."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlokit.backends import saved
from hlokit.backends.profile import Profile
from hlokit.cli import devices, options
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, Builder, HloError, Module, Shape, verify
from hlokit.judge import inputs
from hlokit.passes import Flags, run_passes
from hlokit.runtime import archives
from hlokit.runtime.limits import check_sizes, time_limit
from hlokit.runtime.program import BACKENDS, Program, array_shapes, compile_verified


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_module(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--inputs", metavar="IN.npz", help="arr_0, arr_1... in parameter order")
    source.add_argument(
        "--make-inputs",
        nargs="?",
        const=inputs.KINDS[0],
        choices=inputs.KINDS,
        metavar="KIND",
        help=f"make seeded inputs, and fill elided constants: {', '.join(inputs.KINDS)}",
    )
    options.add_seed(parser)
    parser.add_argument("--save-inputs", metavar="IN.npz", help="write the inputs here")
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
    return compile_verified(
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


def _program(args: argparse.Namespace) -> tuple[Any, Module | None]:
    if saved.is_executable(args.file):
        return _load_saved(args), None
    module = options.read_verified(args.file)
    if args.make_inputs:
        check_sizes(module)
        inputs.fill_elided(module, args.seed)
    if run_passes(module, args.passes.replace(",", " ").split(), Flags.parse(devices.flags(args))):
        verify(module)
    return (devices.load if devices.are_wanted(args, module) else _load)(args, module), module


def _made_inputs(
    args: argparse.Namespace, shapes: Sequence[Shape], module: Module | None
) -> list[Array]:
    """The module tells which inputs are indices, if it takes the arrays that the program does."""
    if module is None or array_shapes(p.shape for p in module.entry.parameters) != list(shapes):
        builder = Builder("signature")
        module = Module("signature", builder.build(builder.tuple(*map(builder.parameter, shapes))))
    return inputs.make_inputs(module, args.make_inputs, args.seed)


def _inputs(args: argparse.Namespace, program: Any, module: Module | None) -> list[Array]:
    shapes = program.parameter_shapes
    if args.inputs is not None:
        return archives.read_arrays(args.inputs, shapes, getattr(program, "leading", ()))
    if args.make_inputs:
        return _made_inputs(args, shapes, module)
    if shapes:
        wanted = ", ".join(shape.text(layout=False) for shape in shapes[:8])
        raise HloError(
            f"{args.file} takes {wanted}{', ...' * (len(shapes) > 8)}; pass them with "
            "--inputs IN.npz, or use --make-inputs"
        )
    return []


def run(args: argparse.Namespace) -> int:
    with time_limit(args.timeout):
        program, module = _program(args)
        arrays = _inputs(args, program, module)
        if args.save_inputs is not None:
            archives.write_arrays(args.save_inputs, arrays)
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
