"""All that the back end asks of a GPU, through CuPy. Work goes to CuPy's current stream."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from hlokit.backends.gpu.cublas import Cublas
from hlokit.backends.gpu.cudnn_graphs import Cudnn
from hlokit.backends.gpu.libraries import INSTALL
from hlokit.ir import Array, HloError, Shape

ALIGNMENT = 16  # Of every buffer, for wide loads.

Memory = Any  # A `cupy.cuda.MemoryPointer`, whose address is `ptr`.
Release = Callable[[], None]


def _cupy() -> Any:
    try:
        return sys.modules.get("cupy") or import_module("cupy")  # This runs for each argument.
    except ImportError as error:
        cause = str(error).strip().splitlines()[0]
        raise HloError(
            f"running on a GPU needs CuPy ({cause}); {INSTALL}, or choose the cpu back end"
        ) from None


def to_cupy(value: Any) -> Any:
    """Another library's device array, by DLPack and with no copy."""
    cupy = _cupy()
    try:
        return value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)
    except (BufferError, NotImplementedError, TypeError) as error:
        raise HloError(
            f"CuPy cannot import this array ({error}); pass its bytes as uint8, or a NumPy array"
        ) from None


class Function:
    """A loaded kernel. Executables share it, and the last to let go unloads it."""

    def __init__(self, cupy: Any, symbol: str, binary: bytes) -> None:
        module = cupy.cuda.Module()
        module.load(binary)
        self._function = module.get_function(symbol)

    def __call__(self, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        self._function((blocks,), (threads,), tuple(map(np.uint64, arguments)))


class Device:
    """Call its methods inside `use()`."""

    _devices: ClassVar[dict[int, Device]] = {}
    _devices_lock: ClassVar[threading.Lock] = threading.Lock()

    @classmethod
    def current(cls) -> Device:
        cupy = _cupy()
        try:
            ordinal = cupy.cuda.runtime.getDevice()
            with cls._devices_lock:
                if ordinal not in cls._devices:
                    cls._devices[ordinal] = cls(cupy, ordinal)
                return cls._devices[ordinal]
        except RuntimeError as error:
            raise HloError(
                f"no GPU is available ({error}); check the driver, or choose the cpu back end"
            ) from None

    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cupy, self._cuda, self._ordinal = cupy, cupy.cuda, ordinal
        properties = self._cuda.runtime.getDeviceProperties(ordinal)
        self.name: str = properties["name"].decode()
        self.arch = f"sm_{properties['major']}{properties['minor']}"
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._depth = 0
        self._last_stream: Any = None
        self._recorder = self._cuda.Stream(non_blocking=True)  # The default stream cannot record.
        self._functions = weakref.WeakValueDictionary[bytes, Function]()
        self._borrowed: deque[tuple[Any, object]] = deque()
        self._live: dict[Release, None] = {}
        self._retired: deque[Release] = deque()
        atexit.register(self.close)

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """One thread at a time queues work, in order even if the current stream changes."""
        with self._lock:
            self._depth += 1
            try:
                with self._cuda.Device(self._ordinal):
                    stream = self._cuda.get_current_stream()
                    if self._last_stream is not None and self._last_stream.ptr != stream.ptr:
                        stream.wait_event(self._last_stream.record())
                    self._last_stream = stream
                    yield
            except (
                self._cuda.runtime.CUDARuntimeError,
                self._cuda.driver.CUDADriverError,
            ) as error:
                raise HloError(f"the GPU reported an error: {error}") from None
            finally:
                self._depth -= 1
        self._release_retired()

    @functools.cached_property
    def cublas(self) -> Cublas:
        return Cublas()

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        return Cudnn(lambda: self.stream)

    @property
    def stream(self) -> int:
        return int(self._cuda.get_current_stream().ptr)

    def allocate(self, size: int) -> Memory:
        return self._cuda.alloc(max(size, 1))

    def upload(self, data: Array) -> Memory:
        host, memory = np.ascontiguousarray(data), self.allocate(data.nbytes)
        self._copy(memory.ptr, host.ctypes.data, host.nbytes, "memcpyHostToDevice")
        return memory

    def download(self, address: int, shape: Shape) -> Array:
        host = np.empty(shape.dims, shape.numpy_dtype)
        self._copy(host.ctypes.data, address, host.nbytes, "memcpyDeviceToHost")
        self.synchronize()
        return host

    def copy(self, target: int, source: int, size: int) -> None:
        self._copy(target, source, size, "memcpyDeviceToDevice")

    def _copy(self, target: int, source: int, size: int, kind: str) -> None:
        if size:
            runtime = self._cuda.runtime
            runtime.memcpyAsync(target, source, size, getattr(runtime, kind), self.stream)

    def fill(self, address: int, size: int, byte: int) -> None:
        self._cuda.runtime.memsetAsync(address, byte, size, self.stream)

    def synchronize(self) -> None:
        self._cuda.get_current_stream().synchronize()

    def load(self, symbol: str, binary: bytes) -> Function:
        function = self._functions.get(binary) or Function(self._cupy, symbol, binary)
        self._functions[binary] = function
        return function

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records what `work` queues as a CUDA graph, and returns the function that launches it."""
        with self._recorder as stream:
            stream.begin_capture()
            try:
                work()
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    stream.end_capture()
                raise
            launch: Callable[[], None] = stream.end_capture().launch
        return launch

    def seconds(self, work: Callable[[], object]) -> float:
        """How long the device takes over what `work` queues."""
        stream = self._cuda.get_current_stream()
        start = stream.record(self._cuda.Event())
        work()
        end = stream.record(self._cuda.Event())
        end.synchronize()
        return float(self._cuda.get_elapsed_time(start, end)) / 1e3

    def memory_of(self, array: Any) -> Memory:
        """A CuPy array's elements in row-major order: its own memory, if that is aligned."""
        if array.device.id != self._ordinal:
            raise HloError(f"an argument is on GPU {array.device.id}, not on GPU {self._ordinal}")
        if not array.flags.c_contiguous or array.data.ptr % ALIGNMENT:
            array = array.copy(order="C")
        return array.data

    def array_of(self, memory: Memory, shape: Shape) -> Any:
        return self._cupy.ndarray(shape.dims, shape.numpy_dtype, memory)

    def keep_until_done(self, arrays: Iterable[Any]) -> None:
        """Another library may reuse its memory once this lets go, whatever is still queued."""
        pooled = self._cuda.memory.PooledMemory
        borrowed = [array for array in arrays if not isinstance(array.data.mem, pooled)]
        while self._borrowed and self._borrowed[0][0].done:
            self._borrowed.popleft()
        if borrowed:
            self._borrowed.append((self._cuda.get_current_stream().record(), borrowed))

    def release_with(self, owner: object, release: Release) -> None:
        """Calls `release`, which must not refer to `owner`, once that is gone or Python exits."""
        self._live[release] = None
        weakref.finalize(owner, self.retire, release).atexit = False

    def retire(self, release: Release) -> None:
        self._retired.append(release)
        self._release_retired()

    def _release_retired(self) -> None:
        # The garbage collector can get here in the middle of a capture, which must not be waited
        # for. Whoever is using the device releases these on the way out.
        if not self._retired or not self._lock.acquire(blocking=False):
            return
        try:
            if not self._depth:
                self._release()
        finally:
            self._lock.release()

    def _release(self) -> None:
        self._depth += 1
        try:
            while self._retired:
                release = self._retired.popleft()
                if self._live.pop(release, True) is None and os.getpid() == self._process:
                    # After a fault the context is lost, and with it all that there was to free.
                    with contextlib.suppress(RuntimeError), self._cuda.Device(self._ordinal):
                        self._cuda.runtime.deviceSynchronize()
                        release()
        finally:
            self._depth -= 1

    def close(self) -> None:
        """Releases every executable's resources, and then the libraries' handles."""
        atexit.unregister(self.close)
        # A daemon thread may be in the middle of a run; the driver then cleans up for us.
        if os.getpid() != self._process or not self._lock.acquire(timeout=1):
            return
        try:
            self._live = {self._close_libraries: None} | self._live
            self._retired = deque(reversed(self._live))
            self._release()
            self._devices.pop(self._ordinal, None)
        finally:
            self._lock.release()

    def _close_libraries(self) -> None:
        self._borrowed.clear()
        self._last_stream = None
        for name in ("cudnn", "cublas"):
            if library := vars(self).pop(name, None):
                library.close()
