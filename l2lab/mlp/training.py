"""Train one network per λ."""

import math
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from l2lab import checks
from l2lab.memory import check_memory
from l2lab.mlp import losses, optimizers
from l2lab.mlp.architecture import Architecture, check_saturation
from l2lab.mlp.likelihoods import Targets, build_likelihood
from l2lab.mlp.metrics import assess_stability, compute_metrics
from l2lab.mlp.minimizer import Minimizer, estimate_minimizer_bytes
from l2lab.mlp.network import Network
from l2lab.mlp.options import GRIDS, TrainingKeywords, TrainingOptions
from l2lab.mlp.simd.arrays import describe_matrix
from l2lab.mlp.simd.lanes import LANES, Doubles
from l2lab.mlp.workspace import Workspace, estimate_workspace_bytes, pack_samples
from l2lab.parallel import TaskControl, count_local_workers, run_tasks

type Splits = dict[str, tuple[NDArray[np.floating], Targets]]  # "train" first, then any others to evaluate on
type ProgressCallback = Callable[[float], object]  # receives the fraction done, and may raise to cancel

WORK_PER_CALL = 1e8  # weights × samples in one call to the engine: about 50 ms, which bounds Ctrl-C's latency
MAX_CACHED_WEIGHTS = 8000  # beyond the first layer: with more, sixteen networks exceed an L2 cache
MAX_CACHED_ADAM_PARAMETERS = 6000  # the same for all layers, with Adam's moments


def estimate_training_bytes(
    architecture: Architecture, options: TrainingOptions, sample_count: int, checkpoint_count: int
) -> int:
    """Return the memory that `train_lanes` needs."""
    workspace_bytes = estimate_workspace_bytes(architecture, sample_count)
    if options.optimizer == "lbfgs":
        workspace_bytes = 2 * workspace_bytes + estimate_minimizer_bytes(architecture)
    return workspace_bytes + 400 * LANES * checkpoint_count


def initialize_layers(
    architecture: Architecture, options: TrainingOptions, seed: Sequence[int]
) -> list[Doubles]:
    """Return each layer's initial weights, with the biases as the last row. `options` only rescales them."""
    rng = np.random.default_rng([*seed, *architecture.sizes])
    layers = [rng.standard_normal(shape) for shape in architecture.layer_shapes]
    for fan_in, layer in zip(architecture.sizes, layers, strict=False):
        layer[:-1] *= math.sqrt(options.weight_variance / fan_in)
        layer[-1] *= {"fan_in": math.sqrt(1 / fan_in), "zero": 0, "unit": 1}[options.bias_start]
    return layers


def choose_samples_per_row(architecture: Architecture, network_count: int, batch_size: int) -> int:
    """Return LANES if it is faster to train the networks one by one, with samples in the lanes, and otherwise 1."""
    # In units of one sample of sixteen networks. Summing the lanes' gradients costs as much as two rows.
    is_large = sum(rows * columns for rows, columns in architecture.layer_shapes[1:]) > MAX_CACHED_WEIGHTS
    cost_per_network = (0.7 if is_large else 1.4) * (math.ceil(batch_size / LANES) + 2)
    return LANES if network_count * cost_per_network < batch_size + 1 else 1


