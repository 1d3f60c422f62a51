"""Run every snippet of `l2lab.conventions` in its own library, and assert that it reaches `train`'s result."""

import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bs4 import BeautifulSoup
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from l2lab import D1, advise, conventions
from l2lab.distributions import standardized
from l2lab.mlp.training import train

type Array = NDArray[np.float64]
type Layers = list[tuple[Array, Array]]  # weights of shape (fan_in, fan_out), and biases

# Strength and tolerance. Subgradient steps leave L1 near its minimum; decay and dropout have no objective,
# so their training losses are compared, and those depend on the initial weights and the masks.
REGULARIZERS = {"l2": (0.03, 1e-4), "l1": (0.02, 1e-3), "decay": (2.0, 0.02), "dropout": (0.6, 0.02)}


class Case(NamedTuple):
    library: str
    code: str
    hidden: tuple[int, ...]
    activation: str
    likelihood: str
    regularizer: str
    strengths: tuple[float, ...]
    tolerance: float


def run_snippet(library: str, code: str, X: ArrayLike | None, y: ArrayLike | None, seed: int = 0) -> Layers:
    """Execute `code` with a fixed seed, and return the parameters of the `model` that it fits."""
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import torch

    random.seed(seed)  # Keras seeds its initializers from this generator
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    namespace: dict[str, Any] = {"X": X, "y": y}
    exec(code, namespace)
    model = namespace["model"]
    match library:
        case "PyTorch":
            arrays = [parameter.detach().numpy().T for parameter in model.parameters()]
        case "Keras":
            arrays = model.get_weights()
        case _:
            return list(zip(model.coefs_, model.intercepts_, strict=True))
    return list(zip(arrays[::2], arrays[1::2], strict=True))


def compute_objective(layers: Layers, X: Array, y: NDArray[np.number], case: Case) -> float:
    """Return the mean loss, plus the penalty if the regularizer has one."""
    for weights, biases in layers[:-1]:
        X = (
            np.tanh(X @ weights + biases)
            if case.activation == "tanh"
            else np.maximum(X @ weights + biases, 0)
        )
    outputs = X @ layers[-1][0] + layers[-1][1]
    match case.likelihood:
        case "bernoulli":
            objective = np.mean(np.logaddexp(0, outputs[:, 0]) - y * outputs[:, 0])
        case "categorical":
            objective = np.mean(logsumexp(outputs, axis=1) - outputs[range(len(y)), y.astype(int)])
        case _:
            objective = np.mean((outputs[:, 0] - y) ** 2) / 2
    for strength, (weights, _) in zip(case.strengths, layers, strict=True):
        penalties = {"l2": np.sum(weights**2) / 2, "l1": np.abs(weights).sum()}
        objective += strength * penalties.get(case.regularizer, 0)
    return float(objective)


def generate_cases(X: Array) -> Iterator[Case]:
    networks = [
        ((20,), "tanh", "bernoulli", (0.05, 0.02)),
        ((12, 8), "relu", "bernoulli", (0.08, 0.03, 0.02)),
        ((20,), "tanh", "categorical", (0.05, 0.02)),
        ((20,), "tanh", "gaussian", (0.05, 0.02)),
    ]
    for hidden, activation, likelihood, lambdas in networks:
        sizes = X.shape[1], *hidden, 3 if likelihood == "categorical" else 1
        for library, code in conventions.build_snippets(
            lambdas, sizes, activation, len(X), 0.04, likelihood
        ).items():
            strengths = (0.04,) * len(lambdas) if library == "scikit-learn" else lambdas
            tolerance = 1e-4 if activation == "tanh" else 0.01  # ReLU networks have many local minima
            yield Case(library, code, hidden, activation, likelihood, "l2", strengths, tolerance)
    for regularizer, (strength, tolerance) in REGULARIZERS.items():
        for library, code in conventions.spellings(strength, regularizer).items():
            yield Case(
                library, code, (20,), "tanh", "bernoulli", regularizer, (strength, strength), tolerance
            )


