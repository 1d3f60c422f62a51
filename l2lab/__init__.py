"""How strong should L2 regularization be? Train small networks, sample their posterior, and estimate λ.

`train`, `estimate_lambda` and `sample_posterior` take standardised arrays. `sweep`, `best_lambda` and `power_law`
run a study. `advise` and the scikit-learn estimators take a raw table. Everywhere, λ is defined by::

    objective = mean loss + sum over layers of (λ / 2) * sum(w**2)

The biases are not penalised, and a reported loss leaves the penalty out.
"""

import lazy_loader

# __init__.pyi lists the exports. Each is imported on first use, so that `train` does not wait for pandas.
_import_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    try:
        return _import_export(name)
    except AttributeError as error:
        if name in __all__:  # `from l2lab import …` would report the module's failure as a missing name
            raise ImportError(f"importing l2lab.{name} failed: {error}") from error
        raise
