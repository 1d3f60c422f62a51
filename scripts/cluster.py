"""An IPython extension that sends a notebook's parallel tasks to the Dask scheduler at L2LAB_SCHEDULER."""

import os

import joblib


def load_ipython_extension(shell: object) -> None:
    from distributed import Client

    joblib.parallel_config(backend="dask", client=Client(os.environ["L2LAB_SCHEDULER"]))
