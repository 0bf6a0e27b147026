"""A linear layer over many rows that multiplies 8-bit weights by 8-bit inputs, nearly twice as fast as 16-bit ones.

Each half of a row is summed in 16 bits. The norms of its weights and of its inputs are limited, so the result fits.
Inputs are unsigned: a sum starts at minus the products of their offset, and may wrap around before it ends.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsep.errors import RtsepError
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import (
    HAS_AVX512,
    LANES,
    UINT8_OFFSET,
    Vector,
    absolute,
    add_byte_products,
    from_int32,
    lane_max,
    lane_sum,
    load,
    load_scalar,
    maximum,
    pack_uint8,
    square_root,
    store,
    sum_int16_pairs,
)
from rtsep.native.structs import Floats, Floats2, Floats3, Struct, allocate_on_stack, copy_aligned, zeros
from rtsep.nn.checkpoint import Checkpoint
from rtsep.nn.layers import RMS_EPSILON

ROW_SIZE = 4 * LANES
STEPS_SUFFIX = ".weight_steps"  # of the checkpoint array that `training.round_weights` adds to a layer
MAX_WEIGHT_NORM = 153
MAX_INPUT_NORM = 211.0  # rounding adds less than 3, and 153 · 214 < 2^15
_VECTOR_COUNT = LANES + 2  # per panel and row
_TILE_ROWS = 8 if HAS_AVX512 else 4  # a tile of running sums must stay in registers
_TILE_SIZE = _TILE_ROWS * LANES


def _group_quads(weight: NDArray[Any]) -> NDArray[Any]:
    """(outputs, inputs) -> (outputs, rows, LANES, half, 2), the order in which `pack_uint8` holds the inputs."""
    return weight.reshape(len(weight), -1, 2, 2, LANES).transpose(0, 1, 4, 2, 3)


def compute_min_steps(weight: NDArray[Any]) -> NDArray[Any]:
    """(outputs, inputs) -> (outputs, rows): the least unit in which each row's weights cannot overflow."""
    quads = _group_quads(weight)
    peak = np.maximum(abs(quads).max(-1), abs(quads.sum(-1))).max((2, 3))  # two products must fit 16 bits too
    return np.maximum(peak / 127, np.sqrt(np.square(quads).sum((2, 4))).max(-1) / MAX_WEIGHT_NORM)


class ByteLinear(Struct):
    """Its inputs are one row or three, and its outputs a multiple of LANES."""

    # (outputs / LANES, rows, _VECTOR_COUNT · LANES). An output's lane holds LANES times four int8 weights, then the two
    # int16 initial sums, then the weights' step
    panels: Floats3
    bias: Floats

    def __init__(self, checkpoint: Checkpoint, name: str, input_size: int, output_size: int) -> None:
        weight, bias = checkpoint.get_linear(name, input_size, output_size)
        steps = checkpoint.get_array(name + STEPS_SUFFIX, output_size, input_size // ROW_SIZE)
        integers = np.rint(weight / steps.repeat(ROW_SIZE, 1).clip(1e-12))
        if compute_min_steps(integers).max() > 1:
            raise RtsepError(f"{checkpoint.path}: {name}{STEPS_SUFFIX} is too small for 8-bit weights.")
        quads = _group_quads(integers).astype(np.int8, "C")
        initial_sums = (-UINT8_OFFSET * quads.sum((2, 4))).astype(np.int16, "C")
        lanes = np.concatenate([x.reshape(*steps.shape, -1).view(np.int32) for x in (quads, initial_sums, steps)], -1)
        panels = lanes.reshape(-1, LANES, *lanes.shape[1:]).transpose(0, 2, 3, 1)
        self.panels = copy_aligned(panels.reshape(*panels.shape[:2], -1), np.int32).view(np.float32)
        self.bias = copy_aligned(bias)


class ByteRows(Struct):
    """Quantised rows of ROW_SIZE inputs, between two rows of zeros. row_count is a multiple of LANES."""

    quads: Floats2  # (1 + rows + 1, LANES): each element's bits are four uint8 inputs
    steps: Floats
    scales: Floats  # scratch
    square_sums: Floats2  # scratch: (half, rows)

    def __init__(self, row_count: int) -> None:
        self.quads = zeros(row_count + 2, LANES)
        self.steps = zeros(row_count + 2)
        self.scales = zeros(row_count)
        self.square_sums = zeros(2, row_count)


@inline
def _load_row(x: Floats, row: int) -> tuple[Vector, Vector, Vector, Vector]:
    start = row * ROW_SIZE
    return load(x, start), load(x, start + LANES), load(x, start + 2 * LANES), load(x, start + 3 * LANES)


@kernel
def quantize_rows(x: Floats, rows: ByteRows, is_normalized: bool) -> None:
    """Write x (rows, ROW_SIZE) to `rows`. is_normalized: apply `apply_rms_norm` to it first."""
    quads = rows.quads
    scales = rows.scales
    square_sums = rows.square_sums
    for row in range(scales.size):
        a, b, c, d = _load_row(x, row)
        scales[row] = lane_max(maximum(maximum(absolute(a), absolute(b)), maximum(absolute(c), absolute(d))))
        square_sums[0, row] = lane_sum(a * a + b * b)
        square_sums[1, row] = lane_sum(c * c + d * d)
    for row in range(0, scales.size, LANES):
        first, second = load(square_sums, (0, row)), load(square_sums, (1, row))
        step = maximum(load(scales, row) / 127, square_root(maximum(first, second)) / MAX_INPUT_NORM) + 1e-12
        store(scales, row, 1.0 / step)
        if is_normalized:
            step = step / square_root((first + second) / ROW_SIZE + RMS_EPSILON)
        store(rows.steps, 1 + row, step)
    for row in range(scales.size):
        a, b, c, d = _load_row(x, row)
        scale = scales[row]
        store(quads, (1 + row, 0), pack_uint8(a * scale, b * scale, c * scale, d * scale))


@kernel
def apply_byte_linear(layer: ByteLinear, rows: ByteRows, out: Floats) -> None:
    """out[r] = W · (the rows centred on row r) + b."""
    panels = layer.panels
    bias = layer.bias
    quads = rows.quads
    steps = rows.steps
    kernel_size = panels.shape[1]
    sums = allocate_on_stack(_TILE_SIZE)
    totals = allocate_on_stack(_TILE_SIZE)
    for panel in range(len(panels)):
        for first_row in range(0, len(quads) - 2, _TILE_ROWS):
            for row in range(_TILE_ROWS):
                store(totals, row * LANES, load(bias, panel * LANES))
            for tap in range(kernel_size):
                input_row = 1 + first_row + tap - kernel_size // 2
                offset = (panel * kernel_size + tap) * _VECTOR_COUNT * LANES
                for row in range(_TILE_ROWS):
                    store(sums, row * LANES, load(panels, offset + LANES * LANES))
                for i in range(LANES):
                    weights = load(panels, offset + i * LANES)
                    for row in range(_TILE_ROWS):
                        quad = load_scalar(quads, (input_row + row) * LANES + i)
                        store(sums, row * LANES, add_byte_products(load(sums, row * LANES), quad, weights))
                weight_step = load(panels, offset + (LANES + 1) * LANES)
                for row in range(_TILE_ROWS):
                    total = from_int32(sum_int16_pairs(load(sums, row * LANES))) * weight_step
                    store(totals, row * LANES, load(totals, row * LANES) + total * load_scalar(steps, input_row + row))
            for row in range(_TILE_ROWS):
                store(out, (first_row + row) * bias.size + panel * LANES, load(totals, row * LANES))
