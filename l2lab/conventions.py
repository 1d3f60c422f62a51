"""Convert λ to the conventions of other authors and libraries. Ours is that of Degener's eq. 2.9:

objective = mean loss + Σ over layers (λ / 2) · Σ w², with unpenalised biases.

No such conversion gives AdamW's weight decay, which is no term of an objective: `estimate_lambda` finds that.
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
    """Convert a value of Degener's Table 3 or figures, which his base code suggests is learning rate × λ.

    Parameters
    ----------
    listed : float
        The value in the thesis.

    Returns
    -------
    float
        Our λ.

    Examples
    --------
    >>> from l2lab.conventions import from_degener
    >>> from_degener(0.002)
    0.02
    """
    return listed * 10


def from_becares(strength: float, n_train: int) -> float:
    """Convert the λ of Bécares's eq. 8, which divides the penalty by the number of samples.

    Parameters
    ----------
    strength : float
        The value in the thesis.
    n_train : int
        The number of training rows.

    Returns
    -------
    float
        Our λ.

    Examples
    --------
    >>> from l2lab.conventions import from_becares
    >>> from_becares(2.0, n_train=200)
    0.01
    """
    return strength / n_train


def to_scikit_learn(strength: float, row_count: int) -> float:
    """Convert λ to the ``alpha`` of ``MLPClassifier`` and ``MLPRegressor``, for any of their solvers.

    They divide alpha by each batch's own size, so no alpha matches λ if the last mini-batch is short.

    Parameters
    ----------
    strength : float
        Our λ.
    row_count : int
        The rows in a batch: all of them for ``solver="lbfgs"``.

    Returns
    -------
    float
        ``alpha``.

    Examples
    --------
    >>> from l2lab.conventions import to_scikit_learn
    >>> to_scikit_learn(0.01, row_count=200)
    2.0
    """
    return strength * row_count


def to_pytorch(strength: float) -> float:
    """Convert λ to the ``weight_decay`` of PyTorch's ``SGD`` and ``Adam``. It is not for ``AdamW``.

    ``AdamW`` needs a far larger value, which `estimate_lambda` gives with ``regularizer="decay"``.

    Parameters
    ----------
    strength : float
        Our λ.

    Returns
    -------
    float
        ``weight_decay``, for a parameter group without biases.

    Examples
    --------
    >>> from l2lab.conventions import to_pytorch
    >>> to_pytorch(0.01)
    0.01
    """
    return strength


def to_keras(strength: float) -> float:
    """Convert λ to the factor of Keras's ``regularizers.L2``, which omits the ½, for any optimizer.

    It is not an optimizer's ``weight_decay``, which `estimate_lambda` gives with ``regularizer="decay"``.

    Parameters
    ----------
    strength : float
        Our λ.

    Returns
    -------
    float
        The factor of a layer's ``kernel_regularizer``.

    Examples
    --------
    >>> from l2lab.conventions import to_keras
    >>> to_keras(0.01)
    0.005
    """
    return strength / 2


def build_snippets(
    lambdas: Sequence[float],
    sizes: Sequence[int],
    activation: str,
    row_count: int,
    shared_lambda: float,
    likelihood: str = "bernoulli",
) -> dict[str, str]:
    """Return complete programs that minimise our L2 objective, with Adam or L-BFGS, on arrays ``X`` and ``y``.

    Parameters
    ----------
    lambdas : sequence of float
        One λ per weight layer, input side first.
    sizes : sequence of int
        The feature count, the units in each hidden layer, and the output count. The programs take the feature count
        from ``X``.
    activation : {"tanh", "relu"}
        Of the hidden units.
    row_count : int
        The number of training rows, for a comment.
    shared_lambda : float
        The λ for scikit-learn, which has one penalty for all layers.
    likelihood : {"bernoulli", "categorical", "gaussian"}, default="bernoulli"
        ``y`` holds class indices from 0, or for "gaussian" standardised numbers.

    Returns
    -------
    dict of str
        The source code for "PyTorch", "Keras" and "scikit-learn". Each leaves the trained network in ``model``.

    Examples
    --------
    >>> from l2lab.conventions import build_snippets
    >>> snippets = build_snippets([0.01, 0.04], (10, 20, 1), "tanh", row_count=200, shared_lambda=0.02)
    >>> "regularizers.L2(0.005)" in snippets["Keras"]
    True
    """
    widths = _check_network(sizes, activation, likelihood)
    if len(lambdas) != len(widths) - 1:
        raise ValueError(
            f"lambdas has {len(lambdas)} values, but sizes={sizes!r} has {len(widths) - 1} weight layers"
        )
    strengths = [check_real("each entry of lambdas", strength, allow_zero=True) for strength in lambdas]
    shared_lambda = check_real("shared_lambda", shared_lambda, allow_zero=True)
    check_integer("row_count", row_count)
    return {
        "PyTorch": _build_pytorch_snippet(strengths, widths, activation, "l2", _LOSSES[likelihood]),
        "Keras": _build_keras_snippet(strengths, widths, activation, "l2", _LOSSES[likelihood]),
        "scikit-learn": _build_scikit_learn_snippet(
            shared_lambda, widths, activation, row_count, _LOSSES[likelihood]
        ),
    }


def build_adamw_snippets(
    weight_decay: float,
    sizes: Sequence[int],
    activation: str,
    learning_rate: float,
    batch_size: int,
    epochs: int,
    likelihood: str = "bernoulli",
) -> dict[str, str]:
    """Return complete programs that train with AdamW on arrays ``X`` and ``y``, with each library's other defaults.

    Parameters
    ----------
    weight_decay : float
        A result of `estimate_lambda` with ``regularizer="decay"``, ``optimizer="adam"`` and the arguments below.
    sizes : sequence of int
        The feature count, the units in each hidden layer, and the output count. The programs take the feature count
        from ``X``.
    activation : {"tanh", "relu"}
        Of the hidden units.
    learning_rate : float
        AdamW's constant rate.
    batch_size, epochs : int
        The rows in a mini-batch, and the passes over all rows.
    likelihood : {"bernoulli", "categorical", "gaussian"}, default="bernoulli"
        ``y`` holds class indices from 0, or for "gaussian" standardised numbers.

    Returns
    -------
    dict of str
        The source code for "PyTorch" and "Keras". Each leaves the trained network in ``model``.

    Examples
    --------
    >>> from l2lab.conventions import build_adamw_snippets
    >>> snippets = build_adamw_snippets(0.5, (10, 64, 1), "relu", learning_rate=0.003, batch_size=32, epochs=100)
    >>> "AdamW(model.parameters(), lr=0.003, weight_decay=0.5)" in snippets["PyTorch"]
    True
    """
    widths = _check_network(sizes, activation, likelihood)
    decay = f"weight_decay={check_real('weight_decay', weight_decay, allow_zero=True):.12g}"
    rate, loss = f"{check_real('learning_rate', learning_rate):.12g}", _LOSSES[likelihood]
    batch_size, epochs = check_integer("batch_size", batch_size), check_integer("epochs", epochs)
    no_strengths = [0.0] * (len(widths) - 1)
    pytorch = [
        *_build_pytorch_model(no_strengths, widths, activation, "decay", loss),
        f"optimizer = torch.optim.AdamW(model.parameters(), lr={rate}, {decay})",
        f"for epoch in range({epochs}):",
        f"    for batch in torch.randperm(len(inputs)).split({batch_size}):",
        "        optimizer.zero_grad()",
        f"        loss = {loss.torch_loss}(model(inputs[batch]), targets[batch])",
        "        loss.backward()",
        "        optimizer.step()",
    ]
    keras = [
        *_build_keras_model(no_strengths, widths, activation, "decay"),
        f"model.compile(keras.optimizers.AdamW({rate}, {decay}), {loss.keras_loss})",
        f"model.fit(inputs, targets, batch_size={batch_size}, epochs={epochs}, verbose=0)",
    ]
    return {"PyTorch": "\n".join(pytorch), "Keras": "\n".join(keras)}


def spellings(strength: float, regularizer: str = "l2") -> dict[str, str]:
    """Return complete programs that train `train`'s default network, 20 tanh units, on arrays ``X`` and ``y``.

    They use full-batch Adam, or for "decay" AdamW. The libraries follow L1's subgradient, so their weights oscillate
    around zero where ours are exactly zero.

    Parameters
    ----------
    strength : float
        The strength in both weight layers.
    regularizer : {"l2", "l1", "decay", "dropout"}, default="l2"
        As in `train`.

    Returns
    -------
    dict of str
        The source code for "PyTorch" and "Keras". Each leaves the trained network in ``model``.

    Examples
    --------
    >>> from l2lab.conventions import spellings
    >>> "nn.Dropout(0.2)" in spellings(0.2, "dropout")["PyTorch"]
    True
    """
    check_choice("regularizer", regularizer, REGULARIZERS)
    strengths = [check_real("strength", strength, allow_zero=True)] * 2
    if regularizer == "dropout" and strength >= 1:
        raise ValueError(f"strength must be below 1 for regularizer='dropout', not {strength!r}")
    sizes = [0, 20, 1]  # the programs take the feature count from X
    return {
        "PyTorch": _build_pytorch_snippet(strengths, sizes, "tanh", regularizer, _BERNOULLI),
        "Keras": _build_keras_snippet(strengths, sizes, "tanh", regularizer, _BERNOULLI),
    }


def _check_network(sizes: Sequence[int], activation: str, likelihood: str) -> list[int]:
    widths = [check_integer("each entry of sizes", size) for size in sizes]
    check_choice("activation", activation, list(TORCH_ACTIVATIONS))
    check_choice("likelihood", likelihood, list(_LOSSES))
    if len(widths) < 2 or (widths[-1] < 3 if likelihood == "categorical" else widths[-1] != 1):
        expected = "3 or more" if likelihood == "categorical" else "1"
        raise ValueError(
            f"sizes must run from the feature count to an output count of {expected}, not {sizes!r}"
        )
    return widths


def _build_pytorch_model(
    strengths: Sequence[float], sizes: Sequence[int], activation: str, regularizer: str, loss: _LossCode
) -> list[str]:
    """Return the lines that define `inputs`, `targets` and `model`."""
    modules = []
    for strength, (fan_in, fan_out) in zip(strengths, pairwise(["inputs.shape[1]", *sizes[1:]]), strict=True):
        if regularizer == "dropout":
            modules.append(f"nn.Dropout({strength:.12g})")
        modules += [f"nn.Linear({fan_in}, {fan_out})", f"nn.{TORCH_ACTIVATIONS[activation]}()"]
    return [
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


def _build_pytorch_snippet(
    strengths: Sequence[float], sizes: Sequence[int], activation: str, regularizer: str, loss: _LossCode
) -> str:
    lines = _build_pytorch_model(strengths, sizes, activation, regularizer, loss)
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


def _build_keras_model(
    strengths: Sequence[float], sizes: Sequence[int], activation: str, regularizer: str
) -> list[str]:
    """Return the lines that define `inputs`, `targets` and `model`."""
    layers = ["keras.Input(inputs.shape[1:])"]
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
    return [
        "import keras",
        "import numpy as np",
        "",
        "inputs, targets = np.asarray(X, np.float32), np.asarray(y, np.float32)",
        "model = keras.Sequential([",
        *(f"    {layer}," for layer in layers),
        "])",
    ]


def _build_keras_snippet(
    strengths: Sequence[float], sizes: Sequence[int], activation: str, regularizer: str, loss: _LossCode
) -> str:
    optimizer = ["optimizer = keras.optimizers.Adam(schedule)"]
    if regularizer == "decay":  # Keras has one decay for all layers
        optimizer = [
            f"optimizer = keras.optimizers.AdamW(schedule, weight_decay={strengths[0]:.12g})",
            'optimizer.exclude_from_weight_decay(var_names=["bias"])',
        ]
    lines = [
        *_build_keras_model(strengths, sizes, activation, regularizer),
        f"schedule = keras.optimizers.schedules.PolynomialDecay({LEARNING_RATE}, {EPOCHS}, end_learning_rate=0)",
        *optimizer,
        f"model.compile(optimizer, {loss.keras_loss})",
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
