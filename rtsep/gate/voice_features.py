"""The voice stage's inputs for one frame, from three signals: the mixture, the refined signal and the residual."""

import math
from collections.abc import Sequence

from rtsep.constants import POWER_FLOOR, REFINER_BIN_COUNT
from rtsep.dsp.bandwidth import WIDEBAND
from rtsep.dsp.frontend import FrontEnd, compute_power
from rtsep.gate.dimensions import SIGNAL_COUNT
from rtsep.gate.likelihood_ratios import RatioScorer, write_mixture_ratios
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import clip, compute_dot, multiply
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, lane_sum, load, splat
from rtsep.native.structs import Complexes, Floats, Struct, allocate_on_stack
from rtsep.refiner.stream import Refiner
from rtsep.speaker.dimensions import HALF_AUDIBILITY_POWER, MEL_COUNT, MEL_FLOOR
from rtsep.speaker.encoder import SpeakerEncoder
from rtsep.speaker.supervector import SupervectorEncoder, update_supervector

NOISE_FLOOR_RISE = 1.03  # per frame, at most: 13 dB a second
MIN_NOISE_FLOOR = 1e-5  # relative to the level
MIN_DECAY_START_POWER = 0.03  # likewise
FAST_DECAY_FRAMES = 4
FAST_DECAY_RATIO = 30.0  # dry speech often loses this much power within FAST_DECAY_FRAMES; in a room it seldom does
REVERBERATION_DECAY = 0.997  # per frame: about 3 s of memory
NEUTRAL_DECAY_SHARE = 0.03  # of the loud frames: between a room's and that of dry speech
REVERBERATION_RELEVANCE_FRAMES = 30.0

# Where each group of features starts.
_POWERS = 0  # of the three signals
_REFINED_SHARE = 3
_REFINER_LOGITS = 4  # two
_LEVEL_CHANGE = 6
_MIXTURE_RATIOS = 7  # nine
MISMATCH_FEATURE = 16  # the enrolment is wideband and the stream is not, or the reverse
_SIGNAL_SIMILARITY = 17  # of the refined signal and the residual
_REFINED_BANDS = 18  # sixteen
_MIXTURE_BANDS = 34  # six
_EVIDENCE = 40  # three: the adapted frames of each role, and the target's frames
_HAS_ENROLLED_OTHER = 43
_IS_NARROWBAND = 44
_NOISE_FLOOR_RATIO = 45
_POWER_CHANGE = 46
REVERBERATION_FEATURE = 47
BAND_FEATURES = slice(_REFINED_BANDS, _EVIDENCE)
EVIDENCE_FEATURES = slice(_EVIDENCE, _HAS_ENROLLED_OTHER)
SELF_RATIO_FEATURE = _MIXTURE_RATIOS + 7


class VoiceFeatures(Struct):
    mixture_encoder: SpeakerEncoder
    encoders: list[SupervectorEncoder]  # one per signal
    is_enrollment_narrowband: int
    scorer: RatioScorer
    refined_share: float  # of the frame's power
    noise_floor: float
    loud_frame_count: float  # these two decay
    fast_decay_count: float

    def __init__(self, talkers: Sequence[TalkerModel], mixture_encoder: SpeakerEncoder, is_narrowband: bool) -> None:
        """is_narrowband: the target's enrolment is."""
        self.mixture_encoder = mixture_encoder
        self.encoders = [mixture_encoder.supervector, *(SupervectorEncoder() for _ in range(SIGNAL_COUNT - 1))]
        self.is_enrollment_narrowband = is_narrowband
        self.scorer = RatioScorer(talkers)
        self.noise_floor = math.inf


@kernel
def _compress_power(power: float) -> float:
    return math.log(power + MEL_FLOOR) / 4 + 1


@kernel
def _write_bands(encoder: SupervectorEncoder, band_count: int, out: Floats) -> None:
    """out[:band_count] = the compressed mean power in equal groups of the encoder's mel filters."""
    size = MEL_COUNT // band_count
    for band in range(band_count):
        power = 0.0
        for row in range(band * size, (band + 1) * size):
            power += encoder.mel_power[row]
        out[band] = _compress_power(power / size) + 0.25


