"""The child process that turns StableHLO or a proto on its standard input into HLO text."""

import importlib
import resource
import sys
from typing import Any


def _first_field(message: bytes) -> bytes:
    """A protocol buffer's first field, which is a length in base 128 and that many bytes."""
    digits = next(count for count, byte in enumerate(message[1:], 1) if byte < 128)
    length = sum((byte & 127) << 7 * i for i, byte in enumerate(message[1 : 1 + digits]))
    return message[1 + digits : 1 + digits + length]


def _computation(data: bytes, form: str) -> Any:
    if form == "StableHLO":
        convert = importlib.import_module("jaxlib._jax").mlir.mlir_module_to_xla_computation
        return convert(data.removeprefix(b"\xef\xbb\xbf"), use_tuple_args=False, return_tuple=False)
    # A module starts with its name. XLA dumps an HloProto or an HloSnapshot, which wrap one.
    while (inner := _first_field(data)).startswith(b"\n"):
        data = inner
    return importlib.import_module("jaxlib.xla_client").XlaComputation(data)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        computation = _computation(sys.stdin.buffer.read(), sys.argv[1])
        sys.stdout.buffer.write(computation.as_hlo_text(print_large_constants=True).encode())
    except Exception as error:
        sys.exit(str(error) or "it is cut short")


if __name__ == "__main__":
    main()
