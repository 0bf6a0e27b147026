"""One signal's supervector encoder: a linear map for each cluster of frames, summed over the last fraction of a second.

A frame's distance from its cluster's centre is mostly the talker's, because the cluster accounts for the phone.
"""

import math

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.native.functions import add_scaled, compute_dot, copy, fill, log, scale_in_place, softmax
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import LANES, Vector, lane_sum, load, round_up_to_lanes, store
from rtsep.native.structs import Floats, Floats2, Struct, allocate_on_stack, zeros
from rtsep.nn.layers import OVERWRITE, apply_linear_int8
from rtsep.speaker.dimensions import (
    CLUSTER_COUNT,
    CLUSTER_FEATURE_COUNT,
    HALF_AUDIBILITY_POWER,
    MEL_COUNT,
    MIN_CLUSTER_POSTERIOR,
    SUPERVECTOR_DECAY,
    SUPERVECTOR_MEL_FLOOR,
)
from rtsep.speaker.weights import EncoderWeights, load_encoder

_PADDED_FEATURE_COUNT = round_up_to_lanes(CLUSTER_FEATURE_COUNT)


class SupervectorEncoder(Struct):
    weights: EncoderWeights
    frame_count: int
    mel_power: Floats  # (MEL_COUNT,): of the latest frame
    pair_sums: Floats2  # (3, MEL_COUNT): of two frames' log mel. The current pair, then two pairs ago, then one
    projection: Floats2  # (1, EMBEDDING_PART_SIZE): scratch
    state: Floats
    embedding: Floats  # (EMBEDDING_PART_SIZE,): the output. Its norm is near 1 in speech and falls in silence

    def __init__(self) -> None:
        self.weights = load_encoder()[0]
        self.mel_power = zeros(MEL_COUNT)
        self.pair_sums = zeros(3, MEL_COUNT)
        self.projection = zeros(1, EMBEDDING_PART_SIZE)
        self.state, self.embedding = (zeros(EMBEDDING_PART_SIZE) for _ in range(2))


@inline
def compress_mel(power: Vector, floor: float) -> Vector:
    return 0.25 * log(power + floor) + 1.25


@kernel
def _add_frame_pair(encoder: SupervectorEncoder, audibility: float) -> None:
    weights = encoder.weights
    features = allocate_on_stack(_PADDED_FEATURE_COUNT)
    posterior = allocate_on_stack(CLUSTER_COUNT)
    apply_linear_int8(weights.cluster_features, encoder.pair_sums[0], features, OVERWRITE)  # reads two rows
    apply_linear_int8(weights.clusters, features, posterior, OVERWRITE)
    softmax(posterior)
    scale_in_place(encoder.state, SUPERVECTOR_DECAY)
    for k in range(CLUSTER_COUNT):
        if posterior[k] > MIN_CLUSTER_POSTERIOR:
            apply_linear_int8(weights.projections[k], features, encoder.projection[0], OVERWRITE)
            add_scaled(encoder.state, audibility * (posterior[k] - MIN_CLUSTER_POSTERIOR), encoder.projection, 0)
    copy(encoder.state, encoder.embedding)
    scale_in_place(encoder.embedding, 1 / math.sqrt(1 + compute_dot(encoder.state, encoder.state)))


@kernel
def update_supervector(encoder: SupervectorEncoder, power: Floats) -> None:
    """Append a frame's power (REFINER_BIN_COUNT,), relative to the level. Every second frame updates `embedding`."""
    weights = encoder.weights
    mel_power = encoder.mel_power
    pair_sums = encoder.pair_sums
    for row in range(MEL_COUNT):
        mel_power[row] = lane_sum(load(power, weights.mel_first_bins[row]) * load(weights.mel_weights, (row, 0)))
    mean_power = 1e-9  # the offset prevents denormals
    for row in range(0, MEL_COUNT, LANES):
        mean_power += lane_sum(load(mel_power, row)) / MEL_COUNT
        store(pair_sums, row, load(pair_sums, row) + compress_mel(load(mel_power, row), SUPERVECTOR_MEL_FLOOR))
    encoder.frame_count += 1
    if encoder.frame_count % 2:
        _add_frame_pair(encoder, mean_power / (mean_power + HALF_AUDIBILITY_POWER))
        copy(pair_sums[2], pair_sums[1])
        copy(pair_sums[0], pair_sums[2])
        fill(pair_sums[0], 0.0)