@kernel
def _analyze_signal(features: VoiceFeatures, front_end: FrontEnd, refined: Complexes, signal: int) -> float:
    """Encode the refined signal (1) or the residual (2). Returns its compressed power."""
    power = allocate_on_stack(REFINER_BIN_COUNT)
    spectrum = front_end.spectrum
    scale = 1 / front_end.level
    for d in range(REFINER_BIN_COUNT):
        power[d] = scale * compute_power(refined[d] if signal == 1 else spectrum[d] - refined[d]) + POWER_FLOOR
    power_sums = splat(0.0)
    for d in range(0, REFINER_BIN_COUNT, LANES):
        power_sums += load(power, d)
    update_supervector(features.encoders[signal], power)
    return _compress_power(lane_sum(power_sums) / REFINER_BIN_COUNT)


@kernel
def _compare_spectra(first: Floats, second: Floats) -> float:
    """The cosine between two mel powers. It is near 1 where the refiner has split one talker, and lower for two."""
    return compute_dot(first, second) / math.sqrt(compute_dot(first, first) * compute_dot(second, second) + 1e-20)


@kernel
def _track_reverberation(features: VoiceFeatures, front_end: FrontEnd) -> float:
    """How seldom the mixture's power decays fast: 0 for dry speech, and up to 3 in a room."""
    earlier_power = front_end.tracker.recent_powers[FAST_DECAY_FRAMES]
    is_loud = earlier_power > MIN_DECAY_START_POWER * front_end.level and front_end.power > 0
    is_decaying = is_loud and earlier_power > FAST_DECAY_RATIO * front_end.power
    # The offsets prevent denormals.
    features.loud_frame_count = REVERBERATION_DECAY * features.loud_frame_count + is_loud + 1e-100
    features.fast_decay_count = REVERBERATION_DECAY * features.fast_decay_count + is_decaying + 1e-100
    deficit = features.loud_frame_count - features.fast_decay_count / NEUTRAL_DECAY_SHARE
    return max(4 * deficit / (features.loud_frame_count + REVERBERATION_RELEVANCE_FRAMES) - 1, 0.0)


@kernel
def write_voice_features(
    features: VoiceFeatures, front_end: FrontEnd, refiner: Refiner, refined: Complexes, values: Floats
) -> None:
    """Update values[:VOICE_FEATURE_COUNT] to the latest frame, which the mixture's encoder has read."""
    level = front_end.level
    power = front_end.power / level
    values[_POWER_CHANGE] = 2 * (_compress_power(power) - values[_POWERS])
    values[_POWERS] = _compress_power(power)
    correlation = 0.0
    for d in range(REFINER_BIN_COUNT):
        correlation += multiply(refined[d], front_end.spectrum[d].conjugate()).real
    features.refined_share = min(max(correlation / REFINER_BIN_COUNT / level / (power + 1e-9), -0.5), 1.5)
    values[_REFINED_SHARE] = 2 * features.refined_share - 1
    for role in range(2):
        values[_REFINER_LOGITS + role] = clip(refiner.network.activity_logits[role] / 4, 3.0)
    values[_LEVEL_CHANGE] = clip(refiner.level_change, 4.0)
    for index in range(3):
        values[_EVIDENCE + index] = refiner.network.conditions[index]
    values[_HAS_ENROLLED_OTHER] = refiner.network.conditions[4]
    values[_IS_NARROWBAND] = front_end.bandwidth != WIDEBAND
    values[MISMATCH_FEATURE] = values[_IS_NARROWBAND] != features.is_enrollment_narrowband
    features.noise_floor = min(max(NOISE_FLOOR_RISE * features.noise_floor, MIN_NOISE_FLOOR * level), front_end.power)
    values[_NOISE_FLOOR_RATIO] = _compress_power(power) - _compress_power(features.noise_floor / level) - 1
    values[REVERBERATION_FEATURE] = _track_reverberation(features, front_end)
    audibility = power / (power + HALF_AUDIBILITY_POWER)
    band_index = min(front_end.bandwidth, 1)
    write_mixture_ratios(features.scorer, band_index, front_end.log_power, audibility, values[_MIXTURE_RATIOS:])
    for signal in range(1, SIGNAL_COUNT):
        values[_POWERS + signal] = _analyze_signal(features, front_end, refined, signal)
    similarity = _compare_spectra(features.encoders[1].mel_power, features.encoders[2].mel_power)
    values[_SIGNAL_SIMILARITY] = audibility * (2 * similarity - 1)
    _write_bands(features.encoders[0], 6, values[_MIXTURE_BANDS:])
    _write_bands(features.encoders[1], 16, values[_REFINED_BANDS:])
