"""Encode the voices' Gaussians into each block's `VoiceContext`, one small step at a time.

All the steps run before the stream starts. While the voices adapt, the stream takes one step every few frames. That
costs a frame little, needs no second thread, and makes the result depend on the audio alone.
"""

import math
from collections.abc import Sequence

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import LOG_ZERO, add_scaled, copy, log, silu
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, pack_bfloat16, store
from rtsep.native.structs import Floats, Ints, Struct, allocate_on_stack, zeros
from rtsep.nn.layers import OVERWRITE, apply_linear_int8, apply_linear_int16, apply_mlp, apply_rms_norm
from rtsep.refiner.dimensions import (
    BAND_COUNT,
    BAND_WIDTH,
    BIN_PADDING,
    BLOCK_COUNT,
    FRAME_WIDTH,
    HEAD_COUNT,
    HEAD_SIZE,
)
from rtsep.refiner.network import Network, apply_band_input


class VoiceEncoder(Struct):
    step_count: int  # one per token, then one per block
    talker_indices: Ints  # of each token
    component_indices: Ints
    planes: Floats  # (BIN_PADDING + REFINER_BIN_COUNT + BIN_PADDING, 2)
    token: Floats
    bands: Floats
    max_logit: float  # of the online softmax over a role's tokens
    weight_sum: float
    frame_mean: Floats  # weighted by that softmax
    band_mean: Floats
    frame_summary: Floats  # (2, FRAME_WIDTH): the target, then the pooled interferers
    band_summary: Floats  # (BAND_COUNT, 2, BAND_WIDTH)
    scratch: Floats

    def __init__(self, talkers: Sequence[TalkerModel]) -> None:
        self.talker_indices = np.repeat(np.arange(len(talkers)), [len(talker.mean) for talker in talkers])
        self.component_indices = np.concatenate([np.arange(len(talker.mean)) for talker in talkers])
        self.step_count = len(self.talker_indices) + BLOCK_COUNT
        self.max_logit = LOG_ZERO
        self.planes = zeros((REFINER_BIN_COUNT + 2 * BIN_PADDING) * 2)
        self.token = zeros(FRAME_WIDTH)
        self.bands = zeros(BAND_COUNT * BAND_WIDTH)
        self.frame_mean = zeros(FRAME_WIDTH)
        self.band_mean = zeros(BAND_COUNT * BAND_WIDTH)
        self.frame_summary = zeros(2 * FRAME_WIDTH)
        self.band_summary = zeros(2 * BAND_COUNT * BAND_WIDTH)
        self.scratch = zeros(REFINER_BIN_COUNT)


@kernel
def _write_component_planes(talker: TalkerModel, component: int, planes: Floats) -> None:
    """planes (REFINER_BIN_COUNT, 2) = the component's scaled mean and its log standard deviation."""
    log_inverse_std = allocate_on_stack(REFINER_BIN_COUNT)
    for d in range(0, REFINER_BIN_COUNT, LANES):
        store(log_inverse_std, d, log(load(talker.inverse_std, (component, d))))
    for d in range(REFINER_BIN_COUNT):
        planes[2 * d] = talker.mean[component, d] / 4 + 2.5
        planes[2 * d + 1] = -log_inverse_std[d]


@kernel
def _pool_token(encoder: VoiceEncoder, network: Network, logit: float) -> None:
    """Add the current token to its role's weighted means."""
    max_logit = max(encoder.max_logit, logit)
    weight = math.exp(max(logit - max_logit, -30.0))
    encoder.weight_sum = encoder.weight_sum * math.exp(encoder.max_logit - max_logit) + weight
    encoder.max_logit = max_logit
    share = weight / encoder.weight_sum
    for i in range(0, FRAME_WIDTH, LANES):
        store(encoder.frame_mean, i, (1 - share) * load(encoder.frame_mean, i) + share * load(encoder.token, i))
    apply_linear_int8(network.weights.voice_encoder.context, encoder.token, encoder.scratch, OVERWRITE)
    for i in range(0, BAND_COUNT * BAND_WIDTH, LANES):
        value = silu(load(encoder.bands, i) + load(encoder.scratch, i % BAND_WIDTH))
        store(encoder.band_mean, i, (1 - share) * load(encoder.band_mean, i) + share * value)


@kernel
def _write_summaries(encoder: VoiceEncoder, network: Network, role: int) -> None:
    weights = network.weights.voice_encoder
    frame_summary = encoder.frame_summary[role * FRAME_WIDTH : (role + 1) * FRAME_WIDTH]
    copy(encoder.frame_mean, frame_summary)
    apply_linear_int16(weights.band_output, encoder.band_mean, BAND_WIDTH, BAND_COUNT, encoder.bands, OVERWRITE)
    for i in range(0, BAND_COUNT * BAND_WIDTH, LANES):
        store(encoder.band_summary, i + (i // BAND_WIDTH + role) * BAND_WIDTH, load(encoder.bands, i))
    encoder.max_logit = LOG_ZERO


@kernel
def encode_token(encoder: VoiceEncoder, network: Network, talker: TalkerModel, token_index: int) -> None:
    """Encode one of the talker's components, with its current mean."""
    weights = network.weights
    token = encoder.token
    scratch = encoder.scratch
    role = min(encoder.talker_indices[token_index], 1)
    _write_component_planes(talker, encoder.component_indices[token_index], encoder.planes[2 * BIN_PADDING :])
    apply_mlp(weights.voice_encoder.token_mlp, encoder.planes[2 * BIN_PADDING :], token, OVERWRITE)
    apply_rms_norm(token, FRAME_WIDTH, token)
    apply_band_input(weights.voice_encoder.band_input, encoder.planes, encoder.bands)
    apply_linear_int8(weights.voice_encoder.pooling, token, scratch, OVERWRITE)
    _pool_token(encoder, network, float(network.token_bias[token_index] + scratch[0]))
    add_scaled(token, 1.0, weights.role_embedding, role)
    for block in range(BLOCK_COUNT):
        apply_linear_int8(weights.blocks[block].key_value, token, scratch, OVERWRITE)
        for i in range(0, HEAD_COUNT * HEAD_SIZE, LANES):
            key = load(scratch, i) / math.sqrt(HEAD_SIZE)
            store(scratch, i, pack_bfloat16(key, load(scratch, HEAD_COUNT * HEAD_SIZE + i)))
        for channel in range(HEAD_COUNT * HEAD_SIZE):
            network.contexts[block].keys_and_values[channel, token_index] = scratch[channel]
    if token_index + 1 == len(encoder.talker_indices) or min(encoder.talker_indices[token_index + 1], 1) != role:
        _write_summaries(encoder, network, role)


@kernel
def encode_gains(encoder: VoiceEncoder, network: Network, block: int) -> None:
    """Set one block's gains from both roles' summaries."""
    weights = network.weights.blocks[block]
    context = network.contexts[block]
    apply_linear_int8(weights.frame_gain, encoder.frame_summary, context.frame_gain, OVERWRITE)
    apply_linear_int16(
        weights.band_gain, encoder.band_summary, 2 * BAND_WIDTH, BAND_COUNT, context.band_gain, OVERWRITE
    )
