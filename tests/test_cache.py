"""A cached result is reused, and is never stale."""

import shutil
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

from l2lab import D1, D2, Table, cache, fingerprint, sweep
from l2lab.cache import call_cached, load_or_compute
from l2lab.fingerprint import hash_call, list_dependencies
from l2lab.study import methods

SMALL_SWEEP = {"n_train": [10, 25], "hidden": [(3,), (4, 2)], "replicates": 2, "epochs": 30, "n_val": 40}


@pytest.fixture
def training_calls(monkeypatch):
    calls, original = [], methods.train_lanes
    monkeypatch.setattr(methods, "train_lanes", lambda *arguments: calls.append(1) or original(*arguments))
    return calls


def test_sweep_resumes_after_sigkill(tmp_path, training_calls):
    code = f"""import os, signal
from l2lab import D1, sweep
class Killer:
    def sample(self, n, seed):
        if n == 10:
            os.kill(os.getpid(), signal.SIGKILL)
        return D1.sample(n, seed)
sweep(Killer(), **{SMALL_SWEEP}, n_jobs=1, cache={str(tmp_path)!r})"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    resumed = sweep(D1, **SMALL_SWEEP, cache=tmp_path)
    assert len(training_calls) == 4  # the cells with 25 samples ran first
    pd.testing.assert_frame_equal(resumed, sweep(D1, **SMALL_SWEEP), check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == ["l2lab"]


def test_damaged_entry_is_recomputed(tmp_path, training_calls):
    expected = sweep(D1, **SMALL_SWEEP, cache=tmp_path)
    truncated, *flipped = tmp_path.rglob("*.pkl")
    truncated.write_bytes(truncated.read_bytes()[:100])
    for fraction, path in zip(np.linspace(0, 0.99, 7), flipped, strict=True):
        content = bytearray(path.read_bytes())
        content[int(fraction * len(content))] ^= 1
        path.write_bytes(content)
    for _ in range(2):
        pd.testing.assert_frame_equal(sweep(D1, **SMALL_SWEEP, cache=tmp_path), expected, check_exact=True)
    assert len(training_calls) == 16


@pytest.mark.parametrize(
    "change",
    [
        {"distribution": D2},
        {"seed": 1},
        {"epochs": 31},
        {"n_val": 41},
        {"lambdas": [0.3]},
        {"activation": "relu"},
        {"standardize": False},
    ],
    ids=str,
)
def test_changed_option_misses(tmp_path, change):
    sweep(D1, **SMALL_SWEEP, cache=tmp_path)
    changed = {"distribution": D1} | SMALL_SWEEP | change
    pd.testing.assert_frame_equal(sweep(**changed, cache=tmp_path), sweep(**changed), check_exact=True)


def test_changed_data_misses(tmp_path, training_calls):
    X, y = D1.sample(50, 0)
    for value in 0, 1, 0:
        X[3, 3] = value
        sweep(Table(X, y), 10, replicates=1, epochs=5, cache=tmp_path)
    assert len(training_calls) == 2


def test_changed_library_misses(tmp_path, training_calls, monkeypatch):
    assert np.__version__ in fingerprint.get_library_versions()
    sweep(D1, **SMALL_SWEEP, cache=tmp_path)
    monkeypatch.setattr(fingerprint, "get_library_versions", lambda: ("another",))
    sweep(D1, **SMALL_SWEEP, cache=tmp_path)
    assert len(training_calls) == 16
    before = hash_call(pytest)
    monkeypatch.setattr(pytest, "__version__", "0")
    assert hash_call(pytest) != before


HASH_CODE = """from l2lab import PosteriorClassifier, train
from l2lab.fingerprint import hash_call
print(hash_call(lambda: train()), hash_call(lambda: PosteriorClassifier()))"""


def test_changed_source_misses_only_where_it_is_imported(tmp_path, python):
    shutil.copytree(fingerprint.PACKAGE_DIRECTORY, tmp_path / "l2lab")
    hashes = [python(HASH_CODE, cwd=tmp_path).split()]
    for name in "plots.py", "advice/estimators/base.py", "mlp/simd/lanes.py":
        with (tmp_path / "l2lab" / name).open("a") as file:
            file.write("EDITED = True\n")
        hashes.append(python(HASH_CODE, cwd=tmp_path).split())
    changed = np.not_equal(hashes[1:], hashes[:-1]).tolist()
    assert changed == [[False, False], [False, True], [True, True]]


def test_source_edited_during_the_process_is_not_cached(tmp_path, training_calls, monkeypatch):
    assert "l2lab.mlp.backprop" in list_dependencies("l2lab.study.methods")
    monkeypatch.setitem(fingerprint._SOURCE_TIMES, "l2lab.mlp.backprop", 0)
    sweep(D1, **SMALL_SWEEP, cache=tmp_path)
    assert list(tmp_path.rglob("*.pkl")) == []


NOTEBOOK = """
import functools
from dataclasses import dataclass
import numpy as np
rate, names, unused = 2, {"a", "b", "c"}, 0
data = np.arange(3)
@dataclass(frozen=True)
class Model:
    size: int = 4
    @property
    def width(self): return self.size + 5
    @staticmethod
    def predict(): return 6
def helper(x, power=7): return [x * rate for _ in names] if x else helper(1)
@functools.cache
def memoized(): return 10
def bind(offset): return lambda: offset
bound = bind(8)
def compute(): return helper(data.sum()), Model().width, bound(), memoized(), 9
"""


def hash_notebook(source):
    exec(source, namespace := {"__name__": "__main__"})
    return hash_call(namespace["compute"])


@pytest.mark.parametrize("edit", ["2", '"c"', "(3)", "4", "5", "6", "7", "8", "9", "10"])
def test_edit_to_reachable_notebook_code_misses(edit):
    replacement = {'"c"': '"d"', "(3)": "(2)"}.get(edit, "11")
    assert hash_notebook(NOTEBOOK.replace(edit, replacement)) != hash_notebook(NOTEBOOK)


def test_other_notebook_edits_hit():
    assert hash_notebook("# comment\n\n" + NOTEBOOK.replace("}, 0", "}, 1")) == hash_notebook(NOTEBOOK)


def test_call_without_a_hash_is_computed_each_time(tmp_path, monkeypatch):
    monkeypatch.setenv("L2LAB_CACHE", str(tmp_path / "cache"))
    assert call_cached(lambda lock: 1, threading.Lock()) == 1
    for text in "first", "second":
        (path := tmp_path / "data.txt").write_text(text)
        assert call_cached(lambda path: path.read_text(), path) == text


def test_size_limit_evicts_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 50_000)
    monkeypatch.setattr(cache, "EVICTION_INTERVAL_BYTES", 15_000)
    for index in range(20):
        assert len(load_or_compute(tmp_path, index, lambda: bytes(10_000))) == 10_000
        assert 10_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.pkl")) <= 50_000
