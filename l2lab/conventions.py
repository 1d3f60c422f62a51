"""Convert λ to the conventions of other authors and libraries. Ours is that of Degener's eq. 2.9:

objective = mean loss + Σ over layers (λ / 2) · Σ w², with unpenalised biases.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from l2lab.checks import check_choice, check_integer, check_real

REGULARIZERS = "l2", "l1", "decay", "dropout"
TORCH_ACTIVATIONS = {"tanh": "Tanh", "relu": "ReLU"}
# The snippets run full-batch Adam, with a learning rate that decays linearly to zero.
LEARNING_RATE, EPOCHS = 0.05, 2000


@dataclass(frozen=True)
class _LossCode:
    """The parts of the snippets that depend on the likelihood. The output layer is always linear."""

    torch_targets: str
    torch_loss: str
    keras_loss: str
    scikit_learn_estimator: str


_BERNOULLI = _LossCode(
    torch_targets="torch.tensor(np.asarray(y, np.float32))[:, None]",
    torch_loss="nn.functional.binary_cross_entropy_with_logits",
    keras_loss="keras.losses.BinaryCrossentropy(from_logits=True)",
    scikit_learn_estimator="MLPClassifier",
)
_LOSSES = {
    "bernoulli": _BERNOULLI,
    "categorical": _LossCode(
        torch_targets="torch.tensor(np.asarray(y, np.int64))",
        torch_loss="nn.functional.cross_entropy",
        keras_loss="keras.losses.SparseCategoricalCrossentropy(from_logits=True)",
        scikit_learn_estimator="MLPClassifier",
    ),
    "gaussian": _LossCode(  # half the squared error, as in `train` and in MLPRegressor
        torch_targets=_BERNOULLI.torch_targets,
        torch_loss="0.5 * nn.functional.mse_loss",
        keras_loss='"mean_squared_error", loss_weights=0.5',
        scikit_learn_estimator="MLPRegressor",
    ),
}


def from_degener(listed: float) -> float:
    """Convert a value of Degener's Table 3 or figures, which his base code suggests is learning rate × λ."""
    return listed * 10


def from_becares(strength: float, n_train: int) -> float:
    """Convert the λ of Bécares's eq. 8, which divides the penalty by the number of samples."""
    return strength / n_train


def to_scikit_learn(strength: float, row_count: int) -> float:
    """Return `MLPClassifier`'s alpha for a full batch of `row_count` rows, which lbfgs always uses.

    It divides alpha by each batch's own size, so no alpha matches λ if the last mini-batch is short.
    """
    return strength * row_count


def to_pytorch(strength: float) -> float:
    """Return the `weight_decay` of SGD and Adam, for a parameter group without biases."""
    return strength


def to_keras(strength: float) -> float:
    """Return the factor of `regularizers.L2`, which omits the ½."""
    return strength / 2


def build_snippets(
    lambdas: Sequence[float],
    sizes: Sequence[int],
    activation: str,
    row_count: int,
    shared_lambda: float,
    likelihood: str = "bernoulli",
) -> dict[str, str]:
    """Return, by library, a complete program that fits `model` to arrays `X` and `y` with our objective.

    `sizes` runs from the feature count to the output count, and `lambdas` has one λ per weight layer.
    scikit-learn has one penalty for all layers, so it uses `shared_lambda`. `y` holds class indices from 0, or for
    `likelihood="gaussian"` standardised numbers.
    """
    widths = [check_integer("each entry of sizes", size) for size in sizes]
    check_choice("likelihood", likelihood, list(_LOSSES))
    if len(widths) < 2 or (widths[-1] < 3 if likelihood == "categorical" else widths[-1] != 1):
        expected = "3 or more" if likelihood == "categorical" else "1"
        raise ValueError(
            f"sizes must run from the feature count to an output count of {expected}, not {sizes!r}"
        )
    if len(lambdas) != len(widths) - 1:
        raise ValueError(
            f"lambdas has {len(lambdas)} values, but sizes={sizes!r} has {len(widths) - 1} weight layers"
        )
    strengths = [check_real("each entry of lambdas", strength, allow_zero=True) for strength in lambdas]
    shared_lambda = check_real("shared_lambda", shared_lambda, allow_zero=True)
    check_choice("activation", activation, list(TORCH_ACTIVATIONS))
    check_integer("row_count", row_count)
    return {
        "PyTorch": _build_pytorch_snippet(strengths, widths, activation, "l2", _LOSSES[likelihood]),
        "Keras": _build_keras_snippet(strengths, widths, activation, "l2", _LOSSES[likelihood]),
        "scikit-learn": _build_scikit_learn_snippet(
            shared_lambda, widths, activation, row_count, _LOSSES[likelihood]
        ),
    }


