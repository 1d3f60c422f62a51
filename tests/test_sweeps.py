import os
import signal
import subprocess
import sys
import time

import joblib
import numpy as np
import pandas as pd
import pytest

from l2lab import D1, Table, best_lambda, memory, sweep, train
from l2lab.distributions import Padded

SMALL_SWEEP = {"n_train": [10, 25], "hidden": [(3,), (4, 2)], "replicates": 2, "epochs": 30, "n_val": 40}


def assert_tables_equal(actual, expected):
    pd.testing.assert_frame_equal(
        actual.reset_index(drop=True), expected.reset_index(drop=True), check_exact=True
    )


def test_table_has_one_row_per_network():
    runs = sweep(D1, **SMALL_SWEEP)
    assert len(runs) == 2 * 2 * 2 * 16
    assert runs.hidden.unique().tolist() == ["3", "4-2"]
    assert runs.lambda_3.isna().tolist() == (runs.hidden == "3").tolist()


def test_n_jobs_does_not_change_table():
    assert_tables_equal(sweep(D1, **SMALL_SWEEP, n_jobs=1), sweep(D1, **SMALL_SWEEP, n_jobs=2))


def test_larger_grid_preserves_existing_rows():
    larger = sweep(D1, **SMALL_SWEEP | {"n_train": [7, 10, 25], "replicates": 3})
    assert_tables_equal(larger.query("n_train > 7 and replicate < 2"), sweep(D1, **SMALL_SWEEP))


def test_inputs_are_standardised_by_training_set():
    class Shifted:
        def sample(self, n, seed):
            X, y = D1.sample(n, seed)
            return 1000 * X + 5, y

    np.testing.assert_allclose(
        sweep(Shifted(), **SMALL_SWEEP).val_loss, sweep(D1, **SMALL_SWEEP).val_loss, atol=1e-5
    )


def test_sets_and_replicates_use_distinct_samples():
    runs = sweep(D1, 40, lambdas=0, replicates=3, epochs=0, n_val=40, n_test=40)
    assert len(np.unique(runs[["train_loss", "val_loss", "test_loss"]])) == 9


def test_diverged_run_is_never_best():
    runs = sweep(D1, **SMALL_SWEEP)
    runs.loc[runs.lambda_1 == 0.01, ["val_loss", "diverged"]] = 0.0, True
    assert 0.01 not in best_lambda(runs).best_lambda.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_train": 0}, "n_train"),
        ({"n_train": []}, "n_train is empty"),
        ({"n_train": 10**11}, "memory"),
        ({"replicates": 10**10}, "memory"),
        ({"replicates": 0}, "replicates"),
        ({"learning_rate": 0.5}, "decay itself"),
        ({"lambdas": [(0.1, 0.1)]}, "3 weight layers"),
    ],
)
def test_error_names_invalid_setting(arguments, message):
    with pytest.raises(ValueError, match=message):
        sweep(D1, **SMALL_SWEEP | arguments)


@pytest.mark.parametrize("pad", [lambda problem: problem, lambda problem: Padded(problem, 2)])
@pytest.mark.parametrize("digits", [0, 9])
def test_rejects_overlapping_sampler_but_accepts_table(pad, digits):
    X, y = D1.sample(300, 0)

    class Finite:
        def sample(self, n, seed):
            rows = np.random.default_rng(seed).integers(300, size=n)
            return X[rows].round(digits), y[rows]

    with pytest.raises(ValueError, match=r"same rows in two sets.*Table"):
        sweep(pad(Finite()), 50, epochs=1)
    runs = sweep(pad(Table(X, y)), [50, 200], epochs=1, n_val=120, replicates=1)
    assert runs.groupby("n_train").n_val.first().tolist() == [120, 100]


def test_sigint_stops_every_thread():
    """Uninterrupted, this would train for hours. The process can only exit once its threads have stopped."""
    code = """
import l2lab, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits an ignored one
class Signalling:
    def sample(self, n, seed):
        if n == 999:
            print(flush=True)
        return l2lab.D1.sample(n, seed)
l2lab.sweep(l2lab.D1, 5, epochs=1)
l2lab.sweep(Signalling(), 999, epochs=10**8)
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


def test_distribution_with_global_seed_is_thread_safe():
    class GloballySeeded:
        def sample(self, n, seed):
            np.random.seed(seed)  # noqa: NPY002
            time.sleep(0.005)  # yields to another thread
            return np.random.randn(n, 3), np.arange(n) % 2  # noqa: NPY002

    assert_tables_equal(
        sweep(GloballySeeded(), **SMALL_SWEEP, n_jobs=2), sweep(GloballySeeded(), **SMALL_SWEEP, n_jobs=1)
    )


def test_accepts_lambdas_as_iterator_or_dataframe():
    options = {"n_train": 10, "hidden": [(2,), (3,)], "replicates": 1, "epochs": 3}
    pairs = [(0.1, 0.2), (0.3, 0.4), (0.5, 0.6)]
    for lambdas in iter(pairs), pd.DataFrame(pairs):
        assert_tables_equal(sweep(D1, lambdas=lambdas, **options), sweep(D1, lambdas=pairs, **options))


def test_cluster_gives_same_table_after_worker_is_killed(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    marker, client_pid = tmp_path / "killed", os.getpid()

    class WorkerKiller:
        """Kills the first worker that starts one of the last cells."""

        def sample(self, n, seed):
            if n == 10 and os.getpid() != client_pid and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return D1.sample(n, seed)

    expected, expected_without_failure = sweep(WorkerKiller(), **SMALL_SWEEP), sweep(D1, **SMALL_SWEEP)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_tables_equal(sweep(D1, **SMALL_SWEEP, cache=tmp_path / "cache"), expected_without_failure)
        assert_tables_equal(sweep(WorkerKiller(), **SMALL_SWEEP), expected)
        with pytest.raises(ValueError, match="memory"):
            sweep(D1, 10**11, replicates=2)
        # This patches only the client, whose memory the workers do not use.
        monkeypatch.setattr(memory, "get_available_memory", lambda: 0)
        assert len(sweep(D1, 10, (2,), 0, epochs=0, replicates=2, n_val=200_000)) == 2
        assert len(train(*D1.sample(1_000_000, 0), 2, [0.1] * 17, epochs=0)) == 17
    assert marker.exists()
