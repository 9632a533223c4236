"""Worker processes on this machine. They talk through pipes, and don't import the script that starts them."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

__all__ = ["BrokenProcessPool", "Worker"]

_IDLE_SECONDS = 300


def _serve(parent: int) -> None:
    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    # A signal must end the process: the zoo would swallow it and pass a partial run off as finished.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os._exit(128 + number))
    threading.Thread(target=end_with_the_parent, daemon=True).start()


class Worker:
    """One process. If it dies, its job raises `BrokenProcessPool`, and the next job gets a new one."""

    def __init__(self, threads: int = 1) -> None:
        self._variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        self._start()

    def _start(self) -> None:
        self._executor = ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),), env=self._variables
        )

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._executor.submit(function, *arguments)
        except BrokenProcessPool:
            self._start()
            return self._executor.submit(function, *arguments)

    def kill(self) -> None:
        self._executor.shutdown(kill_workers=True)