def train_lanes(
    on_progress: ProgressCallback,
    splits: Splits,
    architecture: Architecture,
    lambdas: Doubles,
    options: TrainingOptions,
    checkpoints: Sequence[int],
    seed: Sequence[int],
    starts: Sequence[int],
    columns: checks.Columns = None,
    row_weights: Doubles | None = None,
) -> list[Network]:
    """Train up to sixteen networks on validated input. Network i has lambdas[i] and initialisation starts[i]."""
    if options.epochs:
        weight_std = math.sqrt(options.weight_variance / architecture.feature_count)
        check_saturation(splits["train"][0], weight_std, columns)
        architecture.likelihood.check_scale(splits["train"][1])
    network_count, train_count = len(lambdas), len(splits["train"][1])
    batch_size = int(min(options.batch_size or train_count, train_count))
    samples_per_row = choose_samples_per_row(architecture, network_count, batch_size)
    exceeds_cache = options.optimizer == "adam" and architecture.parameter_count > MAX_CACHED_ADAM_PARAMETERS
    if exceeds_cache and batch_size >= LANES:
        samples_per_row = LANES
    if samples_per_row > 1 and network_count > 1:

        def train_one(index: int) -> Network:
            return train_lanes(
                lambda fraction: on_progress((index + fraction) / network_count),
                splits,
                architecture,
                lambdas[[index]],
                options,
                checkpoints,
                seed,
                [starts[index]],
                columns,
                row_weights,
            )[0]

        return [train_one(index) for index in range(network_count)]
    workspace = Workspace(architecture, samples_per_row)
    for start in set(starts):
        lanes = slice(None) if len(set(starts)) == 1 else np.flatnonzero(np.equal(starts, start))
        initial_layers = initialize_layers(architecture, options, [*seed, start])
        for layer, initial in zip(workspace.weights, initial_layers, strict=True):
            layer[..., lanes] = initial[..., None]
    for layer, strengths in zip(workspace.lambdas, lambdas.T, strict=True):
        layer[:, : network_count * samples_per_row] = strengths

    samples = [pack_samples(X, y, samples_per_row) for X, y in splits.values()]
    sets = np.array([describe_matrix(matrix) for matrix in samples], np.int64)
    if row_weights is not None:  # with a mean of 1, they make the mean loss a weighted mean
        samples[0][:, losses.ROW_WEIGHT] = row_weights * (train_count / math.fsum(row_weights))
    settings = optimizers.Settings(
        regularizer=list(GRIDS).index(options.regularizer),
        l2=float(options.l2),
        bias_l2=float(options.bias_l2),
        adam=options.optimizer == "adam",
        anneal=bool(options.anneal),
        learning_rate=float(options.learning_rate),
        epochs=int(options.epochs),
        batch_size=batch_size,
        dropout_key=int(np.random.SeedSequence(list(seed)).generate_state(1)[0]) + 1,
    )
    # Descent's `diverged` needs the loss at epoch 0, and its `settled` the loss one epoch before each checkpoint.
    is_lbfgs = options.optimizer == "lbfgs"
    earlier = [] if is_lbfgs else [0, *np.maximum(np.subtract(checkpoints, 1), 0)]
    recorded = np.unique([*checkpoints, *earlier])
    records = np.zeros((len(recorded), len(sets) + 1, len(optimizers.RECORD_ROWS), LANES))
    rng = np.random.default_rng(list(seed))
    samples_per_call = WORK_PER_CALL * samples_per_row / architecture.cost_per_sample
    epochs_per_call = max(1, int(samples_per_call / (train_count + 10 * train_count / settings.batch_size)))

    def run_epochs(first: int, end: int, last_epoch: int) -> None:
        index = np.searchsorted(recorded, first)
        span = (first, end), recorded[index:], records[index:]
        optimizers.run_epochs(workspace.layout, settings._replace(epochs=last_epoch), sets, rng, *span)

    if is_lbfgs:
        counts = range(1, LANES + 1)
        min_lanes = 1 + sum(
            choose_samples_per_row(architecture, n, batch_size) > samples_per_row for n in counts
        )
        minimizer, statuses = (
            Minimizer(architecture, workspace, samples[0], lambdas, settings, min_lanes),
            [],
        )
        for epoch in recorded.tolist():
            minimizer.advance(epoch, epochs_per_call, lambda: on_progress(minimizer.get_progress()))
            run_epochs(epoch, epoch + 1, epoch)  # a last epoch only records
            statuses.append(minimizer.get_status())
    else:
        checkpoints_per_call, epoch = max(1, int(samples_per_call / sum(map(len, samples)))), 0
        while epoch <= options.epochs:
            on_progress(epoch / (options.epochs + 1))
            end = int(min([epoch + epochs_per_call, *recorded[recorded >= epoch][checkpoints_per_call:][:1]]))
            run_epochs(epoch, end, settings.epochs)
            epoch = end
    records = records[..., :network_count] if samples_per_row == 1 else records.cumsum(axis=-1)[..., -1:]
    sample_counts = {name: len(y) for name, (_, y) in splits.items()}
    metrics = compute_metrics(records, sample_counts, architecture.likelihood)
    if is_lbfgs:
        converged, iterations = np.array(statuses, np.int64).swapaxes(0, 1)
        metrics |= {"diverged": ~np.isfinite(metrics["objective"]), "settled": converged > 0}
        metrics |= {"converged": converged > 0, "iterations": iterations}
    else:
        metrics |= assess_stability(metrics, options, train_count)
    epochs, indices = np.array(checkpoints), np.searchsorted(recorded, checkpoints)
    return [
        Network(
            weights=[layer[:-1, :, lane].copy() for layer in workspace.weights],
            biases=[layer[-1, :, lane].copy() for layer in workspace.weights],
            activation=architecture.activation,
            lambdas=tuple(strengths),
            metrics={"epoch": epochs} | {name: values[indices, lane] for name, values in metrics.items()},
            columns=columns,
            likelihood=architecture.likelihood,
        )
        for lane, strengths in enumerate(lambdas.tolist())
    ]


