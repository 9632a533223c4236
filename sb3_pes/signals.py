"""Keeping Ctrl-C out of code that must not stop halfway."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a Ctrl-C or a SIGTERM back until the block is through."""
    received: list[int] = []
    # Only a handler written in Python can leave the process running with half the work done.
    held = [number for number in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(number))]
    held = held if threading.current_thread() is threading.main_thread() else []
    handlers = [signal.signal(number, lambda number, _: received.append(number)) for number in held]
    try:
        yield
    finally:
        for number, handler in zip(held, handlers, strict=True):
            signal.signal(number, handler)
        for each in received:
            signal.raise_signal(each)
