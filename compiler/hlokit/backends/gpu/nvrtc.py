"""Compiles CUDA C++ with NVRTC, each source once: in this process, and on this machine."""

import contextlib
import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module, resources
from pathlib import Path
from typing import Any

from hlokit.backends.gpu.libraries import INSTALL
from hlokit.backends.gpu.storage import cache_directory, store
from hlokit.ir import HloError

# With fused multiply-adds, x * scale - max(x * scale) is not 0 at the maximum, and a softmax of
# masked logits overflows.
_OPTIONS = ("--std=c++17", "--disable-warnings", "--minimal", "--fmad=false")
_DIGEST_BYTES = hashlib.sha256().digest_size


@functools.cache
def headers() -> dict[str, bytes]:
    folder = resources.files("hlokit.backends.gpu.codegen") / "templates"
    files = sorted((file for file in folder.iterdir() if file.name.endswith(".cuh")), key=str)
    return {file.name: file.read_bytes() for file in files}


@functools.cache
def _library() -> Any:
    try:
        library = import_module("cuda.bindings.nvrtc")
        library.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise HloError(f"compiling for a GPU needs NVRTC ({error}); {INSTALL}") from None
    return library


def check_arch(arch: str) -> None:
    known = sorted(_library().nvrtcGetSupportedArchs()[1])
    match = re.fullmatch(r"sm_([1-9][0-9]{1,2})", arch)
    if not match or int(match[1]) not in known:
        choices = ", ".join(f"sm_{number}" for number in known)
        raise HloError(f"NVRTC cannot compile for {arch!r}; choose one of {choices}")


def compile_source(source: str, arch: str) -> bytes:
    """The cubin of a source, which may include the headers in codegen/templates."""
    nvrtc, included = _library(), headers()
    names = [name.encode() for name in included]
    status, program = nvrtc.nvrtcCreateProgram(
        source.encode(), b"kernel.cu", len(names), list(included.values()), names
    )
    if status:
        raise HloError(f"NVRTC could not start: {status.name}")
    try:
        options = [option.encode() for option in (f"--gpu-architecture={arch}", *_OPTIONS)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            text = log.decode(errors="replace").rstrip("\0\n")[:4000]
            raise HloError(f"NVRTC rejected a generated kernel ({status.name}):\n{text}")
        binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _toolchain() -> bytes:
    """All that decides a binary besides its source and its architecture."""
    described = repr((_library().nvrtcVersion()[1:], _OPTIONS, headers()))
    return hashlib.sha256(described.encode()).digest()


class KernelCache:
    """Threads that ask for the same kernel wait for one compilation and get one `bytes` object."""

    def __init__(self, compiler: Callable[[str, str], bytes] = compile_source) -> None:
        self._compiler = compiler
        self._lock = threading.Lock()
        self._binaries: dict[str, Future[bytes]] = {}

    def get(self, source: str, arch: str) -> bytes:
        key = hashlib.sha256(_toolchain() + f"{arch}\n{source}".encode()).hexdigest()
        mine: Future[bytes] = Future()
        with self._lock:
            future = self._binaries.setdefault(key, mine)
        if future is mine:
            try:
                mine.set_result(self._from_disk(cache_directory() / "kernels" / key, source, arch))
            except BaseException as error:
                with self._lock:
                    del self._binaries[key]
                mine.set_exception(error)
        return future.result()

    def get_all(self, sources: Mapping[str, str], arch: str) -> dict[str, bytes]:
        check_arch(arch)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        try:
            binaries = pool.map(lambda source: self.get(source, arch), sources.values())
            return dict(zip(sources, binaries, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def _from_disk(self, path: Path, source: str, arch: str) -> bytes:
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
        binary = self._compiler(source, arch)
        store(path, hashlib.sha256(binary).digest() + binary)
        return binary


KERNELS = KernelCache()