def train(
    X: ArrayLike,
    y: ArrayLike,
    hidden: int | Sequence[int] = (20,),
    lambdas: object = 0.0,
    *,
    row_weights: ArrayLike | None = None,
    seed: int = 0,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    checkpoints: ArrayLike | None = None,
    starts: Sequence[int] | None = None,
    on_progress: ProgressCallback | None = None,
    n_jobs: int | None = -1,
    **options: Unpack[TrainingKeywords],
) -> list[Network]:
    """Train one multilayer perceptron for each λ, sixteen at a time.

    The objective is the mean loss plus (λ / 2) · Σ w² for each weight layer. The defaults
    are those of Degener (2022).

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Features. They are not rescaled, so standardise them.
    y : array-like of shape (n_samples,)
        Targets, as `likelihood` needs them.
    hidden : int or sequence of int, default=(20,)
        The number of units in each hidden layer. ``()`` gives a linear model.
    lambdas : float, tuple or list, default=0.0
        A list has an entry for each network. An entry is one λ for all layers, or a tuple with one per weight layer,
        input side first.
    row_weights : array-like of shape (n_samples,), default=None
        Nonnegative weights, which make the training loss a weighted mean.
    seed : int, default=0
        Seeds the initial weights, the order of the rows and dropout.
    validation : tuple of (X, y), default=None
        Further samples, whose loss and accuracy go into `Network.history`.
    checkpoints : array-like of int, default=None
        Epochs after which to record `Network.history`, beside the last one.
    starts : sequence of int, default=None
        The index of each network's initialization. By default all have the same one.
    on_progress : callable, default=None
        Receives the completed fraction many times a second, and may raise to cancel.
    n_jobs : int or None, default=-1
        The number of threads, as in joblib. It never changes a result.
    epochs : int, default=5000
        Passes over the samples. For L-BFGS, the most iterations, each of one gradient. 0 returns the initial weights.
    learning_rate : float, default=0.1
        With gradient descent or decay, ``learning_rate * λ`` must be under 2. L-BFGS does not use it.
    activation : {"tanh", "relu"}, default="tanh"
        Of the hidden units.
    likelihood : str or Likelihood, default="bernoulli"
        ``"bernoulli"`` for labels 0 and 1, ``"categorical"`` for integers from 0, and ``"gaussian"`` or
        ``"student_t"`` for numbers of order 1.
    batch_size : int or None, default=None
        None is the full batch. Otherwise the rows are shuffled in every epoch.
    optimizer : {"gd", "adam", "lbfgs"}, default="gd"
        Gradient descent; Adam, with the penalty in the gradient; or L-BFGS, which stops each network at its own
        minimum and sets `Network.converged`. L-BFGS needs the full batch and ``regularizer="l2"``.
    anneal : bool, default=False
        Decay the learning rate linearly to zero.
    weight_variance : float, default=1.0
        The initial weights are drawn from N(0, weight_variance / fan_in).
    bias_start : {"fan_in", "zero", "unit"}, default="fan_in"
        The initial biases are drawn from N(0, 1 / fan_in), are zero, or are drawn from N(0, 1).
    regularizer : {"l2", "l1", "decay", "dropout"}, default="l2"
        What `lambdas` is the strength of. ``"decay"`` is the ``weight_decay`` of AdamW, and the strength of
        ``"dropout"`` is the fraction of inputs dropped.
    l2 : float, default=0.0
        A further λ on all weights, to combine L2 with another regularizer.
    bias_l2 : float, default=0.0
        A λ on all biases. The MAP estimate under the prior N(0, s²) on the biases needs 1 / (N · s²).

    Returns
    -------
    list of Network
        One for each entry of `lambdas`.

    Examples
    --------
    >>> from l2lab import D1, train
    >>> from l2lab.distributions import standardized
    >>> X, y = D1.sample(50, seed=0)
    >>> weak, strong = train(standardized(X, X), y, hidden=(5,), lambdas=[0.01, 0.1], optimizer="lbfgs")
    >>> weak.converged
    True
    >>> bool(weak.history.train_loss.item() < strong.history.train_loss.item())
    True
    """
    settings, widths = checks.check_options(TrainingOptions, options), checks.check_hidden(hidden)
    strengths, epochs = checks.check_lambdas(lambdas, widths), settings.check_checkpoints(checkpoints)
    settings.check_strengths(strengths)
    starts = [0] * len(strengths) if starts is None else list(starts)
    starts = [checks.check_integer("each entry of starts", start, 0) for start in starts]
    if len(starts) != len(strengths):
        raise ValueError(f"starts has {len(starts)} entries, but lambdas has {len(strengths)}")
    (inputs, targets), columns = checks.check_samples(X, y), checks.get_column_names(X)
    splits: Splits = {"train": (inputs, targets)}
    if validation is not None:
        if len(validation) != 2:
            raise ValueError("validation must be a pair, (X, y)")
        matched = checks.match_inputs(validation[0], inputs.shape[1], columns, "validation X")
        splits["val"] = matched, checks.check_vector(validation[1], "validation y", len(matched))
    named_targets = dict(zip(["y", "validation y"], (y for _, y in splits.values()), strict=False))
    likelihood = build_likelihood(settings.likelihood, named_targets)
    architecture = Architecture(inputs.shape[1], widths, settings.activation, likelihood)

    groups = [(strengths[i : i + LANES], starts[i : i + LANES]) for i in range(0, len(starts), LANES)]
    task_bytes = estimate_training_bytes(
        architecture, settings, sum(len(y) for _, y in splits.values()), len(epochs)
    )
    result_bytes = len(starts) * (4 * architecture.parameter_count + 64 * len(epochs))
    required_bytes = task_bytes * count_local_workers(n_jobs, len(groups)) + result_bytes
    check_memory(required_bytes, "use fewer hidden units, λ or checkpoints")
    seed = checks.check_integer("seed", seed, 0)
    weights = None if row_weights is None else checks.check_row_weights(row_weights, len(targets))

    def train_group(lambdas: Doubles, starts: Sequence[int], control: TaskControl) -> list[Network]:
        control.on_progress = on_progress
        return train_lanes(
            control.report, splits, architecture, lambdas, settings, epochs, [seed], starts, columns, weights
        )

    return [network for networks in run_tasks(train_group, groups, n_jobs) for network in networks]
