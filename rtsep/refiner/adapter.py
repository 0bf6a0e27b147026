"""The stream's copy of one voice, adapted to the frames in which that talker spoke alone.

Those frames shift all the means together, which tracks the channel and the level, and each component a little further.
"""

from rtsep.constants import EMBEDDING_SIZE, REFINER_BIN_COUNT, TEMPER
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import add_scaled, fill, scale_in_place, softmax
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Floats, Floats2, Struct, copy_aligned, zeros
from rtsep.refiner.dimensions import CHANNEL_RELEVANCE_FRAMES, COMPONENT_RELEVANCE_FRAMES, MAX_EVIDENCE_FRAMES


class VoiceAdapter(Struct):
    talker: TalkerModel
    enrolled_mean: Floats2  # (K, REFINER_BIN_COUNT)
    responsibilities: Floats  # each component's posterior in the latest frame, if nobody else were speaking
    # Sums over the solo frames, which decay together
    counts: Floats  # per component
    deviation_sum: Floats2  # (K, REFINER_BIN_COUNT): the distance from enrolled_mean
    embedding_sum: Floats
    # As of the start of this round
    evidence_frames: float  # Σ counts
    channel: Floats  # the shift that all components share

    def __init__(self, talker: TalkerModel) -> None:
        self.talker = talker
        self.enrolled_mean = copy_aligned(talker.mean[:, :REFINER_BIN_COUNT])
        self.responsibilities = zeros(len(talker.posterior))
        self.counts = zeros(len(talker.posterior))
        self.deviation_sum = zeros(*self.enrolled_mean.shape)
        self.embedding_sum = zeros(EMBEDDING_SIZE)
        self.channel = zeros(REFINER_BIN_COUNT)


@kernel
def compute_responsibilities(adapter: VoiceAdapter) -> None:
    talker = adapter.talker
    for k in range(0, adapter.responsibilities.size, LANES):
        store(adapter.responsibilities, k, TEMPER * (load(talker.log_weight, k) + load(talker.log_density, k)))
    softmax(adapter.responsibilities)


@kernel
def accumulate_frame(adapter: VoiceAdapter, log_power: Floats, embedding: Floats) -> None:
    """Add a solo frame to the sums. Call `compute_responsibilities` first."""
    deviation_sum = adapter.deviation_sum
    for k in range(len(deviation_sum)):
        responsibility = adapter.responsibilities[k]
        if responsibility > 1e-4:
            adapter.counts[k] += responsibility
            for d in range(0, REFINER_BIN_COUNT, LANES):
                deviation = load(log_power, d) - load(adapter.enrolled_mean, (k, d))
                store(deviation_sum, (k, d), load(deviation_sum, (k, d)) + responsibility * deviation)
    for i in range(0, EMBEDDING_SIZE, LANES):
        store(adapter.embedding_sum, i, load(adapter.embedding_sum, i) + load(embedding, i))


@kernel
def start_round(adapter: VoiceAdapter) -> None:
    """Decay the sums to at most MAX_EVIDENCE_FRAMES, and estimate the channel."""
    counts = adapter.counts
    frame_count = 1e-9
    for k in range(len(adapter.deviation_sum)):
        frame_count += counts[k]
    adapter.evidence_frames = min(frame_count, MAX_EVIDENCE_FRAMES)
    decay = adapter.evidence_frames / frame_count
    scale_in_place(adapter.embedding_sum, decay)
    fill(adapter.channel, 0.0)
    for k in range(len(adapter.deviation_sum)):
        component_decay = decay if counts[k] > 1e-6 else 0.0  # zero, instead of slow denormal numbers
        counts[k] *= component_decay
        scale_in_place(adapter.deviation_sum[k], component_decay)
        add_scaled(adapter.channel, 1 / (adapter.evidence_frames + CHANNEL_RELEVANCE_FRAMES), adapter.deviation_sum, k)


@kernel
def update_mean(adapter: VoiceAdapter, k: int) -> None:
    """Set component k's mean in `talker` from the sums."""
    count = adapter.counts[k]
    for d in range(0, REFINER_BIN_COUNT, LANES):
        channel = load(adapter.channel, d)
        residual = (load(adapter.deviation_sum, (k, d)) - count * channel) / (count + COMPONENT_RELEVANCE_FRAMES)
        store(adapter.talker.mean, (k, d), load(adapter.enrolled_mean, (k, d)) + channel + residual)