def spellings(strength: float, regularizer: str = "l2") -> dict[str, str]:
    """Return complete PyTorch and Keras programs that fit `model` to arrays `X` and `y`.

    The network is `train`'s default, 20 tanh units, and both weight layers have this `strength`. The libraries
    follow L1's subgradient, so their weights oscillate around zero where ours are exactly zero.
    """
    check_choice("regularizer", regularizer, REGULARIZERS)
    strengths = [check_real("strength", strength, allow_zero=True)] * 2
    if regularizer == "dropout" and strength >= 1:
        raise ValueError(f"strength must be below 1 for regularizer='dropout', not {strength!r}")
    sizes: list[int | str] = ["X.shape[1]", 20, 1]
    return {
        "PyTorch": _build_pytorch_snippet(strengths, sizes, "tanh", regularizer, _BERNOULLI),
        "Keras": _build_keras_snippet(strengths, sizes, "tanh", regularizer, _BERNOULLI),
    }


def _build_pytorch_snippet(
    strengths: Sequence[float], sizes: Sequence[int | str], activation: str, regularizer: str, loss: _LossCode
) -> str:
    modules = []
    for strength, (fan_in, fan_out) in zip(strengths, pairwise(sizes), strict=True):
        if regularizer == "dropout":
            modules.append(f"nn.Dropout({strength:.12g})")
        modules += [f"nn.Linear({fan_in}, {fan_out})", f"nn.{TORCH_ACTIVATIONS[activation]}()"]
    lines = [
        "import numpy as np",
        "import torch",
        "from torch import nn",
        "",
        "inputs = torch.tensor(np.asarray(X, np.float32))",
        f"targets = {loss.torch_targets}",
        "model = nn.Sequential(",
        *(f"    {module}," for module in modules[:-1]),
        ")",
    ]
    if regularizer != "dropout":
        lines += [
            "layers = [module for module in model if isinstance(module, nn.Linear)]",
            f"lambdas = [{', '.join(f'{strength:.12g}' for strength in strengths)}]",
        ]
    if regularizer in ("l2", "decay"):
        lines += [
            'groups = [{"params": [layer.weight], "weight_decay": s} for layer, s in zip(layers, lambdas)]',
            'groups.append({"params": [layer.bias for layer in layers], "weight_decay": 0})',
            f"optimizer = torch.optim.{'Adam' if regularizer == 'l2' else 'AdamW'}(groups, lr={LEARNING_RATE})",
        ]
    else:
        lines.append(f"optimizer = torch.optim.Adam(model.parameters(), lr={LEARNING_RATE})")
    lines += [
        f"schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters={EPOCHS})",
        f"for epoch in range({EPOCHS}):",
        "    optimizer.zero_grad()",
        f"    loss = {loss.torch_loss}(model(inputs), targets)",
    ]
    if regularizer == "l1":
        lines.append("    loss += sum(s * layer.weight.abs().sum() for layer, s in zip(layers, lambdas))")
    lines += ["    loss.backward()", "    optimizer.step()", "    schedule.step()", "model.eval()"]
    return "\n".join(lines)


def _build_keras_snippet(
    strengths: Sequence[float], sizes: Sequence[int | str], activation: str, regularizer: str, loss: _LossCode
) -> str:
    layers = [f"keras.Input(({sizes[0]},))"]
    for index, (strength, width) in enumerate(zip(strengths, sizes[1:], strict=True), start=1):
        arguments = str(width) if index == len(strengths) else f'{width}, "{activation}"'
        match regularizer:
            case "l2":
                arguments += f", kernel_regularizer=keras.regularizers.L2({to_keras(strength):.12g})"
            case "l1":
                arguments += f", kernel_regularizer=keras.regularizers.L1({strength:.12g})"
            case "dropout":
                layers.append(f"keras.layers.Dropout({strength:.12g})")
        layers.append(f"keras.layers.Dense({arguments})")
    optimizer = ["optimizer = keras.optimizers.Adam(schedule)"]
    if regularizer == "decay":  # Keras has one decay for all layers
        optimizer = [
            f"optimizer = keras.optimizers.AdamW(schedule, weight_decay={strengths[0]:.12g})",
            'optimizer.exclude_from_weight_decay(var_names=["bias"])',
        ]
    lines = [
        "import keras",
        "import numpy as np",
        "",
        "model = keras.Sequential([",
        *(f"    {layer}," for layer in layers),
        "])",
        f"schedule = keras.optimizers.schedules.PolynomialDecay({LEARNING_RATE}, {EPOCHS}, end_learning_rate=0)",
        *optimizer,
        f"model.compile(optimizer, {loss.keras_loss})",
        "inputs, targets = np.asarray(X, np.float32), np.asarray(y, np.float32)",
        f"for epoch in range({EPOCHS}):",
        "    model.train_on_batch(inputs, targets)",
    ]
    return "\n".join(lines)


def _build_scikit_learn_snippet(
    strength: float, sizes: Sequence[int], activation: str, row_count: int, loss: _LossCode
) -> str:
    lines = [
        f"from sklearn.neural_network import {loss.scikit_learn_estimator}",
        "",
        f"model = {loss.scikit_learn_estimator}(",
        f"    hidden_layer_sizes={tuple(sizes[1:-1])},",
        f'    activation="{activation}",',
        '    solver="lbfgs",  # a full batch: alpha is divided by the size of each batch',
        f"    alpha={strength:.12g} * len(X),  # {to_scikit_learn(strength, row_count):.6g} for {row_count} rows",
        "    tol=1e-6,",
        "    max_iter=10_000,",
        ").fit(X, y)",
    ]
    return "\n".join(lines)
