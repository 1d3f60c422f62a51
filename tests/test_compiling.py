"""What needs a fresh compilation: other vector widths, an edited engine, and no writable cache."""

import platform
import shutil
from pathlib import Path

import pytest

import l2lab

TABLE = """
import hashlib
from l2lab import D1, sample_posterior, sweep
for options in {}, {"activation": "relu", "batch_size": 8, "optimizer": "adam", "learning_rate": 0.01}:
    runs = sweep(D1, [11, 70], [(7,), (13, 6)], replicates=2, epochs=30, n_val=50, **options)
    print(hashlib.sha256(runs.to_csv().encode()).hexdigest())
for options in {"regularizer": "dropout"}, {"regularizer": "l1", "optimizer": "adam"}, {"regularizer": "decay"}:
    runs = sweep(D1, 70, (13, 6), replicates=1, epochs=20, n_val=50, **options)
    print(hashlib.sha256(runs.to_csv().encode()).hexdigest())
for options in {"batch_size": 50}, {"regularizer": "dropout"}:  # one network, with samples in the lanes
    runs = sweep(D1, 170, (45, 41, 6), lambdas=[0.1], replicates=1, epochs=20, n_val=50, **options)
    print(hashlib.sha256(runs.to_csv().encode()).hexdigest())
X, y = D1.sample(40, 0)
for options in (
    {"per_input": True},
    {"activation": "relu", "lambdas": 0.1, "likelihood": "categorical"},
    {"likelihood": "student_t", "steps": 20},
):
    posterior = sample_posterior(X / 4, y, (7, 6), draws=6, warmup=10, **options)
    print(hashlib.sha256(posterior.ensemble.parameters.tobytes() + posterior.lambdas.tobytes()).hexdigest())
"""
LOSS = "import l2lab; print(l2lab.train([[1.0], [2.0]], [0, 1], epochs=5, lambdas=1)[0].history.train_loss.item())"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="SSE is an x86 extension")
def test_results_are_bit_identical_across_instruction_sets(python):
    """Compare this CPU with SSE, which has narrower vectors and emulates FMA, on the tiles of AVX-512."""
    baseline = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    change_tiles = "import l2lab.mlp.simd.compilation as c; c.CPU_FEATURES.append('+avx512f')\n"
    disabled = "X86_V3 X86_V4 AVX512_ICL"
    assert python(TABLE) == python(change_tiles + TABLE, **baseline, NPY_DISABLE_CPU_FEATURES=disabled)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="other CPUs always have them")
@pytest.mark.parametrize(("features", "notices"), [("+avx", "1"), ("+avx,+avx2,+fma", "0")])
def test_warns_once_without_fma(python, features, notices):
    code = """
import warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    from l2lab import sample_posterior, train
print(sum("FMA" in str(each.message) for each in caught))
"""
    assert python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features) == notices


def test_edit_to_engine_file_invalidates_cache(python, tmp_path):
    """The copy includes the compiled cache, which Numba alone would go on using."""
    before = python(LOSS)
    copy = shutil.copytree(Path(l2lab.__file__).parent, tmp_path / "l2lab")
    source = copy / "mlp" / "losses.py"
    source.write_text(source.read_text("utf-8").replace("0.5, 0.5)", "0.5, 0.4)"), "utf-8")
    assert python(LOSS, cwd=tmp_path) != before


def test_engine_runs_without_writable_cache(python, tmp_path):
    """A file at the path of each cache directory stops even root."""
    copy = shutil.copytree(
        Path(l2lab.__file__).parent, tmp_path / "l2lab", ignore=shutil.ignore_patterns("__pycache__")
    )
    (blocked := copy / "mlp" / "__pycache__").touch()
    assert python(LOSS, cwd=tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == python(LOSS)


def test_training_imports_no_heavy_libraries(python):
    code = "import sys, l2lab; l2lab.train([[1.0]], [1], epochs=1); print(*sys.modules)"
    assert {"numba", "pandas", "sklearn", "matplotlib"} & set(python(code).split()) == {"numba"}


def test_failed_import_shows_cause(python):
    code = """
import numpy
del numpy.float32
try:
    from l2lab import train
except ImportError as error:
    print(error)
"""
    assert "float32" in python(code)
