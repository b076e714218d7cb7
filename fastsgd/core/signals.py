"""Letting a run tidy up when the system asks it to stop."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator


class _Terminated(KeyboardInterrupt):
    pass


def _hears_signals() -> bool:
    """Only the main thread ever does."""
    return threading.current_thread() is threading.main_thread()


def interrupt_on_sigterm() -> None:
    """From now on, SIGTERM raises a kind of `KeyboardInterrupt`."""

    def interrupt(number: int, frame: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGTERM, interrupt)


@contextlib.contextmanager
def repeating_lost_signals() -> Iterator[None]:
    """Python drops what a finaliser raises, so Ctrl-C or SIGTERM that is heard in one is sent again."""
    if not _hears_signals():
        yield
        return
    earlier = sys.unraisablehook

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        if isinstance(lost.exc_value, KeyboardInterrupt):
            number = signal.SIGTERM if isinstance(lost.exc_value, _Terminated) else signal.SIGINT
            # Sent at once, it would be heard in this hook, and lost again.
            threading.Timer(0.1, os.kill, (os.getpid(), number)).start()
        else:
            earlier(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = earlier


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block has ended."""
    numbers = (signal.SIGINT, signal.SIGTERM) if _hears_signals() else ()
    heard: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, frame: heard.append(number))
        for number in numbers
        if callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for late in heard:
            signal.raise_signal(late)


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C within the block, and then let it end the process as it would have.

    A handler of the caller's own is left alone.
    """
    if not _hears_signals() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    interrupt_on_sigterm()
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
