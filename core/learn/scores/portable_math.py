"""Logarithms whose results are bit-identical on every platform.

The two parties' score tables must agree exactly, and `log` and `lgamma` differ between platforms.
These use only + − × ÷, which IEEE 754 rounds the same way everywhere.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_LN_2 = 0.6931471805599453
_HALF_LN_2PI = 0.9189385332046728
_SQRT_HALF = 0.7071067811865476
_STIRLING_SERIES = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_MIN_SERIES_ARGUMENT = 16


def compute_ln(x: ArrayLike) -> Floats:
    """The natural logarithm of x > 0, by the series of 2·artanh."""
    mantissa, exponent = np.frexp(np.asarray(x, np.float64))
    is_low = mantissa < _SQRT_HALF
    mantissa = np.where(is_low, 2 * mantissa, mantissa)
    z = (mantissa - 1) / (mantissa + 1)
    square, series = z * z, np.zeros_like(z)
    for denominator in range(21, 0, -2):
        series = series * square + 1 / denominator
    return np.asarray((exponent - is_low) * _LN_2 + 2 * z * series)


def compute_x_ln_x(x: Floats) -> Floats:
    return x * compute_ln(np.where(x > 0, x, 1))


def approximate_ln_factorial(x: Floats) -> Floats:
    """Stirling's approximation of ln x!, and 0 at 0."""
    ln_x = compute_ln(np.where(x > 0, x, 1))
    return np.where(x > 0, _HALF_LN_2PI + (x + 0.5) * ln_x - x, 0)


def compute_ln_gamma(x: Floats) -> Floats:
    """ln Γ(x) for x > 0."""
    is_small = x < _MIN_SERIES_ARGUMENT
    z = np.where(is_small, x + _MIN_SERIES_ARGUMENT, x)
    square, series = z * z, np.zeros_like(z)
    for coefficient in _STIRLING_SERIES:
        series = series / square + coefficient
    result = _HALF_LN_2PI + (z - 0.5) * compute_ln(z) - z + series / z
    rising_factorial = np.ones_like(x[is_small])
    for step in range(_MIN_SERIES_ARGUMENT):
        rising_factorial = rising_factorial * (x[is_small] + step)
    result[is_small] -= compute_ln(rising_factorial)
    return result
