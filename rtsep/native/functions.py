"""Elementary functions on vectors, good to a few parts in 10^7 unless stated, and loops over arrays of vectors."""

import math

from rtsep.native.jit import inline, kernel
from rtsep.native.simd import (
    LANES,
    Vector,
    convert_low_bits_to_exponent,
    get_exponent,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    replace_exponent,
    splat,
    store,
)
from rtsep.native.structs import Floats, Floats2

LN2 = math.log(2)
LOG_ZERO = -1e30  # a log probability of zero that stays finite
_ROUNDING_OFFSET = 1.5 * 2**23 + 127  # adding it leaves round(x) + 127 in a float32's lowest bits


@inline
def exp(x: Vector) -> Vector:
    """e^x with x held within ±50, which keeps later products clear of slow denormal numbers."""
    log2_value = minimum(maximum(x, -50.0), 50.0) * (1 / LN2)
    rounded = log2_value + _ROUNDING_OFFSET
    f = log2_value - (rounded - _ROUNDING_OFFSET)
    f_squared = f * f  # the polynomial is split into parts that the processor can work on side by side
    upper = (0.00132669704 * f + 0.00967545975) * f_squared + (0.0555074262 * f + 0.240221218)
    series = upper * f_squared + (0.693146949 * f + 1.0)
    return series * convert_low_bits_to_exponent(rounded)


@inline
def get_mantissa(x: Vector) -> Vector:
    return replace_exponent(x, 1.0)


@inline
def log(x: Vector) -> Vector:
    """ln x, for x > 0."""
    m = get_mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    r = s * s
    return s * (((0.342072137 * r + 0.395925901) * r + 0.666758732) * r + 1.99999968) + (get_exponent(x) - 127.0) * LN2


@inline
def compute_reciprocal_sigmoid(x: Vector) -> Vector:
    """1 / sigmoid(x) = 1 + e^-x, with e^-x good to 1 part in 10^4, which is enough for quantised layers."""
    bounded = minimum(maximum(x, -25.0), 25.0)
    rounded = bounded * (-1 / LN2) + _ROUNDING_OFFSET
    f = bounded * (-1 / LN2) - (rounded - _ROUNDING_OFFSET)
    return (((0.0550089 * f + 0.2422110) * f + 0.6932829) * f + 1.0) * convert_low_bits_to_exponent(rounded) + 1.0


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / compute_reciprocal_sigmoid(x)


@inline
def silu(x: Vector) -> Vector:
    return x / compute_reciprocal_sigmoid(x)


@inline
def multiply(a: complex, b: complex) -> complex:
    """a · b for finite values. Numba's operator also recovers infinities, in a function that is not inlined."""
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@inline
def scale_complex(value: complex, factor: float) -> complex:
    return complex(value.real * factor, value.imag * factor)


@kernel
def fill(values: Floats, value: float) -> None:
    for i in range(0, values.size, LANES):
        store(values, i, value)


@kernel
def copy(source: Floats, out: Floats) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(source, i))


@kernel
def add_scaled(total: Floats, scale: float, rows: Floats2, row: int) -> None:
    """total += scale · rows[row]."""
    for i in range(0, total.size, LANES):
        store(total, i, load(total, i) + scale * load(rows, (row, i)))


@kernel
def sum_weighted_rows(weights: Floats, rows: Floats2, out: Floats) -> None:
    """out = Σ_k weights[k] · rows[k], for weights that sum to 1, skipping those too small to matter."""
    fill(out, 0.0)
    for k in range(len(rows)):
        if weights[k] > 1e-5:
            add_scaled(out, float(weights[k]), rows, k)


@kernel
def softmax(scores: Floats) -> float:
    """Turn log probabilities into probabilities that sum to 1, in place. Returns the log of their former sum."""
    lane_maxima = splat(LOG_ZERO)
    for i in range(0, scores.size, LANES):
        lane_maxima = maximum(lane_maxima, load(scores, i))
    max_score = lane_max(lane_maxima)
    total = splat(0.0)
    for i in range(0, scores.size, LANES):
        value = exp(load(scores, i) - max_score)
        store(scores, i, value)
        total += value
    scale = 1.0 / lane_sum(total)
    for i in range(0, scores.size, LANES):
        store(scores, i, load(scores, i) * scale)
    return max_score - math.log(scale)


@kernel
def scale_in_place(values: Floats, factor: float) -> None:
    for i in range(0, values.size, LANES):
        store(values, i, load(values, i) * factor)


@kernel
def compute_dot(a: Floats, b: Floats) -> float:
    total = splat(0.0)
    for i in range(0, a.size, LANES):
        total += load(a, i) * load(b, i)
    return lane_sum(total)


@kernel
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
