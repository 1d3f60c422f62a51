"""`count_local_workers` against the workers that `run_tasks` really uses."""

import io
import os
import threading
import time
from contextlib import contextmanager

import joblib
import pytest

from l2lab.parallel import count_local_workers, map_parallel, run_tasks

TIMEOUT_SECONDS = 120


def identify_worker(directory, worker_count, control):
    """Block until `worker_count` workers have started, so that a fast one cannot take every task."""
    worker = os.getpid(), threading.get_ident()
    (directory / str(worker)).touch()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(list(directory.iterdir())) < worker_count:
        assert time.monotonic() < deadline, f"fewer than {worker_count} workers started"
        time.sleep(0.01)
    time.sleep(0.02)  # lets any surplus worker take a task
    return worker


@pytest.mark.parametrize(
    ("config", "n_jobs", "task_count", "expected"),
    [
        ({}, None, 6, 1),
        ({}, 3, 6, 3),
        ({}, 5, 2, 2),
        ({}, -1, 6, min(6, joblib.cpu_count())),
        ({}, -1, 1, 1),
        ({"n_jobs": 3}, None, 6, 1),
        ({"n_jobs": 3}, 2, 6, 2),
        ({"backend": "threading"}, None, 6, 1),
        ({"backend": "threading", "n_jobs": 3}, None, 6, 3),
        ({"backend": "threading", "n_jobs": 3}, 1, 6, 1),
        ({"backend": "sequential"}, 3, 6, 1),
        ({"backend": "loky"}, None, 6, 1),
        ({"backend": "loky", "n_jobs": 2}, None, 6, 2),
        ({"backend": "loky", "n_jobs": 3}, 2, 6, 2),
        ({"backend": "multiprocessing"}, 2, 6, 2),
    ],
    ids=str,
)
def test_worker_count_matches_the_workers_used(tmp_path, config, n_jobs, task_count, expected):
    with joblib.parallel_config(**config):
        assert count_local_workers(n_jobs, task_count) == expected
        workers = run_tasks(identify_worker, [(tmp_path, expected)] * task_count, n_jobs)
    assert len(set(workers)) == expected


def test_counts_threads_in_a_daemon_process(monkeypatch, tmp_path):
    """A Dask worker is a daemon. There loky falls back to one worker, but threads do not."""
    monkeypatch.setattr("multiprocessing.process.BaseProcess.daemon", True)
    assert count_local_workers(3, 6) == 3
    assert len(set(run_tasks(identify_worker, [(tmp_path, 3)] * 6, 3))) == 3


@contextmanager
def use_dask(thread_count):
    distributed = pytest.importorskip("distributed")
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=thread_count, **options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        yield


@pytest.mark.parametrize(("thread_count", "expected"), [(2, 0), (1, 1)])
def test_counts_only_dask_tasks_that_run_in_the_caller(thread_count, expected):
    def count_callers(n_jobs, task_count):
        threads = run_tasks(lambda _: threading.get_ident(), [()] * task_count, n_jobs, progress=True)
        return int(threading.get_ident() in threads)

    with use_dask(thread_count):
        for n_jobs in None, 1, -1:
            assert count_local_workers(n_jobs, 4) == count_callers(n_jobs, 4) == expected
        assert count_local_workers(-1, 1) == count_callers(-1, 1) == 1


def test_map_parallel_preserves_order():
    assert map_parallel(pow, [(2, 3), (3, 2), (1, 5)]) == [8, 9, 1]
    assert map_parallel(pow, []) == []


def test_progress_bar_advances_during_a_task(monkeypatch):
    """The first task returns only when the bar has twice displayed its progress, weighted by cost."""
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdout", terminal)
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.delenv("L2LAB_HEADLESS", raising=False)

    def task(name, control):
        control.report(0.5)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while terminal.getvalue().count(" 40%") < 2:
            assert time.monotonic() < deadline, "the bar never displayed 40%"
            time.sleep(0.01)
        return name

    assert run_tasks(task, [("short",), ("long",)], 1, [1, 4], progress=True) == ["short", "long"]