def check_report_snippets(file: Path, target: str, output_directory: Path) -> None:
    """Run each program of a generated report as pasted. Its training loss must be near that of scikit-learn's."""
    advice = advise(file, target, model="linear", out=output_directory)
    page = BeautifulSoup((advice.folder / "report.html").read_text("utf-8"), "html.parser")
    regularization, losses = advice.regularization, {}
    network, strengths = regularization.architecture, regularization.lambdas
    for heading, block in zip(page.select("#weight-decay ~ h3"), page.select("pre.snippet"), strict=True):
        library = heading.text.split()[0]
        case = Case(
            library,
            block.text,
            network.hidden,
            network.activation,
            network.likelihood.name,
            "decay",
            strengths,
            0,
        )
        layers = run_snippet(library, block.text, None, None)
        losses[heading.text] = compute_objective(
            layers, regularization.inputs.astype(float), regularization.targets, case
        )
    print(
        f"Training losses of the report's programs for {target!r}:",
        {name: round(loss, 3) for name, loss in losses.items()},
    )
    np.testing.assert_allclose(list(losses.values()), losses["scikit-learn"], atol=0.1)


def check_reports() -> None:
    """A table with missing numbers and categories, whose indicators add inputs, for each kind of target."""
    rng = np.random.default_rng(0)
    size, noise = rng.standard_normal((2, 200))
    features = {
        "length": np.where(rng.random(200) < 0.1, np.nan, size),
        "site": rng.choice(["north", "south", ""], 200),
    }
    number = size + 0.5 * noise
    targets = {
        "binary": number > 0,
        "multiclass": np.array(list("abc"))[np.digitize(number, [-0.5, 0.5])],
        "number": number,
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, target in targets.items():
            pd.DataFrame(features | {name: target}).to_csv(
                file := Path(directory, f"{name}.csv"), index=False
            )
            check_report_snippets(file, name, Path(directory, name))


def main() -> None:
    check_reports()
    # 210 rows leave a short last mini-batch, and unbalanced classes need trained biases.
    X_raw, y = D1.sample(600, seed=0)
    rows = np.concatenate([np.flatnonzero(y == 0)[:160], np.flatnonzero(y == 1)[:50]])
    X, labels = np.asarray(standardized(X_raw[rows], X_raw[rows]), float), np.asarray(y[rows], float)
    targets = {"bernoulli": labels, "categorical": labels + (X[:, 1] > 0), "gaussian": labels + X[:, 1]}

    cases, failure_count = list(generate_cases(X)), 0
    print("| Library | Network | Regularizer | Objective | l2lab's | Difference |\n|---|---|---|---|---|---|")
    for case in cases:
        # These two likelihoods have several close local minima here, so any that `train` finds may match.
        start_count = 1 if case.likelihood == "bernoulli" else 64
        networks = train(
            X,
            targets[case.likelihood],
            case.hidden,
            [case.strengths] * start_count,
            starts=range(start_count),
            activation=case.activation,
            likelihood=case.likelihood,
            regularizer=case.regularizer,
            optimizer="adam",
            learning_rate=conventions.LEARNING_RATE,
            epochs=conventions.EPOCHS,
            anneal=True,
        )
        layers = run_snippet(case.library, case.code, X, targets[case.likelihood])
        actual = compute_objective(layers, X, targets[case.likelihood], case)
        objectives = [network.history.objective.item() for network in networks]
        expected = objectives[np.abs(np.subtract(objectives, actual)).argmin()]
        passed = abs(actual - expected) <= case.tolerance
        failure_count += not passed
        print(
            f"| {case.library} | {case.hidden} {case.activation}, {case.likelihood} "
            f"| {case.regularizer} {case.strengths} | {actual:.5f} | {expected:.5f} "
            f"| {actual - expected:+.1e}{'' if passed else f', above the tolerance of {case.tolerance:g}'} |",
            flush=True,
        )
    if failure_count:
        sys.exit(f"{failure_count} of {len(cases)} snippets did not reach l2lab's objective")


if __name__ == "__main__":
    main()
