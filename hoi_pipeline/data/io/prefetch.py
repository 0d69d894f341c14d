"""Runs a generator in a background thread, ahead of its consumer."""

import contextlib
import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any, cast

_THREAD_JOIN_TIMEOUT_SECONDS = 2
_END_SENTINEL = object()


class Prefetcher[T](Iterator[T]):
    """Starts `generator` immediately, and buffers at most `queue_size` of its items. The consumer must call `close`."""

    def __init__(self, generator: Generator[T], queue_size: int) -> None:
        self._queue: queue.Queue[Any] = queue.Queue(queue_size)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._produce_items, args=(generator,), daemon=True)
        self._thread.start()

    def _produce_items(self, generator: Generator[T]) -> None:
        try:
            with contextlib.closing(generator):
                for item in generator:
                    self._queue.put(item)
                    if self._stop_event.is_set():
                        return
            self._queue.put(_END_SENTINEL)
        except BaseException as error:
            self._queue.put(error)

    def __next__(self) -> T:
        item: Any = _END_SENTINEL if self._stop_event.is_set() else self._queue.get()
        if item is _END_SENTINEL:
            self.close()
            raise StopIteration
        if isinstance(item, BaseException):
            self.close()
            raise item
        return cast(T, item)

    def close(self) -> None:
        self._stop_event.set()
        while not self._queue.empty():
            self._queue.get()
        # Python aborts at exit if the thread is still inside torch.
        self._thread.join(_THREAD_JOIN_TIMEOUT_SECONDS)
