"""Each likelihood's loss and its gradient with respect to the outputs, in compiled code."""

from l2lab.mlp.functions import divide_artanh, exp, expm1, log, tanh
from l2lab.mlp.simd.arrays import accumulate, load_any
from l2lab.mlp.simd.compilation import compiled, inlined
from l2lab.mlp.simd.lanes import (
    LANES,
    Doubles,
    Lanes,
    Matrix,
    arange_lanes,
    fma,
    load,
    maximum,
    minimum,
    select_positive,
    sqrt,
    store,
)

BERNOULLI, CATEGORICAL, GAUSSIAN, STUDENT_T, QUASI_LIKELIHOOD = range(5)
DEGREES_OF_FREEDOM = 8.0  # of the Student-t: close to Gaussian, but one outlier has bounded influence
LOSS, CORRECT = range(2)  # the rows of `totals`
# The columns of `noise`: 1/σ, the loss's derivative by ln σ, and `Likelihood.inverse_bounds`.
INVERSE_NOISE, NOISE_GRADIENT, INVERSE_LOWER, INVERSE_UPPER, NOISE_COLUMN_COUNT = range(5)
MAX_LINK = 32.0  # bounds a quasi-likelihood's log odds, and so keeps `expm1` within its range
ROW_WEIGHT, TARGET = -2, -1  # the last columns of `samples`, after the features and a column of ones


