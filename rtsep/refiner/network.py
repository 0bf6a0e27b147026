"""One frame through the refiner's layers: features in, filter coefficients and activity logits out."""

from collections.abc import Sequence

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import LOG_ZERO, copy, softmax
from rtsep.native.jit import kernel
from rtsep.native.simd import (
    LANES,
    lane_sum,
    load,
    load_scalar,
    round_up_to_lanes,
    splat,
    store,
    unpack_high,
    unpack_low,
)
from rtsep.native.structs import Floats, Floats2, Struct, zeros
from rtsep.nn.byte_linear import ByteRows, apply_byte_linear, quantize_rows
from rtsep.nn.layers import (
    ACCUMULATE,
    OVERWRITE,
    add_recurrence,
    apply_gated_recurrence,
    apply_linear_int8,
    apply_linear_int16,
    apply_rms_norm,
    apply_silu,
)
from rtsep.refiner.dimensions import (
    BAND_COUNT,
    BAND_GROUPS,
    BAND_HIDDEN_SIZE,
    BAND_WIDTH,
    BIN_PADDING,
    BLOCK_COUNT,
    BLOCK_STATE_SIZE,
    BOTTLENECK_SIZE,
    FRAME_WIDTH,
    HEAD_COUNT,
    HEAD_SIZE,
    PLANE_COUNT,
    TAP_COUNT,
)
from rtsep.refiner.weights import BandInput, BlockWeights, RefinerWeights, load_refiner_weights


class VoiceContext(Struct):
    """One block's encoding of the voices. Each Gaussian is a token that the block can attend to."""

    keys_and_values: Floats2  # (HEAD_COUNT · HEAD_SIZE, tokens): `pack_bfloat16` of key / √HEAD_SIZE and value
    frame_gain: Floats
    band_gain: Floats

    def __init__(self, token_count: int) -> None:
        self.keys_and_values = zeros(HEAD_COUNT * HEAD_SIZE, token_count)
        self.frame_gain = zeros(FRAME_WIDTH)
        self.band_gain = zeros(BAND_COUNT * BAND_WIDTH)


class Network(Struct):
    weights: RefinerWeights
    contexts: list[VoiceContext]
    token_bias: Floats
    # Inputs
    planes: Floats  # (BIN_PADDING + REFINER_BIN_COUNT + BIN_PADDING, PLANE_COUNT)
    frame_planes: Floats  # the log-power plane, then the mask plane
    conditions: Floats  # the first CONDITION_COUNT elements
    # Outputs
    coefficients: Floats2  # per group and band: (bins, TAP_COUNT, real and imaginary), padded to whole vectors
    activity_logits: Floats  # the first two elements: the target is audible; something else is
    # State between frames
    states: Floats  # per block: the frame's (FRAME_WIDTH,), then the bands' (BAND_COUNT, BAND_HIDDEN_SIZE)
    # The two residual streams
    bands: Floats  # (BAND_COUNT, BAND_WIDTH)
    frame: Floats  # (FRAME_WIDTH,)
    # Scratch
    padded_bands: Floats  # (1 + BAND_COUNT + 1, BAND_WIDTH), with zeros in the outer rows
    quantized_bands: ByteRows
    gates: Floats
    hidden: Floats
    link: Floats  # (BAND_COUNT, BOTTLENECK_SIZE)
    query: Floats
    attention: Floats

    def __init__(self, talkers: Sequence[TalkerModel]) -> None:
        """The interferers' components are pooled into one role."""
        log_weights = [talker.log_weight[: len(talker.mean)] for talker in talkers]
        pooled = np.concatenate([log_weights[0], np.concatenate(log_weights[1:]) - np.log(len(talkers) - 1)])
        self.token_bias = zeros(round_up_to_lanes(len(pooled)))
        self.token_bias[:] = LOG_ZERO
        self.token_bias[: len(pooled)] = 0.5 * pooled
        self.weights = load_refiner_weights()
        self.contexts = [VoiceContext(len(self.token_bias)) for _ in range(BLOCK_COUNT)]
        self.planes = zeros((REFINER_BIN_COUNT + 2 * BIN_PADDING) * PLANE_COUNT)
        self.frame_planes = zeros(2 * REFINER_BIN_COUNT)
        self.conditions = zeros(LANES)
        self.coefficients = zeros(len(BAND_GROUPS), REFINER_BIN_COUNT * TAP_COUNT * 2)
        self.activity_logits = zeros(LANES)
        self.states = zeros(BLOCK_COUNT * BLOCK_STATE_SIZE)
        self.bands = zeros(BAND_COUNT * BAND_WIDTH)
        self.frame = zeros(FRAME_WIDTH)
        self.padded_bands = zeros((BAND_COUNT + 2) * BAND_WIDTH)
        self.quantized_bands = ByteRows(BAND_COUNT)
        self.gates = zeros(BAND_COUNT * 3 * BAND_HIDDEN_SIZE)
        self.hidden = zeros(BAND_COUNT * BAND_HIDDEN_SIZE)
        self.link = zeros(BAND_COUNT * BOTTLENECK_SIZE)
        self.query = zeros(HEAD_COUNT * HEAD_SIZE)
        self.attention = zeros(len(self.token_bias))


