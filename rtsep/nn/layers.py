"""Quantised linear layers and the elementwise operations between them. All arrays are flat.

A layer multiplies 16-bit integers, which is twice as fast as floats. Each output's weights are scaled to a norm under
2^15 and the inputs to a norm under 2^16, so no sum can overflow 32 bits. A layer with one input row uses each weight
once, so memory bandwidth limits its speed, and its weights are stored in 8 bits.
"""

import math

import numpy as np

from rtsep.native.functions import compute_reciprocal_sigmoid, silu
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import (
    HAS_AVX512,
    LANES,
    Vector,
    absolute,
    add_pair_products,
    from_int32,
    lane_max,
    lane_sum,
    load,
    load_int8,
    load_scalar,
    maximum,
    prefetch,
    round_up_to_lanes,
    splat,
    store,
    store_int16,
)
from rtsep.native.structs import Floats, Floats2, Floats3, Struct, allocate_on_stack, copy_aligned
from rtsep.nn.checkpoint import Checkpoint

ACCUMULATE = True  # a layer's result is added to its output array
OVERWRITE = False  # or replaces it
RMS_EPSILON = 1e-5
_PREFETCH_DISTANCE = 24 * LANES  # elements
_MAX_INPUT_PAIRS = 2560  # half the length of the longest input, over all its rows
_TILE_ROWS, _TILE_PANELS = (8, 2) if HAS_AVX512 else (4, 1)  # a tile of running sums must stay in registers
_TILE_SIZE = _TILE_ROWS * _TILE_PANELS * LANES


