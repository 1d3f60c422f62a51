"""The estimators that average MAP estimates, with λ chosen by cross-validation."""

from dataclasses import KW_ONLY, dataclass
from statistics import geometric_mean
from typing import override

import numpy as np
import pandas as pd

from l2lab.advice.estimators.base import (
    FitResult,
    RandomState,
    TableClassifier,
    TableEstimator,
    TableRegressor,
    TrainingData,
)
from l2lab.advice.estimators.groups import RowIndices, count_min_groups_per_class
from l2lab.checks import check_choice, check_hidden, check_lambdas
from l2lab.estimation.search import LambdaPath, search_lambda_path
from l2lab.formula import FITTED
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Bernoulli
from l2lab.mlp.network import Network, stack_networks
from l2lab.mlp.options import TrainingOptions
from l2lab.mlp.simd.lanes import LANES
from l2lab.mlp.training import train

type Lambdas = tuple[float, ...]  # one for each weight layer


@dataclass(eq=False, repr=False)
class L2Estimator(TableEstimator):
    """The fit that `L2Classifier` and `L2Regressor` share."""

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
        inputs, targets, weights = data.compute_inputs(), data.targets, data.sample_weights
        row_count, hidden = len(targets), check_hidden(self.hidden)
        options = TrainingOptions(
            likelihood=data.likelihood,
            optimizer="adam",
            anneal=True,
            bias_start="unit",  # notebook 9 shows why
            activation=self.activation,
            learning_rate=self.learning_rate,
            # A large table needs fewer epochs for the same number of steps, and allows larger batches.
            batch_size=min(max(row_count // 100, 25), 200) if self.batch_size is None else self.batch_size,
            epochs=min(max(10**6 // row_count, 10), 120) if self.epochs is None else self.epochs,
        )
        sample_count, class_count = max(1, round(weights.sum())), max(2, data.likelihood.output_count)
        lambdas = self.formula_lambdas_ = FITTED.predict_lambdas(
            sample_count, inputs.shape[1], hidden, class_count
        )
        if not isinstance(self.lambdas, str):
            lambdas = tuple(check_lambdas([self.lambdas], hidden)[0].tolist())
        elif self.lambdas != "formula":
            check_choice("lambdas, if it is a string,", self.lambdas, ("search", "formula"))
            if (
                isinstance(data.likelihood, Bernoulli)
                and count_min_groups_per_class(targets.astype(np.intp), data.groups) < 2
            ):
                raise ValueError(
                    "too few examples: one class has only 1 sample or group, and the folds need 2"
                )
            path = search_lambda_path(
                inputs, targets, hidden, options, data.groups, weights, self.cv, seed, self.n_jobs
            )
            candidates = list(map(tuple, path.lambdas.tolist()))
            self.cv_results_ = pd.DataFrame(
                {"lambdas": candidates, "loss": path.estimated_losses, "error": path.standard_errors}
            )
            self.best_lambdas_, self.lambdas_1se_ = path.estimate, apply_one_standard_error_rule(path)
            self.shared_lambda_ = float(f"{geometric_mean(path.estimate):.3g}")
            lambdas = self.best_lambdas_ if self.rule == "best" else self.lambdas_1se_
        self.lambdas_ = lambdas

        def train_networks(rows: RowIndices, network_count: int) -> list[Network]:
            networks = train(
                inputs[rows],
                targets[rows],
                hidden,
                [lambdas] * network_count,
                row_weights=weights[rows],
                seed=seed,
                starts=range(network_count),
                **vars(options),
            )
            if any(network.diverged for network in networks):
                raise ValueError(f"training diverged: try a learning_rate below {self.learning_rate:g}")
            return networks

        def refit_network(rows: RowIndices) -> Ensemble:
            return stack_networks(train_networks(rows, 1))

        return FitResult.from_networks(train_networks(np.arange(row_count), LANES), refit_network)


def apply_one_standard_error_rule(path: LambdaPath) -> Lambdas:
    """Return the strongest candidate within a standard error of the lowest loss, or the estimate if stronger."""
    best = path.estimated_losses.argmin()
    is_eligible = path.estimated_losses <= path.estimated_losses[best] + path.standard_errors[best]
    return max(tuple(path.lambdas[is_eligible][-1].tolist()), path.estimate)


@dataclass(eq=False, repr=False)
class L2Classifier(L2Estimator, TableClassifier):
    """The average of sixteen MLP classifiers, whose L2 strengths are chosen by cross-validation.

    Parameters
    ----------
    hidden : tuple of int, default=(20,)
        The units in each hidden layer.
    lambdas : {"search", "formula"}, float or tuple of float, default="search"
        "search" runs the search of `estimate_lambda`, and "formula" takes `predict_lambda`. A number is one λ for all
        layers, and a tuple has one per weight layer.
    rule : {"best", "1se"}, default="best"
        "best" takes the search's estimate, and "1se" the strongest L2 within a standard error of the lowest loss.
    cv : int, default=5
        The number of stratified folds.
    activation : {"tanh", "relu"}, default="tanh"
        Of the hidden units.
    epochs, batch_size : int, default=None
        Of Adam. None gives 120 epochs in batches of 25, and on thousands of rows larger batches and fewer epochs.
    learning_rate : float, default=0.05
        Adam's initial rate, which decays to zero.
    random_state : int or RandomState, default=None
        Seeds the folds, the initial weights and the order of the rows.
    n_jobs : int, default=-1
        The threads, which share the folds. It does not change the result.

    Attributes
    ----------
    model_ : Model
        The preprocessor and the networks, which `save_model` writes.
    relevance_ : Series of shape (n_features,)
        Each column's effect on the predictions, as a fraction of all columns'.
    lambdas_, formula_lambdas_ : tuple of float
        The λ per weight layer that were used, and those that the formula predicts.
    cv_results_ : DataFrame
        After a search, each candidate's ``lambdas``, its ``loss`` and that loss's standard ``error``.
    best_lambdas_, lambdas_1se_ : tuple of float
        After a search, the choices of the two rules.
    shared_lambda_ : float
        After a search, one λ for all layers: the geometric mean of `best_lambdas_`.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> from l2lab import L2Classifier, read_table
    >>> X, y = read_table("patients.csv", target="outcome")
    >>> model = L2Classifier(random_state=0).fit(X, y)
    >>> model.predict(X).shape, model.predict_proba(X).shape, len(model.lambdas_)
    ((120,), (120, 2), 2)
    """


@dataclass(eq=False, repr=False)
class L2Regressor(L2Estimator, TableRegressor):
    """The average of sixteen MLP regressors, whose L2 strengths are chosen by cross-validation.

    Parameters
    ----------
    hidden : tuple of int, default=(20,)
        The units in each hidden layer.
    lambdas : {"search", "formula"}, float or tuple of float, default="search"
        "search" runs the search of `estimate_lambda`, and "formula" takes `predict_lambda`. A number is one λ for all
        layers, and a tuple has one per weight layer.
    rule : {"best", "1se"}, default="best"
        "best" takes the search's estimate, and "1se" the strongest L2 within a standard error of the lowest loss.
    cv : int, default=5
        The number of stratified folds.
    activation : {"tanh", "relu"}, default="tanh"
        Of the hidden units.
    epochs, batch_size : int, default=None
        Of Adam. None gives 120 epochs in batches of 25, and on thousands of rows larger batches and fewer epochs.
    learning_rate : float, default=0.05
        Adam's initial rate, which decays to zero.
    random_state : int or RandomState, default=None
        Seeds the folds, the initial weights and the order of the rows.
    n_jobs : int, default=-1
        The threads, which share the folds. It does not change the result.

    Attributes
    ----------
    model_ : Model
        The preprocessor and the networks, which `save_model` writes.
    relevance_ : Series of shape (n_features,)
        Each column's effect on the predictions, as a fraction of all columns'.
    lambdas_, formula_lambdas_ : tuple of float
        The λ per weight layer that were used, and those that the formula predicts.
    cv_results_ : DataFrame
        After a search, each candidate's ``lambdas``, its ``loss`` and that loss's standard ``error``.
    best_lambdas_, lambdas_1se_ : tuple of float
        After a search, the choices of the two rules.
    shared_lambda_ : float
        After a search, one λ for all layers: the geometric mean of `best_lambdas_`.
    outlier_rows_ : ndarray of int
        The indices of the training rows that were left out as gross errors, with an ``OutlierWarning``.

    Examples
    --------
    >>> from l2lab import L2Regressor, read_table
    >>> X, y = read_table("patients.csv", target="age")
    >>> model = L2Regressor(random_state=0).fit(X, y)
    >>> model.predict(X).shape, model.predict_interval(X).shape, model.predict_log_density(X, y).shape
    ((120,), (120, 2), (120,))
    """
