"""The report's section on weight decay and L2: the strengths for one network, and programs that train it."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab.advice.estimators.l2 import L2Estimator
from l2lab.advice.io.dataset import Dataset, parse_features
from l2lab.advice.model import Preprocessor
from l2lab.advice.model.preprocessing import OneHotFeature
from l2lab.conventions import build_adamw_snippets, build_snippets
from l2lab.estimation import estimate_lambda
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.likelihoods import Gaussian, Likelihood
from l2lab.mlp.options import TrainingOptions

DATA_FILE_NAME = "training-data.npz"
ADAMW_LEARNING_RATE = 0.01


@dataclass(frozen=True)
class Regularization:
    """The two strengths for one network with the L2 network's architecture, and the arrays that they hold for."""

    lambdas: tuple[float, ...]  # L2, by weight layer
    weight_decay: float
    adamw: TrainingOptions  # the training that `weight_decay` is for
    architecture: Architecture
    inputs: NDArray[np.float32] = field(repr=False)
    targets: NDArray[np.number] = field(repr=False)
    input_names: list[str] = field(repr=False)
    target_scale: tuple[float, float] | None  # a regression's mean and standard deviation

    @classmethod
    def estimate(cls, l2_network: L2Estimator, dataset: Dataset, groups: ArrayLike | None, seed: int) -> Self:
        """Search AdamW's decay on the `dataset` and `groups` that `l2_network` was fitted to."""
        model, target = l2_network.model_, dataset.target.to_numpy()
        rows = np.delete(np.arange(len(target)), getattr(l2_network, "outlier_rows_", np.zeros(0, int)))
        inputs = model.preprocessor.transform(parse_features(dataset.features, dataset.schema)[1][rows])
        fitted = model.ensemble.architecture
        if (
            dataset.task == "regression"
        ):  # the other libraries have no link function, so the loss is quadratic
            numbers = target[rows].astype(float)
            scale = float(numbers.mean()), float(numbers.std())
            targets = (numbers - scale[0]) / scale[1]
            likelihood: Likelihood = Gaussian()
        else:
            targets, likelihood, scale = np.unique(target, return_inverse=True)[1], fitted.likelihood, None
        adamw = TrainingOptions(
            regularizer="decay",
            optimizer="adam",
            learning_rate=ADAMW_LEARNING_RATE,
            batch_size=min(max(len(rows) // 100, 32), 256),
            epochs=min(max(500_000 // len(rows), 5), 100),
            activation=fitted.activation,
            likelihood=likelihood,
        )
        weight_decay, *_ = estimate_lambda(
            inputs,
            targets,
            fitted.hidden,
            None if groups is None else np.asarray(groups)[rows],
            seed=seed,
            **vars(adamw),
        )
        architecture = Architecture(fitted.feature_count, fitted.hidden, fitted.activation, likelihood)
        names = list_input_names(model.preprocessor)
        return cls(l2_network.lambdas_, weight_decay, adamw, architecture, inputs, targets, names, scale)

    @property
    def shared_lambda(self) -> float:
        """One L2 strength for all layers. Near a minimum it is the product of the λ that matters."""
        return float(f"{geometric_mean(self.lambdas):.3g}")

    def summarize(self) -> str:
        """Return the line that the terminal and the report's first screen show."""
        adamw, units = self.adamw, ", ".join(map(str, self.architecture.hidden))
        return (
            f"To train {units} {adamw.activation} units yourself, use the L2 strength {self.shared_lambda:g} with SGD "
            f"or Adam, or weight_decay={self.weight_decay:g} with AdamW (learning rate {adamw.learning_rate:g}, "
            f"batch size {adamw.batch_size}, {adamw.epochs} epochs)."
        )

    def save_data(self, directory: Path) -> None:
        """Write the arrays that the snippets load."""
        np.savez_compressed(
            directory / DATA_FILE_NAME, X=self.inputs, y=self.targets, input_names=self.input_names
        )

    def build_snippets(self, directory: Path) -> dict[str, str]:
        """Return complete programs by title. They load what `save_data` has written to `directory`."""
        sizes, activation, adamw = self.architecture.sizes, self.architecture.activation, self.adamw
        likelihood, row_count = self.architecture.likelihood.name, len(self.targets)
        with_decay = build_adamw_snippets(
            self.weight_decay,
            sizes,
            activation,
            adamw.learning_rate,
            adamw.batch_size or row_count,
            adamw.epochs,
            likelihood,
        )
        with_l2 = build_snippets(self.lambdas, sizes, activation, row_count, self.shared_lambda, likelihood)
        programs = {f"{library} with AdamW": code for library, code in with_decay.items()} | with_l2
        loading = f'data = np.load({str(directory / DATA_FILE_NAME)!r})\nX, y = data["X"], data["y"]'
        return {title: _insert_after_imports(code, loading) for title, code in programs.items()}


def list_input_names(preprocessor: Preprocessor) -> list[str]:
    """Return what each network input holds, such as "age", "age is missing" and "ward = east"."""
    names = []
    for transform in preprocessor.transforms:
        column = preprocessor.columns[transform.column]
        if isinstance(transform, OneHotFeature):
            labels = [*(column.categories or []), "missing"]  # the index of a missing value is −1
            indices = transform.category_indices
            names.append(f"{column.name} = {labels[indices[0]] if len(indices) == 1 else 'a rare category'}")
        else:
            names.append(f"{column.name} is missing" if transform.is_missing_indicator else column.name)
    return names


def _insert_after_imports(code: str, statements: str) -> str:
    imports, _, body = code.partition("\n\n")
    numpy_import = "" if "import numpy" in imports else "import numpy as np\n"
    return f"{numpy_import}{imports}\n\n{statements}\n{body}"
