"""The one parallel map, and control of the threads under NumPy."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    processes: bool = False,
) -> Generator[Result]:
    """Results in the order of `items`, so that sums do not depend on `n_jobs`.

    Threads suit work on large arrays, and `processes` work that is mostly Python.
    Closing the generator stops the workers.
    """
    if n_jobs is None or n_jobs == 1 or len(items) < 2:
        return (function(item) for item in items)
    if processes:
        from missfit.numerics.processes import in_processes

        return in_processes(function, items, n_jobs)
    from joblib import Parallel, delayed

    # Threads do not inherit NumPy's error state.
    quiet = delayed(np.errstate(all="ignore")(function))
    pool = Parallel(n_jobs, prefer="threads", return_as="generator")
    results: Generator[Result] = pool(quiet(item) for item in items)
    return results


@contextmanager
def numerical_work() -> Iterator[None]:
    """One BLAS thread, which is fastest for thin matrices, and no overflow warnings.

    Trial steps and far nodes overflow as a matter of course; callers check that what
    they keep is finite.
    """
    _keep_freed_memory()
    with _controller().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _keep_freed_memory() -> None:
    """Halve the time of large Hessians, which otherwise goes on page faults.

    glibc hands memory back to the system once twice the largest block that it has seen
    freed is spare. This block is never touched, so it costs nothing.
    """
    np.empty(30_000_000, np.uint8)
