"""The processes behind `parallel_map`.

A new process spends a second on imports. So the caller is one of the `n_jobs`, and
works from the start; each of the others joins in when it is ready, and is kept for the
next call. A short job is thus never held up.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from functools import cache
from time import monotonic
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.reduction import dumps

from missfit.errors import LimitError, ModelError

BATCH_SECONDS = 0.5  # from sending to return
IDLE_SECONDS = 300
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
# Pools that are not in use, by all that their processes took from this one.
_idle: dict[tuple[object, ...], Any] = {}


def in_processes(
    function: Callable[[Any], Any], items: Sequence[Any], n_jobs: int
) -> Generator[Any]:
    others = min(n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs, len(items)) - 1
    if others < 1:
        yield from map(function, items)
        return
    packed, key = _packed(function), (others, os.getcwd(), *sys.path)
    pool = _idle.pop(key, None) or _new_pool(others)
    work = _Work(items, others + 1)
    try:
        # Two batches for each process, so that it never waits for its next.
        for _ in range(2 * others):
            threading.Thread(target=work.feed, args=(pool, packed), daemon=True).start()
        yield from work.results(function)
    except BaseException:
        work.stop()
        pool.shutdown(kill_workers=True)
        raise
    _idle[key] = pool


class _Work:
    """Items that the caller takes one at a time, and the others in batches."""

    def __init__(self, items: Sequence[Any], workers: int) -> None:
        self._items, self._workers, self._next = items, workers, 0
        self._done: dict[int, Any] = {}
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    def results(self, function: Callable[[Any], Any]) -> Generator[Any]:
        for k in range(len(self._items)):
            while k not in self._done:
                if self._error is not None:
                    raise self._error
                if own := self._claim(1):
                    self._done[own[0]] = function(self._items[own[0]])
                    continue
                with self._changed:
                    if k not in self._done and self._error is None:
                        self._changed.wait(BATCH_SECONDS)
            yield self._done.pop(k)

    def feed(self, pool: Any, packed: bytes) -> None:
        """Send batch after batch. The first is empty, and waits for the imports."""
        try:
            pool.submit(_run, packed, _packed([])).result()
            size = 1
            while batch := self._claim(size):
                start, items = monotonic(), _packed([self._items[k] for k in batch])
                found = _unpacked(pool.submit(_run, packed, items).result())
                with self._changed:
                    self._done.update(zip(batch, found, strict=True))
                    self._changed.notify()
                rate = len(batch) / max(monotonic() - start, 1e-3)
                size = min(round(rate * BATCH_SECONDS), 8 * size)
        except BrokenExecutor:
            self.stop(
                LimitError(
                    "A worker process died, perhaps for lack of memory. Lower n_jobs, "
                    "or leave it out."
                )
            )
        except BaseException as error:  # raised again by the caller
            self.stop(error)

    def stop(self, error: BaseException | None = None) -> None:
        with self._changed:
            self._next, self._error = len(self._items), self._error or error
            self._changed.notify()

    def _claim(self, size: int) -> range:
        """Batches shrink towards the end, so that all finish together."""
        with self._changed:
            start, left = self._next, len(self._items) - self._next
            self._next += min(max(min(size, left // (3 * self._workers)), 1), left)
            return range(start, self._next)


def _new_pool(workers: int) -> Any:
    while _idle:
        _idle.popitem()[1].shutdown(kill_workers=True)
    # An interrupt is for the caller, which then ends the others.
    return ProcessPoolExecutor(
        workers,
        timeout=IDLE_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env=_ONE_THREAD,
    )


def _packed(thing: Any) -> bytes:
    try:
        return bytes(dumps(thing))
    except Exception as error:
        raise _cannot_send(error) from error


def _unpacked(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise _cannot_send(error) from error


def _run(function: bytes, items: bytes) -> bytes:
    own, batch = _unpacked(function), _unpacked(items)
    _freeze_imports()
    try:
        return _packed(list(map(own, batch)))
    except Exception as error:
        try:
            _unpacked(_packed(error))
        except ModelError:  # sent as it is, it would break the pool
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        raise


@cache
def _freeze_imports() -> None:
    """loky collects garbage every second, and would search all of pandas for it."""
    gc.freeze()


def _cannot_send(error: Exception) -> ModelError:
    return ModelError(
        f"The work or its result cannot be sent to another process ({error}). Open "
        "any file or connection inside the function that uses it, or leave n_jobs out."
    )
