"""The network, its likelihoods and the documented prior in plain NumPy and SciPy, in double precision."""

from itertools import pairwise

import numpy as np
from scipy import special, stats

LIKELIHOODS = ["bernoulli", "categorical", "gaussian", "student_t"]


def draw_targets(likelihood, signal, rng):
    """Return targets that depend on `signal`. The categorical ones have three classes, all present."""
    noisy = signal + rng.standard_normal(len(signal))
    labels = {
        "bernoulli": (noisy > 0).astype(int),
        "categorical": 3 * noisy.argsort().argsort() // len(noisy),
    }
    return labels.get(likelihood, noisy.astype(np.float32).astype(float))


def compute_outputs(layers, X, activation="tanh"):
    """Each layer has shape (..., fan_in + 1, fan_out), with any axes of networks in front."""
    for layer in layers:
        outputs = X @ layer[..., :-1, :] + layer[..., -1:, :]
        X = np.tanh(outputs) if activation == "tanh" else np.maximum(outputs, 0)
    return outputs


def compute_log_densities(outputs, y, likelihood="bernoulli", noise_std=1.0):
    if likelihood == "bernoulli":
        return special.log_expit((2 * y - 1) * outputs[..., 0])
    if likelihood == "categorical":
        return special.log_softmax(outputs, axis=-1)[..., np.arange(len(y)), y]
    noise = stats.norm() if likelihood == "gaussian" else stats.t(8)
    return noise.logpdf((y - outputs[..., 0]) / noise_std) - np.log(noise_std)


def unpack_position(position, sizes):
    """Map standard normal coordinates to the prior with a scale per feature.

    Return the layers, each layer's std, and the noise's std.
    """
    layer_count, layers, layer_stds = len(sizes) - 1, [], []
    offset = 3 + layer_count + sizes[0]
    feature_factors = np.exp(0.7 * position[3 + layer_count : offset])
    for i, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        layer_stds.append(2 / np.sqrt(fan_in) * np.exp((1.5 if i else 1.0) * position[3 + i]))
        stds = layer_stds[-1] * (np.ones(fan_in) if i else feature_factors)
        stds = np.append(stds, 2.0 if i == layer_count - 1 else np.exp(position[1]))
        layers.append(stds[:, None] * position[offset:][: len(stds) * fan_out].reshape(-1, fan_out))
        offset += layers[-1].size
    return layers, layer_stds, 0.3 * np.exp(1.5 * position[2])
