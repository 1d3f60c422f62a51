"""Save and load a model as JSON, in the format of `schema`."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from l2lab.advice.io.layout import FilePath
from l2lab.advice.io.messages import truncate_list
from l2lab.advice.model.migrations import MIGRATIONS
from l2lab.advice.model.model import Label, Model
from l2lab.advice.model.preprocessing import OneHotFeature, PiecewiseLinearTransform, Preprocessor
from l2lab.advice.model.regression import RegressionTarget
from l2lab.advice.model.schema import FORMAT, VERSION, ModelFile, NumericInput, OneHotInput, StoredNetwork
from l2lab.advice.model.transformed_target import TransformedTarget
from l2lab.checks import check_choice
from l2lab.mlp.architecture import Architecture
from l2lab.mlp.ensemble import Ensemble
from l2lab.mlp.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, StudentT
from l2lab.paths import write_atomically


def save_model(model: object, path: FilePath, *, positive: Label | None = None) -> None:
    """Write a fitted estimator as JSON. The file is replaced atomically.

    Parameters
    ----------
    model : estimator or Model
        A fitted l2lab classifier or regressor. If its table came from `read_table`, new files are parsed like that one.
    path : path
        The file to write.
    positive : label, default=None
        Of two classes, the one whose probability the saved model reports. None keeps the model's, at first the second.

    Examples
    --------
    >>> from l2lab import L2Classifier, load_model, read_table, save_model
    >>> X, y = read_table("patients.csv", target="outcome")
    >>> save_model(L2Classifier(lambdas=0.01, random_state=0).fit(X, y), "model.json", positive="ill")
    >>> load_model("model.json").predict("new.csv").columns[0]
    'probability of ill'
    """
    if not isinstance(fitted := getattr(model, "model_", model), Model):
        raise ValueError("save_model needs a fitted l2lab classifier or regressor")
    if positive is not None:
        if len(fitted.classes) != 2:
            raise ValueError("positive applies only to a model of two classes")
        if positive not in fitted.classes:
            raise ValueError(
                f"the positive class must be one of {truncate_list(fitted.classes)}, not '{positive}'"
            )
        fitted = replace(fitted, positive_index=fitted.classes.index(positive))
    content = msgspec.json.encode(_serialize_model(fitted))
    with write_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(content)


def load_model(path: FilePath) -> Model:
    """Load a file that `save_model` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : path
        The model file. A damaged one raises a ValueError that names the key.

    Returns
    -------
    Model
        It predicts exactly as the estimator did.

    Examples
    --------
    >>> from l2lab import L2Classifier, load_model, read_table, save_model
    >>> X, y = read_table("patients.csv", target="outcome")
    >>> save_model(L2Classifier(lambdas=0.01, random_state=0).fit(X, y), "model.json")
    >>> load_model("model.json").classes
    ['ill', 'well']
    """
    try:
        content = msgspec.json.decode(Path(path).expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read the model '{path}': {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"'{path}' is not an l2lab model")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise ValueError(f"the model has format version {version}; upgrade l2lab to open it")
    try:
        if version not in range(1, VERSION + 1):
            raise ValueError(f"the version is {version!r}")
        for migrate in MIGRATIONS[int(content["version"]) - 1 :]:
            content = migrate(content)
        return _deserialize_model(msgspec.convert(content, ModelFile))
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:  # also of a migration
        cause = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"the model '{path}' is damaged ({cause}): restore it, or train again") from None


def _serialize_model(model: Model) -> ModelFile:
    ensemble = model.ensemble
    # Conversion through text gives each float32 its shortest decimal representation.
    layers = [layer.astype(str).astype(float).tolist() for layer in ensemble.layers]
    transform = model.target if isinstance(model.target, TransformedTarget) else None
    noise_stds = np.broadcast_to(ensemble.noise_stds, ensemble.size).tolist()
    labels = [label.item() if isinstance(label, np.generic) else label for label in model.classes]
    return ModelFile(
        likelihood=ensemble.architecture.likelihood.name,
        classes=[label if isinstance(label, int | float) else str(label) for label in labels],
        positive=model.positive_index,
        noise=model.target.noise if isinstance(model.target, RegressionTarget) else None,
        target_transform=transform,
        file_columns=model.file_columns,
        target=model.target_name,
        sampled=model.is_posterior,
        columns=model.preprocessor.columns,
        inputs=[
            OneHotInput(t.column, t.category_indices, t.offset)
            if isinstance(t, OneHotFeature)
            else NumericInput(t.column, t.knots, t.levels, t.missing_value)
            for t in model.preprocessor.transforms
        ],
        networks=[
            StoredNetwork(
                weights=[layer[member][:-1] for layer in layers],
                biases=[layer[member][-1] for layer in layers],
                activation=ensemble.architecture.activation,  # type: ignore[arg-type]
                lambdas=list(lambdas),
                noise_std=noise_stds[member] if transform else None,
            )
            for member, lambdas in enumerate(model.lambdas)
        ],
    )


def _deserialize_model(file: ModelFile) -> Model:
    transforms = [
        OneHotFeature(entry.column, entry.one_of, entry.centre)
        if isinstance(entry, OneHotInput)
        else PiecewiseLinearTransform(entry.column, entry.knots, entry.levels, entry.gap)
        for entry in file.inputs
    ]
    hidden = tuple(map(len, file.networks[0].biases[:-1]))
    architecture = Architecture(
        len(transforms), hidden, file.networks[0].activation, _select_likelihood(file)
    )
    members = [
        [[*weights, biases] for weights, biases in zip(network.weights, network.biases, strict=True)]
        for network in file.networks
    ]
    ensemble = Ensemble.from_layers(architecture, list(zip(*members, strict=True)))
    return Model(
        Preprocessor(file.columns, transforms),
        replace(ensemble, noise_stds=np.array([network.noise_std or 1.0 for network in file.networks])),
        [tuple(network.lambdas) for network in file.networks],
        list(file.classes),
        file.file_columns,
        file.target,
        file.positive,
        file.sampled,
        RegressionTarget(file.noise) if file.noise else file.target_transform,
    )


def _select_likelihood(file: ModelFile) -> Likelihood:
    """Return the likelihood that the file names, among those that its target allows."""
    candidates: list[Likelihood] = [Gaussian(), file.noise.scale.likelihood if file.noise else StudentT()]
    if file.classes:
        candidates = [Bernoulli() if len(file.classes) == 2 else Categorical(len(file.classes))]
    by_name = {candidate.name: candidate for candidate in candidates}
    check_choice("likelihood", file.likelihood, list(by_name))
    return by_name[file.likelihood]
