"""Σ_d log(hazard_sum[d] + h[k, d]): the one term that couples the talkers, and most of the posterior's arithmetic.

Bins are multiplied together and the exponents extracted, so that a sum needs one logarithm. hazard_sum is at least
OUTLIER_HAZARD, which keeps nine factors within float32.
"""

import numpy as np

from rtsep.dsp.frontend import PADDED_BIN_COUNT
from rtsep.native.functions import LN2, get_mantissa, log
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import (
    LANES,
    Vector,
    add_exponent,
    get_exponent,
    lane_product,
    lane_sum,
    load,
    load_scalar,
    replace_exponent,
    splat,
    store,
)
from rtsep.native.structs import Floats2, Ints

OUTLIER_HAZARD = 2.0**-21  # the hazard of a source that no voice models
TILE_ROW_COUNT = 4
_PRODUCT_SCALE = 2.0**63  # products start here, to use float32's range on both sides of 1
_EXPONENT_BIAS = 127 + 63
_EXPONENT_SUM_OFFSET = 2.0**23


@inline
def _multiply_across_bins(hazard_sum: Floats2, hazard: Floats2, k: int, first: int, end: int) -> Vector:
    product = splat(_PRODUCT_SCALE)
    for v in range(first, end):
        product *= load(hazard_sum, v * LANES) + load(hazard, k * PADDED_BIN_COUNT + v * LANES)
    return product


@inline
def _extract_exponent(product: Vector, exponents: Vector) -> tuple[Vector, Vector]:
    return replace_exponent(product, _PRODUCT_SCALE), add_exponent(exponents, product)


@inline
def _compute_log(product: Vector, exponents: Vector) -> Vector:
    return (
        log(product * (1 / _PRODUCT_SCALE))
        + (exponents - (_EXPONENT_SUM_OFFSET + PADDED_BIN_COUNT // 8 * _EXPONENT_BIAS)) * LN2
    )


@kernel
def sum_log_hazards(
    hazard_sums: Floats2, rows: int, hazard: Floats2, components: Ints, tile: Floats2, sums: Floats2
) -> None:
    """sums[n, j] for hazard_sums[n], n < rows, and hazard[components[j]], with at most LANES components.

    hazard_sums and sums have a multiple of TILE_ROW_COUNT rows. tile: (PADDED_BIN_COUNT, LANES) scratch.
    """
    if rows == 1:  # vectors run along the bins
        for j in range(len(components)):
            k = components[j]
            a = _multiply_across_bins(hazard_sums, hazard, k, 0, 9)
            b = _multiply_across_bins(hazard_sums, hazard, k, 9, PADDED_BIN_COUNT // LANES)
            sums[0, j] = lane_product(get_mantissa(a) * get_mantissa(b))
            sums[1, j] = lane_sum(get_exponent(a) + get_exponent(b))
        store(sums, 0, log(load(sums, 0)) + (load(sums, LANES) - 2 * LANES * _EXPONENT_BIAS) * LN2)
        return
    for j in range(len(components)):  # vectors run along the components: twice as fast, after a transpose
        for i in range(PADDED_BIN_COUNT):
            tile[np.uint64(i), np.uint64(j)] = load_scalar(hazard, components[j] * PADDED_BIN_COUNT + i)
    for n in range(0, rows, TILE_ROW_COUNT):
        a = b = c = d = splat(_PRODUCT_SCALE)
        exponents_a = exponents_b = exponents_c = exponents_d = splat(_EXPONENT_SUM_OFFSET)
        for group in range(PADDED_BIN_COUNT // 8):
            for step in range(8):
                h = load(tile, (8 * group + step) * LANES)
                offset = n * PADDED_BIN_COUNT + 8 * group + step
                a *= h + load_scalar(hazard_sums, offset)
                b *= h + load_scalar(hazard_sums, offset + PADDED_BIN_COUNT)
                c *= h + load_scalar(hazard_sums, offset + 2 * PADDED_BIN_COUNT)
                d *= h + load_scalar(hazard_sums, offset + 3 * PADDED_BIN_COUNT)
            a, exponents_a = _extract_exponent(a, exponents_a)
            b, exponents_b = _extract_exponent(b, exponents_b)
            c, exponents_c = _extract_exponent(c, exponents_c)
            d, exponents_d = _extract_exponent(d, exponents_d)
        store(sums, n * LANES, _compute_log(a, exponents_a))
        store(sums, (n + 1) * LANES, _compute_log(b, exponents_b))
        store(sums, (n + 2) * LANES, _compute_log(c, exponents_c))
        store(sums, (n + 3) * LANES, _compute_log(d, exponents_d))
