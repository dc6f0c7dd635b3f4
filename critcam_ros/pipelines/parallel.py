"""Map a function over items on this machine's cores or on a Dask cluster, with a progress bar."""

from __future__ import annotations

import logging
import signal
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config

from critcam_ros.errors import InputError
from critcam_ros.pipelines.progress import show_progress
from critcam_ros.pipelines.threads import disable_opencv_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
LOCAL_CLUSTER = "local"


@dataclass(frozen=True)
class Workers:
    """Where parallel work runs."""

    jobs: int = 1  # processes; 0 for one per core
    dask: str | None = None  # a scheduler's address, or LOCAL_CLUSTER for a cluster on this machine


def map_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], title: str = "", workers: Workers | None = None
) -> list[Result]:
    """Return the results in the order of `items`. `function` may be a closure or a lambda."""
    items = list(items)
    workers = workers or Workers()
    job_count = max(min(workers.jobs or cpu_count(), len(items)), 1)
    with ExitStack() as stack:
        if workers.dask:
            from distributed import Client

            logging.getLogger("distributed").setLevel(logging.WARNING)  # its import sets INFO
            if workers.dask == LOCAL_CLUSTER:
                client = Client(n_workers=job_count, threads_per_worker=1, dashboard_address=None)
            else:
                client = Client(workers.dask)
            stack.enter_context(client)
            stack.enter_context(parallel_config(backend="dask"))
        elif job_count > 1:
            initargs = (_get_worker_temporary_directory().name,)
            stack.enter_context(parallel_config(backend="loky", initializer=_initialize_worker, initargs=initargs))
        executor = Parallel(-1 if workers.dask else job_count, return_as="generator", batch_size=1)
        results = executor(delayed(_call_single_threaded)(function, item) for item in items)
        try:
            return list(show_progress(results, title, len(items)))
        except BrokenExecutor:
            raise InputError(
                f"one of {job_count} worker processes was killed; if memory ran out, lower --jobs"
            ) from None


@cache
def _get_worker_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that this process removes at its exit. A failed run kills the workers before they clean up."""
    return tempfile.TemporaryDirectory(prefix="critcam-", ignore_cleanup_errors=True)


def _initialize_worker(temporary_directory: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; only the parent reports it
    tempfile.tempdir = temporary_directory


def _call_single_threaded(function: Callable[[Item], Result], item: Item) -> Result:
    with disable_opencv_threads():
        return function(item)