@inlined
def load_target(block: Matrix, i: int, sample_count: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return row i's target, its weight, and 1. The last two are 0 in lanes beyond the block's `sample_count`."""
    target = load_any(block, i, block.columns + TARGET)
    remaining = arange_lanes(1, 0) if block.shared else arange_lanes(sample_count - i * LANES, -1)
    is_sample = select_positive(remaining, 1.0, 0.0)
    return target, load_any(block, i, block.columns + ROW_WEIGHT) * is_sample, is_sample


@inlined
def compute_cross_entropy(logit: Lanes, label: Lanes) -> Lanes:
    """Return ln(1 + exp(−margin)), where the margin is the logit for label 1 and its negative for label 0."""
    margin = logit * (2 * label - 1)
    t = tanh(abs(margin) * 0.5)
    u = abs(1.0 - t) / (3.0 + t)  # ln(1 + exp(−|margin|)) = 2 artanh(u), with u ≤ 1/3
    return fma(u, divide_artanh(u), maximum(-margin, 0.0))


@inlined
def exponentiate_logits(logits: Matrix, i: int, powers: Matrix) -> tuple[Lanes, Lanes]:
    """Set row i of `powers` to exp(logits − their maximum). Return that maximum, and the row's sum."""
    largest = load(logits, i, 0)
    for k in range(1, logits.columns):
        largest = maximum(largest, load(logits, i, k))
    total = largest * 0.0
    for k in range(logits.columns):
        power = exp(maximum(load(logits, i, k) - largest, -30.0))
        store(powers, i, k, power)
        total = total + power
    return largest, total


@inlined
def compute_deviance_residual(output: Lanes, target: Lanes, noise: Matrix) -> tuple[Lanes, Lanes]:
    """Return the residual 2·(a·r − b/r)/s of `QuasiLikelihood`, and its derivative by `output`."""
    inverse_lower, inverse_upper = load(noise, 0, INVERSE_LOWER), load(noise, 0, INVERSE_UPPER)
    s = inverse_lower + inverse_upper
    a, b = (
        sqrt(maximum(fma(-target, inverse_upper, 1.0), 0.0)),
        sqrt(maximum(fma(target, inverse_lower, 1.0), 0.0)),
    )
    excess = expm1(maximum(minimum(output * s, MAX_LINK), -MAX_LINK) * 0.25)  # r − 1
    b_over_r = b / (excess + 1.0)
    # Since a − b = −s·target/(a + b), this form has no cancellation as s → 0.
    residual = excess * (a + b_over_r) * (2.0 / s) - target * 2.0 / (a + b)
    return residual, (fma(a, excess, a) + b_over_r) * 0.5


@compiled
def accumulate_loss(
    likelihood: int,
    outputs: Matrix,
    noise: Matrix,
    block: Matrix,
    sample_count: int,
    scratch: Matrix,
    totals: Doubles,
) -> None:
    """Add each sample's weighted loss to totals[LOSS], and each correct classification to totals[CORRECT].

    A regression's loss omits the normalising constant, and so ln σ. With σ = 1 the Gaussian's is ½(output − y)².
    """
    for i in range(outputs.rows):
        output, (target, weight, is_sample) = load(outputs, i, 0), load_target(block, i, sample_count)
        if likelihood == BERNOULLI:
            loss = compute_cross_entropy(output, target)
            accumulate(totals, CORRECT, select_positive(output, target, 1 - target) * is_sample)
        elif likelihood == CATEGORICAL:
            largest, total = exponentiate_logits(outputs, i, scratch)
            deficit = prediction = largest
            for k in range(
                outputs.columns - 1, -1, -1
            ):  # as in argmax, the first of equal logits is predicted
                distance = largest - load(outputs, i, k)
                deficit = select_positive(abs(target - k), deficit, distance)
                prediction = select_positive(distance, prediction, k)
            loss = deficit + log(total)
            accumulate(totals, CORRECT, select_positive(abs(target - prediction), 0.0, is_sample))
        elif likelihood == QUASI_LIKELIHOOD:
            residual = compute_deviance_residual(output, target, noise)[0] * load(noise, 0, INVERSE_NOISE)
            loss = residual * residual * 0.5
        elif likelihood in (GAUSSIAN, STUDENT_T):
            residual = (output - target) * load(noise, 0, INVERSE_NOISE)
            loss = residual * residual * 0.5
            if likelihood == STUDENT_T:
                loss = log(fma(loss, 2 / DEGREES_OF_FREEDOM, 1.0)) * ((DEGREES_OF_FREEDOM + 1) / 2)
        else:
            raise ValueError("accumulate_loss has no branch for this Likelihood.code")
        accumulate(totals, LOSS, loss * weight)


@compiled
def compute_loss_gradient(
    likelihood: int, outputs: Matrix, noise: Matrix, block: Matrix, sample_count: int, delta: Matrix
) -> None:
    """Set `delta` to the derivative of each sample's weighted loss, and add to noise[NOISE_GRADIENT]."""
    inverse_noise, noise_gradient = load(noise, 0, INVERSE_NOISE), load(noise, 0, NOISE_GRADIENT)
    for i in range(outputs.rows):
        output, (target, weight, _) = load(outputs, i, 0), load_target(block, i, sample_count)
        if likelihood == BERNOULLI:
            store(delta, i, 0, (fma(tanh(output * 0.5), 0.5, 0.5) - target) * weight)
        elif likelihood == CATEGORICAL:
            factor = weight / exponentiate_logits(outputs, i, delta)[1]
            for k in range(outputs.columns):
                store(delta, i, k, load(delta, i, k) * factor - select_positive(abs(target - k), 0.0, weight))
        elif likelihood == QUASI_LIKELIHOOD:
            residual, slope = compute_deviance_residual(output, target, noise)
            residual = residual * inverse_noise
            score = residual * weight
            store(delta, i, 0, score * inverse_noise * slope)
            noise_gradient = fma(-score, residual, noise_gradient)
        elif likelihood in (GAUSSIAN, STUDENT_T):
            residual = (output - target) * inverse_noise
            score = residual * weight
            if likelihood == STUDENT_T:
                score = score * (DEGREES_OF_FREEDOM + 1) / fma(residual, residual, DEGREES_OF_FREEDOM)
            store(delta, i, 0, score * inverse_noise)
            noise_gradient = fma(-score, residual, noise_gradient)
        else:
            raise ValueError("compute_loss_gradient has no branch for this Likelihood.code")
    store(noise, 0, NOISE_GRADIENT, noise_gradient)
