"""Controls when SIGINT, SIGTERM and SIGHUP take effect."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Runs the block to its end, and then delivers the signals that came meanwhile.

    Child processes that start in the block inherit the mask, so they finish too.
    """
    caught: list[int] = []
    try:
        # The mask alone would not do: another thread could take the signal for this one.
        with _handled(_STOP_SIGNALS, lambda number, _: caught.append(number)):
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            try:
                yield
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    finally:
        for number in caught:
            signal.raise_signal(number)


def termination_as_interrupt() -> contextlib.AbstractContextManager[None]:
    """Makes SIGTERM and SIGHUP raise KeyboardInterrupt, so that `finally` blocks clean up."""
    return _handled((signal.SIGTERM, signal.SIGHUP), signal.default_int_handler)


@contextlib.contextmanager
def _handled(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]
) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # As under nohup.
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
