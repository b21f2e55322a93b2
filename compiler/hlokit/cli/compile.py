"""`hlokit compile`."""

import argparse
import dataclasses
import json

from hlokit.backends import gpu
from hlokit.backends.files import write_atomically
from hlokit.backends.gpu import compiler, lowering
from hlokit.cli import options
from hlokit.ir import print_module
from hlokit.passes import Flags
from hlokit.runtime.program import expanded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_module(parser)
    parser.add_argument("--backend", choices=["gpu"], default="gpu")
    parser.add_argument("--arch", metavar="sm_90", help="(default: that of the current GPU)")
    parser.add_argument(
        "--format",
        choices=["text", "json", "hlo", "cuda"],
        default="text",
        help="print the launches (text, json), the module as it runs, or the kernels' source",
    )
    parser.add_argument("--output", metavar="FILE", help="save the executable, for `hlokit run`")
    parser.add_argument("--autotune", action="store_true", help="time cuDNN's plans on this GPU")
    parser.add_argument("--no-opt", action="store_true", help="compile the module as it is written")
    options.add_flags(parser)


def _table(executable: gpu.Executable) -> str:
    kernels = executable.kernels
    rows = [("launch", "kind", "bytes"), *((k.name, k.kind, str(k.binary_bytes)) for k in kernels)]
    name, kind = (max(len(row[column]) for row in rows) for column in range(2))
    binaries = {k.symbol: k.binary_bytes for k in kernels if k.symbol}
    total = f"launches: {len(kernels)}, binaries: {len(binaries)}, bytes: {sum(binaries.values())}"
    return "\n".join([*(f"{a:{name}}  {b:{kind}}  {c:>8}" for a, b, c in rows), total])


def run(args: argparse.Namespace) -> int:
    module, flags = expanded(options.read_verified(args.file)), Flags.parse(args.flag)
    flags = dataclasses.replace(flags, gpu_autotune=flags.gpu_autotune or args.autotune)
    arch = compiler.target(module, args.arch, flags)
    prepared = gpu.prepare(module, flags, optimize=not args.no_opt)
    if args.output is not None or args.format in ("text", "json"):
        executable = compiler.build(prepared, arch, flags)
        if args.output is not None:
            write_atomically(args.output, lambda file: file.write(executable.to_bytes()))
    if args.format == "hlo":
        print(print_module(prepared), end="")
    elif args.format == "cuda":
        print(*lowering.lower(prepared, arch, tf32=flags.gpu_tf32)[1].values(), sep="\n", end="")
    elif args.format == "json":
        print(json.dumps({"arch": arch, "kernels": [k._asdict() for k in executable.kernels]}))
    else:
        print(_table(executable))
    return 0
