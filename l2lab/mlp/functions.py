"""Elementary functions, built from arithmetic alone so that every CPU rounds them alike."""

from l2lab.mlp.simd.compilation import inlined
from l2lab.mlp.simd.lanes import Doubles, Lanes, fma, maximum, minimum, select_positive, sqrt


@inlined
def flush_denormals(value: Lanes, threshold: float) -> Lanes:
    return select_positive(threshold - abs(value), 0.0, value)


@inlined
def tanh(a: Lanes) -> Lanes:
    """Return tanh(a) with a relative error under 4e-7: a minimax rational fit that is exactly ±1 for |a| ≥ 9."""
    a = maximum(minimum(a, 9.0), -9.0)
    s = a * a
    numerator = fma(fma(fma(fma(s, 1.3419828e-08, 2.0661268e-05), s, 0.0034989964), s, 0.1338398), s, 1.0)
    denominator = fma(fma(fma(fma(s, 7.804732e-07, 0.00032910387), s, 0.025890207), s, 0.467173), s, 1.0)
    return a * numerator / denominator


@inlined
def expm1[T: (Lanes, float, Doubles)](a: T) -> T:
    """Return exp(a) − 1 for −30 ≤ a ≤ 10: a Padé approximant at a/64, squared six times."""
    t = a * (1 / 64)
    excess = t / (t * t * (1 / 12) - t * 0.5 + 1.0)
    for _ in range(6):
        excess = excess * (excess + 2.0)
    return excess


@inlined
def exp[T: (Lanes, float, Doubles)](a: T) -> T:
    """Return exp(a) for −30 ≤ a ≤ 10, with a relative error under 2e-5 or an absolute one under 2e-7."""
    return expm1(a) + 1.0


@inlined
def divide_artanh(u: Lanes) -> Lanes:
    """Return 2·artanh(u)/u for |u| ≤ 1/3, by its Taylor series. ln(x) = 2·artanh((x − 1)/(x + 1))."""
    s = u * u
    return fma(fma(fma(fma(fma(fma(s, 2 / 13, 2 / 11), s, 2 / 9), s, 2 / 7), s, 2 / 5), s, 2 / 3), s, 2.0)


@inlined
def log(x: Lanes) -> Lanes:
    """Return ln(x) for 2⁻³² ≤ x ≤ 2³², with an absolute error under 1e-5."""
    for _ in range(5):
        x = sqrt(x)
    u = (x - 1.0) / (x + 1.0)
    return u * divide_artanh(u) * 32.0
