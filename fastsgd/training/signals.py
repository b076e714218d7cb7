"""Letting a run tidy up when the system asks it to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class _Terminated(KeyboardInterrupt):
    pass


def _raise(number: int, frame: object) -> None:
    raise _Terminated


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C within the block, and then let it end the process as it would have.

    A handler of the caller's own is left alone.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    ):
        yield
        return
    signal.signal(signal.SIGTERM, _raise)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
