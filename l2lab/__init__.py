"""How strong should L2 regularization be? The helpers behind the l2lab notebooks.

Data flows one way: `mlp` → `distributions` → `study` → `plots` and `results`. `advice` and `explorer` apply them.
"""

import importlib
from typing import Any

# Each name is imported on first use, so that `train` does not wait for pandas or scikit-learn.
_EXPORTS = {
    "distributions": ["D1", "D2", "GaussianClouds", "Planar", "Table"],
    "mlp.network": ["Network"],
    "mlp.options": ["LAMBDAS"],
    "mlp.sampling": ["sample_posterior"],
    "mlp.training": ["train"],
    "study.optima": ["best_lambda"],
    "study.power_laws": ["power_law"],
    "study.sweeps": ["sweep"],
    "formula": ["predict_lambda"],
    "estimation": ["estimate_lambda"],
    "advice.pipeline": ["advise"],
    "advice.estimators.l2": ["L2Classifier", "L2Regressor"],
    "advice.estimators.posterior": ["PosteriorClassifier", "PosteriorRegressor"],
    "advice.model": ["load_model", "save_model"],
    "advice.io.tables": ["read_table"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'l2lab' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"l2lab.{_MODULES[name]}"), name)
    except AttributeError as error:  # `from l2lab import …` would report it as a missing name
        raise ImportError(f"importing l2lab.{_MODULES[name]} failed: {error}") from error


def __dir__() -> list[str]:
    return __all__
