"""Distributes jobs over worker processes."""

import atexit
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.queues import SimpleQueue

from hoi_pipeline.errors import InputError
from hoi_pipeline.mig import select_mig_instance

_worker_index = 0


def choose_worker_count(clip_count: int) -> int:
    """Return the worker count for inexpensive jobs. Starting a worker takes about as long as 100 short clips."""
    if clip_count < 200:
        return 1
    import joblib

    return min(joblib.cpu_count(), clip_count // 100)


def map_in_workers[J, R](
    process_jobs: Callable[[list[J], int], Iterable[R]], jobs: Sequence[J], workers: int, chunk: int
) -> Iterator[R]:
    """Call `process_jobs(jobs, worker_index)` on chunks of at most `chunk` jobs, and yield the results in order.

    Each running process has a unique `worker_index` in `range(workers)`, which selects its GPU.
    """
    if workers <= 1:
        yield from process_jobs(list(jobs), 0)
        return
    import joblib
    from joblib.externals.loky.backend import get_context
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    chunk_size = max(1, min(chunk, len(jobs) // (4 * workers)))
    calls = (
        joblib.delayed(_process_chunk)(process_jobs, list(job_chunk))
        for job_chunk in itertools.batched(jobs, chunk_size)
    )
    free_indices = get_context().SimpleQueue()
    for index in range(workers):
        free_indices.put(index)
    pool = joblib.Parallel(
        workers, return_as="generator", batch_size=1, initializer=_start_worker, initargs=(os.getpid(), free_indices)
    )
    try:
        for results in pool(calls):
            yield from results
    except TerminatedWorkerError as error:
        raise InputError(
            "A worker was killed, most often for lack of memory. Run the command again with fewer --jobs; "
            "finished work is kept."
        ) from error


def _process_chunk[J, R](process_jobs: Callable[[list[J], int], Iterable[R]], jobs: list[J]) -> list[R]:
    return list(process_jobs(jobs, _worker_index))


def _start_worker(parent_pid: int, free_indices: "SimpleQueue[int]") -> None:
    """Acquire a worker index. loky replaces idle and memory-leaking workers, so the index is released at exit."""
    global _worker_index
    _exit_with_parent(parent_pid)
    _worker_index = free_indices.get()
    atexit.register(free_indices.put, _worker_index)
    select_mig_instance(_worker_index)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when `parent_pid` terminates. An orphaned worker would hold its cores and its GPU for minutes."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
