"""The estimators that average MAP estimates, with λ chosen by cross-validation."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, override

import numpy as np

from l2lab.advice.estimators.base import (
    FitResult,
    RandomState,
    TableClassifier,
    TableEstimator,
    TableRegressor,
    TrainingData,
)
from l2lab.advice.estimators.groups import make_strata, make_stratified_folds
from l2lab.advice.estimators.lambda_search import Lambdas, apply_one_standard_error_rule, search_lambdas
from l2lab.checks import check_choice, check_hidden, check_integer, check_lambdas
from l2lab.formula import predict_lambda
from l2lab.mlp.simd.lanes import LANES
from l2lab.mlp.training import train


@dataclass(eq=False, repr=False)
class L2Estimator(TableEstimator):
    """An MLP whose λ are chosen by cross-validation. It averages sixteen random initializations.

    Parameters
    ----------
    hidden : the number of units in each hidden layer.
    lambdas : "search"; "formula" for `predict_lambda`; one λ; or a tuple with one per weight layer.
    rule : "best" takes the lowest cross-validated loss, "1se" the strongest L2 within a standard error of it.
    cv : the number of stratified folds.
    activation : "tanh" or "relu".
    epochs, batch_size, learning_rate : of Adam, whose rate decays to zero. None chooses by the row count.
    random_state : seeds the folds, the initial weights and the order of the rows.
    n_jobs : the number of threads, as in joblib. It does not change the result.

    Attributes
    ----------
    lambdas_, formula_lambdas_ : the λ per weight layer that were used, and those that the formula predicts.
    cv_results_ : after a search, a DataFrame of each candidate's path, λ, loss and standard error.
    best_lambdas_, lambdas_1se_, shared_lambda_ : after a search, the two rules' choices and the best single λ.
    """

    hidden: tuple[int, ...] = (20,)
    lambdas: str | float | Lambdas = "search"
    _: KW_ONLY
    rule: str = "best"
    cv: int = 5
    activation: str = "tanh"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.05
    random_state: RandomState = None
    n_jobs: int | None = -1

    @override
    def _fit_networks(self, data: TrainingData, seed: int) -> FitResult:
        check_choice("rule", self.rule, ("best", "1se"))
        row_count, hidden = len(data.targets), check_hidden(self.hidden)
        options: dict[str, Any] = {
            "hidden": hidden,
            "seed": seed,
            "likelihood": data.likelihood,
            "optimizer": "adam",
            "anneal": True,
            "bias_start": "unit",  # notebook 9 shows why
            "activation": self.activation,
            "learning_rate": self.learning_rate,
            # A large table needs fewer epochs for the same number of steps, and allows larger batches.
            "batch_size": int(np.clip(row_count // 100, 25, 200))
            if self.batch_size is None
            else self.batch_size,
            "epochs": int(np.clip(1e6 / row_count, 10, 120)) if self.epochs is None else self.epochs,
        }
        sample_count = max(1, round(data.sample_weights.sum()))
        lambdas = self.formula_lambdas_ = predict_lambda(sample_count, data.preprocessor.input_count, hidden)
        if not isinstance(self.lambdas, str):
            lambdas = tuple(check_lambdas([self.lambdas], hidden)[0].tolist())
        elif self.lambdas != "formula":
            check_choice("lambdas, if it is a string,", self.lambdas, ("search", "formula"))
            fold_count = check_integer("cv", self.cv, minimum=2)
            strata = make_strata(data.targets, data.likelihood, data.groups, fold_count)
            folds = make_stratified_folds(strata, data.groups, fold_count, seed)
            results = self.cv_results_ = search_lambdas(data, folds, lambdas, options, self.n_jobs)
            self.lambdas_1se_ = apply_one_standard_error_rule(results)
            self.best_lambdas_ = results.lambdas[results.loss.idxmin()]
            self.shared_lambda_ = results.lambdas[results.loss[results.path == "shared"].idxmin()][0]
            lambdas = self.best_lambdas_ if self.rule == "best" else self.lambdas_1se_
        self.lambdas_ = lambdas
        inputs, options["row_weights"] = data.compute_inputs(), data.sample_weights
        networks = train(inputs, data.targets, lambdas=[lambdas] * LANES, starts=range(LANES), **options)
        if any(network.diverged for network in networks):
            raise ValueError(f"training diverged: try a learning_rate below {self.learning_rate:g}")
        return FitResult.from_networks(networks)


class L2Classifier(L2Estimator, TableClassifier):
    """A classifier whose λ minimise the cross-validated log loss. `L2Estimator` describes the parameters."""


class L2Regressor(L2Estimator, TableRegressor):
    """A regressor whose λ minimise the cross-validated loss. `L2Estimator` describes the parameters."""
