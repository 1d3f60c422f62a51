"""Run tasks in parallel, with progress reports and cancellation on Ctrl-C."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from l2lab.cache import get_cache_directory, load_or_compute

BAR_FORMAT = "{percentage:3.0f}% {bar} {elapsed}, {remaining} left"
REFRESH_SECONDS, DELAY_SECONDS = 0.25, 1.0  # a job shorter than the delay shows no bar
# Inside `map_with_progress`, the completed fractions of the current item's jobs. They replace those jobs' own bars.
_item_progress: ContextVar[list[Callable[[], float]] | None] = ContextVar("item_progress", default=None)


def is_headless() -> bool:
    """Whether `make` is executing a notebook, so that widgets and progress bars are not displayed."""
    return bool(os.environ.get("L2LAB_HEADLESS"))


@dataclass
class TaskControl:
    """Cooperative cancellation. Python cannot interrupt a thread, so a task calls `report` between engine calls."""

    cancelled: bool = False
    completed_fraction: float = 0.0
    on_progress: Callable[[float], object] | None = None  # called with each reported fraction

    def report(self, done: float = 0.0) -> None:
        """Record that the fraction `done` is complete. Raise InterruptedError if the task was cancelled."""
        self.completed_fraction = max(self.completed_fraction, done)
        if self.cancelled:
            raise InterruptedError("the caller cancelled the task")
        if self.on_progress:
            self.on_progress(done)


def count_local_workers(n_jobs: int | None, tasks: int) -> int:
    """Return how many of `tasks` tasks `run_tasks` runs at once on this machine: 0 if they go to a cluster."""
    if tasks <= 1:
        return tasks
    from joblib import parallel  # imported late, since a single task does not need it

    # Resolved as in `Parallel.__init__`. `joblib.effective_n_jobs` would ignore prefer="threads", under
    # which joblib also disregards a `parallel_config(n_jobs=...)` that names no backend.
    backend, configured_n_jobs = parallel.get_active_backend(prefer="threads")
    if n_jobs is None:
        n_jobs = backend.default_n_jobs if configured_n_jobs is None else configured_n_jobs
    worker_count = backend.effective_n_jobs(n_jobs)
    local_backends = parallel.ThreadingBackend, parallel.LokyBackend, parallel.MultiprocessingBackend
    # With one worker, joblib runs the tasks in the calling thread on every backend, Dask included.
    return min(tasks, worker_count) if worker_count == 1 or isinstance(backend, local_backends) else 0


@contextmanager
def show_progress(shown: bool, done: Callable[[], float]) -> Iterator[None]:
    """If `shown`, display the completed fraction `done()` in a bar that a background thread refreshes.

    The bar is text, since a saved notebook would display a widget as an error.
    """
    finished = threading.Event()
    if shown and (item_progress := _item_progress.get()) is not None:
        item_progress.append(done)
        shown = False

    def refresh_bar() -> None:
        if finished.wait(DELAY_SECONDS):
            return
        from tqdm import tqdm

        # disable=None hides the bar if the output is not a terminal. A notebook would colour stderr red.
        options = {"file": sys.stdout, "ncols": 70} if "ipykernel" in sys.modules else {"disable": None}
        with tqdm(total=1, leave=False, bar_format=BAR_FORMAT, **options) as bar:
            while not finished.wait(REFRESH_SECONDS):
                bar.n = max(bar.n, done())
                bar.refresh()

    with ThreadPoolExecutor(1) as executor:
        if shown and not is_headless():
            executor.submit(refresh_bar)
        try:
            yield
        finally:
            finished.set()


def map_with_progress[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call a function for each item in turn, under one progress bar that replaces those of the sweeps inside.

    Parameters
    ----------
    function : callable
        Takes one item.
    items : sequence
        Each has an equal part of the bar.

    Returns
    -------
    list
        ``function(item)`` for each item.

    Examples
    --------
    >>> from l2lab.parallel import map_with_progress
    >>> map_with_progress(abs, [-1, 2])
    [1, 2]
    """
    results: list[R] = []
    jobs: list[Callable[[], float]] = []

    def get_completed_fraction() -> float:
        return (len(results) + max((done() for done in jobs.copy()), default=0)) / len(items)

    with show_progress(True, get_completed_fraction), _item_progress.set(jobs):
        for item in items:
            result = function(item)
            jobs.clear()
            results.append(result)
    return results


def run_tasks[T](
    task: Callable[..., T],
    arguments: Sequence[tuple[object, ...]],
    n_jobs: int | None,
    costs: Sequence[int] | None = None,
    progress: bool = False,
) -> list[T]:
    """Return `task(*args, control)` for each `args` in `arguments`, where `control` is a `TaskControl`.

    Tasks run on threads, or on the configured joblib backend. A single task runs in the calling thread.
    `costs` are relative run times, which order the tasks and weight the progress bar.
    """
    controls = [TaskControl() for _ in arguments]
    costs = costs or [1] * len(arguments)

    def get_completed_fraction() -> float:
        return fmean([control.completed_fraction for control in controls], costs)

    progress_bar = show_progress(progress, get_completed_fraction)
    if len(arguments) <= 1:
        with progress_bar:
            return [task(*args, control) for args, control in zip(arguments, controls, strict=True)]
    import joblib

    # Longest first, so that all workers finish at about the same time.
    order = sorted(range(len(costs)), key=costs.__getitem__, reverse=True)
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    return_as = "list" if isinstance(backend, joblib.parallel.MultiprocessingBackend) else "generator"
    parallel = joblib.Parallel(n_jobs, prefer="threads", return_as=return_as, batch_size=1)
    results = {}
    try:
        with progress_bar:
            calls = (joblib.delayed(task)(*arguments[index], controls[index]) for index in order)
            for index, result in zip(order, parallel(calls), strict=True):
                results[index], controls[index].completed_fraction = result, 1
    finally:
        for control in controls:
            control.cancelled = True
    return [results[index] for index in range(len(arguments))]


def run_threads[T](
    task: Callable[..., T], arguments: Sequence[tuple[object, ...]], n_jobs: int | None
) -> list[T]:
    """Like `run_tasks`, but on threads whatever the configured backend, for tasks that mutate shared state."""
    if len(arguments) <= 1:
        return run_tasks(task, arguments, n_jobs)
    import joblib

    with joblib.parallel_config(backend="threading"):
        return run_tasks(task, arguments, n_jobs)


def _call_with_cache[T](
    directory: Path | None, function: Callable[..., T], args: tuple[object, ...], control: TaskControl
) -> T:
    control.report()
    return load_or_compute(directory, (function, args), lambda: function(*args))


def map_parallel[T](function: Callable[..., T], cases: Iterable[tuple[object, ...]]) -> list[T]:
    """Call a function for each case, on all cores, with a progress bar.

    Parameters
    ----------
    function : callable
        Under `make figures` and `make lab` its results are cached, so it must be pure: it reads no file,
        and has no side effect. A call cannot be cancelled, so keep it to seconds.
    cases : iterable of tuple
        The arguments of each call.

    Returns
    -------
    list
        ``function(*case)`` for each case, in order.

    Examples
    --------
    >>> from l2lab.parallel import map_parallel
    >>> map_parallel(pow, [(2, 3), (3, 2)])
    [8, 9]
    """
    task = partial(_call_with_cache, get_cache_directory(), function)
    return run_tasks(task, [(case,) for case in cases], -1, progress=True)
