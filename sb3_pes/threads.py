"""How many threads NumPy's matrix products may use."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

_thread_pools = functools.cache(ThreadpoolController)


def blas_threads(limit: int | None) -> AbstractContextManager:
    return _thread_pools().limit(limits=limit, user_api="blas")
