"""Independent jobs side by side. One small network cannot keep two cores busy, but two can."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

# It finds the libraries that are loaded by then, which takes longer than some of the jobs.
_libraries = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """For BLAS, and for this thread's OpenMP."""
    return _libraries().limit(limits=1)


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """Their results, in order. So that timing decides nothing, no two may share a generator."""
    if jax.device_count() > 1:
        # Devices that wait for each other must all be given their work in one order.
        return [job() for job in jobs]
    with one_thread(), ThreadPoolExecutor(len(jobs)) as pool:
        return [each.result() for each in [pool.submit(copy_context().run, job) for job in jobs]]
