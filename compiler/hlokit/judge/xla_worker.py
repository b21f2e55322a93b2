"""The child process that runs XLA. It imports nothing of hlokit, and ends with its input.

A request is a pickled (HLO text, arrays). The reply is the results, or XLA's refusal as a string.
"""

import functools
import importlib
import os
import pickle
import resource
import select
import sys
import threading
from typing import Any


@functools.lru_cache(maxsize=4)
def _compile(text: str) -> Any:
    jax, jaxlib = importlib.import_module("jax"), importlib.import_module("jaxlib._jax")
    parser = jaxlib if hasattr(jaxlib, "hlo_module_from_text") else sys.modules["jaxlib._hlo"]
    proto = parser.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    if "lapack_" in text:  # JAX loads these routines as it lowers; without them XLA crashes.
        importlib.import_module("jaxlib.cpu._lapack").initialize()
    device = jax.devices()[0]
    # jaxlib compiles only MLIR, which XLA turns back into HLO.
    return device.client.compile_and_load(
        jaxlib.mlir.hlo_to_stablehlo(proto), jaxlib.DeviceList((device,)), jaxlib.CompileOptions()
    )


def _end_with_parent() -> None:
    """A parent that is killed cannot stop this process, and XLA may never return to read on."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever XLA prints must not land among the replies.
    jax, numpy = importlib.import_module("jax"), importlib.import_module("numpy")
    jax.devices()
    reply: Any = None
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        try:
            text, arrays = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            results = _compile(text).execute([jax.device_put(x) for x in arrays])
            reply = [numpy.array(x, order="C") for x in results]
        except Exception as error:
            reply = " ".join(str(error).split())[:400]


if __name__ == "__main__":
    main()