@kernel
def apply_band_input(weights: BandInput, planes: Floats, bands: Floats) -> None:
    """Padded planes (bins, plane_count) -> (BAND_COUNT, BAND_WIDTH). A band reads half a band beyond each edge."""
    copy(weights.position, bands)
    band = 0
    for group in range(len(BAND_GROUPS)):
        first, end, size = BAND_GROUPS[group]
        source = planes[(BIN_PADDING + first - size // 2) * weights.plane_count :]
        row_count = (end - first) // size
        stride = size * weights.plane_count
        apply_linear_int16(weights.groups[group], source, stride, row_count, bands[band * BAND_WIDTH :], ACCUMULATE)
        band += row_count


@kernel
def _apply_attention(network: Network, context: VoiceContext) -> None:
    """Replace each head's query with its weighted sum of the tokens' values."""
    query = network.query
    attention = network.attention
    tokens = context.keys_and_values
    for head in range(0, HEAD_COUNT * HEAD_SIZE, HEAD_SIZE):
        for token in range(0, attention.size, LANES):
            even = load(network.token_bias, token)
            odd = splat(0.0)
            for channel in range(head, head + HEAD_SIZE, 2):
                even += load_scalar(query, channel) * unpack_high(load(tokens, (channel, token)))
                odd += load_scalar(query, channel + 1) * unpack_high(load(tokens, (channel + 1, token)))
            store(attention, token, even + odd)
        softmax(attention)
        for channel in range(head, head + HEAD_SIZE, 2):
            even = odd = splat(0.0)
            for token in range(0, attention.size, LANES):
                even += load(attention, token) * unpack_low(load(tokens, (channel, token)))
                odd += load(attention, token) * unpack_low(load(tokens, (channel + 1, token)))
            query[channel] = lane_sum(even)
            query[channel + 1] = lane_sum(odd)


@kernel
def _update_frame(network: Network, weights: BlockWeights, context: VoiceContext, state: Floats) -> None:
    """Update `frame` from the bands, the voices and `state`. Leaves the normalised bands in padded_bands."""
    frame = network.frame
    link = network.link
    hidden = network.hidden
    normed_bands = network.padded_bands[BAND_WIDTH:]
    apply_rms_norm(network.bands, BAND_WIDTH, normed_bands)
    apply_linear_int16(weights.band_down, normed_bands, BAND_WIDTH, BAND_COUNT, hidden, OVERWRITE)
    for i in range(BAND_COUNT * BOTTLENECK_SIZE):
        link[i] = hidden[i // BOTTLENECK_SIZE * LANES + i % BOTTLENECK_SIZE]
    apply_silu(link, link.size)
    apply_linear_int8(weights.band_to_frame, link, frame, ACCUMULATE)
    apply_rms_norm(frame, FRAME_WIDTH, hidden)
    apply_linear_int8(weights.query, hidden, network.query, OVERWRITE)
    _apply_attention(network, context)
    apply_linear_int8(weights.attention_output, network.query, frame, ACCUMULATE)
    apply_rms_norm(frame, FRAME_WIDTH, hidden)
    for i in range(0, FRAME_WIDTH, LANES):
        store(hidden, i, load(hidden, i) * (1.0 + load(context.frame_gain, i)))
    add_recurrence(weights.frame_recurrence, hidden, state, frame)


@kernel
def _update_bands(network: Network, weights: BlockWeights, context: VoiceContext, state: Floats) -> None:
    """Update `bands` from `frame` and each band's own state, then from its neighbours."""
    bands = network.bands
    gates = network.gates
    hidden = network.hidden
    normed_bands = network.padded_bands[BAND_WIDTH:]
    band_gain = context.band_gain
    apply_rms_norm(network.frame, FRAME_WIDTH, hidden)
    apply_linear_int8(weights.frame_to_band, hidden, network.link, OVERWRITE)
    apply_linear_int16(weights.band_up, network.link, BOTTLENECK_SIZE, BAND_COUNT, gates, OVERWRITE)
    for band in range(0, BAND_COUNT * BAND_WIDTH, BAND_WIDTH):
        for i in range(band, band + BAND_WIDTH, LANES):
            scale = 1.0 + load(gates, band + i) + load(band_gain, i)
            store(normed_bands, i, load(normed_bands, i) * scale + load(gates, band + i + BAND_WIDTH))
    if weights.is_rounded:
        quantize_rows(normed_bands, network.quantized_bands, False)
        apply_byte_linear(weights.rounded_recurrence_input, network.quantized_bands, gates)
    else:
        apply_linear_int16(weights.band_recurrence_input, normed_bands, BAND_WIDTH, BAND_COUNT, gates, OVERWRITE)
    apply_gated_recurrence(gates, BAND_HIDDEN_SIZE, state, hidden)
    apply_linear_int16(weights.band_recurrence_output, hidden, BAND_HIDDEN_SIZE, BAND_COUNT, bands, ACCUMULATE)
    if weights.is_rounded:
        quantize_rows(bands, network.quantized_bands, True)
        apply_byte_linear(weights.rounded_mlp_input, network.quantized_bands, hidden)
    else:
        apply_rms_norm(bands, BAND_WIDTH, normed_bands)
        apply_linear_int16(weights.band_mlp_input, network.padded_bands, BAND_WIDTH, BAND_COUNT, hidden, OVERWRITE)
    apply_silu(hidden, hidden.size)
    apply_linear_int16(weights.band_mlp_output, hidden, BAND_HIDDEN_SIZE, BAND_COUNT, bands, ACCUMULATE)


@kernel
def run_network(network: Network) -> None:
    """Set the network's outputs from its inputs."""
    weights = network.weights
    frame = network.frame
    apply_band_input(weights.band_input, network.planes, network.bands)
    apply_linear_int8(weights.frame_input, network.frame_planes, frame, OVERWRITE)
    apply_linear_int8(weights.condition_input, network.conditions, frame, ACCUMULATE)
    for index in range(BLOCK_COUNT):
        state = network.states[index * BLOCK_STATE_SIZE : (index + 1) * BLOCK_STATE_SIZE]
        _update_frame(network, weights.blocks[index], network.contexts[index], state[:FRAME_WIDTH])
        _update_bands(network, weights.blocks[index], network.contexts[index], state[FRAME_WIDTH:])
    apply_rms_norm(frame, FRAME_WIDTH, network.hidden)
    apply_linear_int8(weights.activity_output, network.hidden, network.activity_logits, OVERWRITE)
    apply_rms_norm(network.bands, BAND_WIDTH, network.hidden)
    band = 0
    for group in range(len(BAND_GROUPS)):
        first, end, size = BAND_GROUPS[group]
        row_count = (end - first) // size
        rows = network.hidden[band * BAND_WIDTH :]
        apply_linear_int16(
            weights.filter_outputs[group], rows, BAND_WIDTH, row_count, network.coefficients[group], OVERWRITE
        )
        band += row_count
