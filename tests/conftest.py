import os
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def python():
    """Return a function that runs code in a new interpreter and returns its stdout."""

    def run_code(code, cwd=None, **environment):
        process = subprocess.run(
            [sys.executable, "-c", code],
            cwd=cwd,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_code


@pytest.fixture
def patients():
    """A small table with numeric, categorical and missing values, whose outcome depends on age and ward."""
    rng, row_count = np.random.default_rng(0), 120
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 90, row_count).astype(float),
            "dose": rng.normal(5, 2, row_count).round(2),
            "ward": rng.choice(["north", "south", "None"], row_count),
        }
    )
    risk = (table.age - 55) / 12 + 2 * (table.ward == "north") + rng.logistic(size=row_count)
    table.loc[::17, "dose"] = np.nan
    return table.assign(outcome=np.where(risk > 1, "ill", "well"))