def _pack_weights(weight: Floats2, bias: Floats, dtype: type[np.signedinteger]) -> tuple[Floats3, Floats, Floats]:
    """Panels of LANES outputs, in which each output's weights come two at a time; each output's scale; its bias."""
    padding = round_up_to_lanes(len(weight)) - len(weight)
    weight = np.pad(weight, ((0, padding), (0, -weight.shape[1] % 8)))
    scale = np.maximum(np.linalg.norm(weight, axis=1) / 32000, abs(weight).max(1) / np.iinfo(dtype).max) + 1e-14
    pairs = np.rint(weight / scale[:, None]).reshape(-1, LANES, weight.shape[1] // 2, 2).transpose(0, 2, 1, 3)
    panels = copy_aligned(pairs, dtype).reshape(*pairs.shape[:2], -1).view(np.float32)
    return panels, copy_aligned(scale), copy_aligned(np.pad(bias, (0, padding)))


class Int16Linear(Struct):
    panels: Floats3  # (outputs / LANES, inputs / 2, LANES): each element's bits are two int16 weights
    scale: Floats
    bias: Floats

    def __init__(self, weight: Floats2, bias: Floats) -> None:
        self.panels, self.scale, self.bias = _pack_weights(weight, bias, np.int16)


class Int8Linear(Struct):
    panels: Floats3  # (outputs / LANES, inputs / 2, LANES / 2): each element's bits are four int8 weights
    scale: Floats
    bias: Floats

    def __init__(self, weight: Floats2, bias: Floats, gain: float = 1.0) -> None:
        self.panels, self.scale, self.bias = _pack_weights(gain * weight, gain * bias, np.int8)


class Mlp(Struct):
    """Linear, SiLU, linear. `gain` scales the output."""

    input: Int8Linear
    output: Int8Linear

    def __init__(self, checkpoint: Checkpoint, name: str, sizes: tuple[int, int, int], gain: float = 1.0) -> None:
        self.input = Int8Linear(*checkpoint.get_linear(f"{name}.0", sizes[0], sizes[1]))
        self.output = Int8Linear(*checkpoint.get_linear(f"{name}.2", sizes[1], sizes[2]), gain)


class Recurrence(Struct):
    """Linear, `apply_gated_recurrence`, linear, on one row."""

    input: Int8Linear
    output: Int8Linear

    def __init__(self, checkpoint: Checkpoint, name: str, width: int) -> None:
        self.input = Int8Linear(*checkpoint.get_linear(f"{name}.input", width, 3 * width))
        self.output = Int8Linear(*checkpoint.get_linear(f"{name}.output", width, width))


@kernel
def _quantize_input(x: Floats, length: int, term_count: int, pairs: Floats) -> float:
    """Write x[:length] to `pairs` as int16, for dot products of term_count terms. Returns the quantisation step."""
    peak = splat(1e-12)
    for i in range(0, length, LANES):
        peak = maximum(peak, absolute(load(x, i)))
    step = lane_max(peak) * math.sqrt(term_count) / 2**16
    for i in range(0, length, LANES):
        store_int16(pairs, i >> 1, load(x, i) * (1 / step))
    return step


@inline
def _store_result(total: Vector, scale: Vector, bias: Vector, out: Floats, offset: int, accumulate: bool) -> None:
    result = total * scale + bias
    store(out, offset, result + load(out, offset) if accumulate else result)


@kernel
def apply_linear_int16(
    layer: Int16Linear, x: Floats, stride: int, row_count: int, out: Floats, accumulate: bool
) -> None:
    """out[r] = W · x[r·stride : r·stride + inputs] + b, for a row_count that is a multiple of 8.

    Rows may overlap, which makes this a convolution. A tile's rows and panels share their loads.
    """
    panels = layer.panels
    pair_count = panels.shape[1]
    last_panel = len(panels) - 1
    output_size = layer.bias.size
    pairs = allocate_on_stack(_MAX_INPUT_PAIRS)
    sums = allocate_on_stack(_TILE_SIZE)
    step = _quantize_input(x, (row_count - 1) * stride + 2 * pair_count, 2 * pair_count, pairs)
    pair_stride = stride // 2
    for first_panel in range(0, len(panels), _TILE_PANELS):
        for first_row in range(0, row_count, _TILE_ROWS):
            for row in range(_TILE_PANELS * _TILE_ROWS):
                store(sums, row * LANES, 0.0)
            for i in range(pair_count):
                for panel in range(_TILE_PANELS):
                    weights = load(panels, (min(first_panel + panel, last_panel) * pair_count + i) * LANES)
                    for row in range(_TILE_ROWS):
                        offset = (panel * _TILE_ROWS + row) * LANES
                        pair = load_scalar(pairs, (first_row + row) * pair_stride + i)
                        store(sums, offset, add_pair_products(load(sums, offset), weights, pair))
            for panel in range(_TILE_PANELS):
                if first_panel + panel <= last_panel:
                    column = (first_panel + panel) * LANES
                    scale = load(layer.scale, column) * step
                    bias = load(layer.bias, column)
                    for row in range(_TILE_ROWS):
                        total = from_int32(load(sums, (panel * _TILE_ROWS + row) * LANES))
                        _store_result(total, scale, bias, out, (first_row + row) * output_size + column, accumulate)


@kernel
def apply_linear_int8(layer: Int8Linear, x: Floats, out: Floats, accumulate: bool) -> None:
    """out = W · x + b. Four independent sums hide the latency of the multiply-add."""
    panels = layer.panels
    pair_count = panels.shape[1]
    pairs = allocate_on_stack(_MAX_INPUT_PAIRS)
    for offset in range(0, _PREFETCH_DISTANCE, LANES):
        prefetch(panels, offset)
    step = _quantize_input(x, 2 * pair_count, 2 * pair_count, pairs)
    pair_size = LANES // 2
    for panel in range(len(panels)):
        prefetch(layer.scale, panel * LANES)
        prefetch(layer.bias, panel * LANES)
        a = b = c = d = splat(0.0)
        for group in range(pair_count // 4):
            i = 4 * group
            offset = (panel * pair_count + i) * pair_size
            prefetch(panels, offset + _PREFETCH_DISTANCE)
            prefetch(panels, offset + _PREFETCH_DISTANCE + LANES)
            a = add_pair_products(a, load_int8(panels, offset), load_scalar(pairs, i))
            b = add_pair_products(b, load_int8(panels, offset + pair_size), load_scalar(pairs, i + 1))
            c = add_pair_products(c, load_int8(panels, offset + 2 * pair_size), load_scalar(pairs, i + 2))
            d = add_pair_products(d, load_int8(panels, offset + 3 * pair_size), load_scalar(pairs, i + 3))
        total = (from_int32(a) + from_int32(b)) + (from_int32(c) + from_int32(d))
        column = panel * LANES
        _store_result(total, load(layer.scale, column) * step, load(layer.bias, column), out, column, accumulate)


@kernel
def apply_rms_norm(x: Floats, width: int, out: Floats) -> None:
    """Scale each row of x, `width` long, to a mean square of 1."""
    for row in range(0, x.size, width):
        squares = splat(0.0)
        for i in range(row, row + width, LANES):
            squares += load(x, i) * load(x, i)
        scale = np.float32(1) / np.sqrt(lane_sum(squares) * np.float32(1 / width) + np.float32(RMS_EPSILON))
        for i in range(row, row + width, LANES):
            store(out, i, load(x, i) * scale)


@kernel
def apply_silu(x: Floats, length: int) -> None:
    for i in range(0, length, LANES):
        store(x, i, silu(load(x, i)))


@kernel
def apply_mlp(mlp: Mlp, x: Floats, out: Floats, accumulate: bool) -> None:
    hidden = allocate_on_stack(_MAX_INPUT_PAIRS)
    apply_linear_int8(mlp.input, x, hidden, OVERWRITE)
    apply_silu(hidden, mlp.input.bias.size)
    apply_linear_int8(mlp.output, hidden, out, accumulate)


@kernel
def apply_gated_recurrence(gates: Floats, size: int, state: Floats, out: Floats) -> None:
    """state = value + sigmoid(decay) · (state - value); out = state · silu(gate).

    Each row of gates is (decay, value, gate), each `size` long.
    """
    for row in range(0, state.size, size):
        for i in range(0, size, LANES):
            offset = 3 * row + i
            value = load(gates, offset + size)
            updated = value + (load(state, row + i) - value) / compute_reciprocal_sigmoid(load(gates, offset))
            store(state, row + i, updated)
        for i in range(0, size, LANES):  # one loop for both would not fit the registers
            store(out, row + i, load(state, row + i) * silu(load(gates, 3 * row + 2 * size + i)))


@kernel
def add_recurrence(recurrence: Recurrence, x: Floats, state: Floats, out: Floats) -> None:
    """Update `state` from the row x, and add the result to out. x is overwritten."""
    gates = allocate_on_stack(_MAX_INPUT_PAIRS)
    apply_linear_int8(recurrence.input, x, gates, OVERWRITE)
    apply_gated_recurrence(gates, state.size, state, x)
    apply_linear_int8(recurrence.output, x, out, ACCUMULATE)
