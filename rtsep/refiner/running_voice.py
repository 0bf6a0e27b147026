"""A voice that is fitted while its stream runs: incremental MAP-EM from the background voice.

A few seconds reach few components, so the prior's means first move together by the frames' mean deviation.
"""

import math

from rtsep.constants import EMBEDDING_SIZE, MAP_RELEVANCE_FRAMES, REFINER_BIN_COUNT, VARIANCE_FLOOR
from rtsep.native.functions import add_scaled, fill, log, scale_in_place
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, lane_sum, load, store
from rtsep.native.structs import Floats, Floats2, Struct, copy_aligned, zeros
from rtsep.refiner.adapter import VoiceAdapter, update_mean
from rtsep.refiner.dimensions import CHANNEL_RELEVANCE_FRAMES
from rtsep.refiner.network import Network
from rtsep.voices.background import load_background_voice
from rtsep.voices.fitting import MIN_COMPONENT_COUNT

WEIGHT_RELEVANCE_FRAMES = 50.0  # that the prior's weights are worth
MIN_RESPONSIBILITY = 1e-3


class RunningVoice(Struct):
    prior_weights: Floats
    prior_means: Floats2  # (K, REFINER_BIN_COUNT)
    prior_variances: Floats2
    # Sums over the frames, which decay together
    counts: Floats  # per component
    deviation_sum: Floats2  # (K, REFINER_BIN_COUNT): the distance from prior_means
    square_sum: Floats2  # of that distance
    embedding_sum: Floats
    # As of `prepare_update`
    frame_count: float
    shift: Floats  # of all the prior's means

    def __init__(self) -> None:
        prior = load_background_voice()
        self.prior_weights = copy_aligned(prior.weights)
        self.prior_means = copy_aligned(prior.means[:, :REFINER_BIN_COUNT])
        self.prior_variances = copy_aligned(prior.variances[:, :REFINER_BIN_COUNT])
        self.counts = zeros(len(prior.weights))
        self.deviation_sum = zeros(*self.prior_means.shape)
        self.square_sum = zeros(*self.prior_means.shape)
        self.embedding_sum = zeros(EMBEDDING_SIZE)
        self.shift = zeros(REFINER_BIN_COUNT)


@kernel
def add_voice_frame(voice: RunningVoice, log_power: Floats, responsibilities: Floats) -> None:
    """The E-step for log_power (REFINER_BIN_COUNT,), given each component's posterior."""
    for k in range(len(voice.counts)):
        responsibility = responsibilities[k]
        if responsibility > MIN_RESPONSIBILITY:
            voice.counts[k] += responsibility
            for d in range(0, REFINER_BIN_COUNT, LANES):
                deviation = load(log_power, d) - load(voice.prior_means, (k, d))
                store(voice.deviation_sum, (k, d), load(voice.deviation_sum, (k, d)) + responsibility * deviation)
                store(voice.square_sum, (k, d), load(voice.square_sum, (k, d)) + responsibility * deviation * deviation)


@kernel
def decay_voice(voice: RunningVoice, decay: float) -> None:
    scale_in_place(voice.embedding_sum, decay)
    for k in range(len(voice.counts)):
        component_decay = decay if decay * voice.counts[k] > 1e-6 else 0.0  # zero, instead of slow denormal numbers
        voice.counts[k] *= component_decay
        scale_in_place(voice.deviation_sum[k], component_decay)
        scale_in_place(voice.square_sum[k], component_decay)


@kernel
def prepare_update(voice: RunningVoice, network: Network) -> None:
    """Call after adding frames and before `update_component`. From here on, the network's target is enrolled."""
    voice.frame_count = 0.0
    for count in voice.counts:
        voice.frame_count += count
    fill(voice.shift, 0.0)
    for k in range(len(voice.counts)):
        add_scaled(voice.shift, 1 / (voice.frame_count + CHANNEL_RELEVANCE_FRAMES), voice.deviation_sum, k)
    network.conditions[3] = 0


@kernel
def update_component(voice: RunningVoice, adapter: VoiceAdapter, network: Network, k: int) -> None:
    """The M-step for component k, written to the target's model. The adapter keeps its frames."""
    talker = adapter.talker
    count = voice.counts[k]
    for d in range(REFINER_BIN_COUNT):
        shift = voice.shift[d]
        deviation = (voice.deviation_sum[k, d] + MAP_RELEVANCE_FRAMES * shift) / (count + MAP_RELEVANCE_FRAMES)
        prior_square = voice.prior_variances[k, d] + shift * shift
        square = (voice.square_sum[k, d] + MAP_RELEVANCE_FRAMES * prior_square) / (count + MAP_RELEVANCE_FRAMES)
        mean = voice.prior_means[k, d] + deviation
        adapter.deviation_sum[k, d] += adapter.counts[k] * (adapter.enrolled_mean[k, d] - mean)
        adapter.enrolled_mean[k, d] = mean
        talker.inverse_std[k, d] = 1 / math.sqrt(max(square - deviation * deviation, VARIANCE_FLOOR))
    update_mean(adapter, k)
    for bandwidth in range(len(talker.bin_masks)):
        log_scale = 0.0
        for d in range(0, REFINER_BIN_COUNT, LANES):
            log_scale += lane_sum(load(talker.bin_masks, (bandwidth, d)) * log(load(talker.inverse_std, (k, d))))
        talker.log_scale[bandwidth, k] = log_scale
    total_count = voice.frame_count + WEIGHT_RELEVANCE_FRAMES + MIN_COMPONENT_COUNT * len(voice.counts)
    weight = (count + WEIGHT_RELEVANCE_FRAMES * voice.prior_weights[k] + MIN_COMPONENT_COUNT) / total_count
    talker.log_weight[k] = talker.log_prior[k] = math.log(weight)
    network.token_bias[k] = 0.5 * math.log(weight)


@kernel
def clear_adapter(adapter: VoiceAdapter) -> None:
    """Discard its frames. The voice returns to its enrolment over the next round."""
    fill(adapter.counts, 0.0)
    fill(adapter.embedding_sum, 0.0)
    for k in range(len(adapter.deviation_sum)):
        fill(adapter.deviation_sum[k], 0.0)
