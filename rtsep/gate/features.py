"""The gate's inputs for one frame."""

import math

import numpy as np

from rtsep.constants import EMBEDDING_PART_SIZE, FRAMES_PER_SECOND, REFINER_BIN_COUNT
from rtsep.dsp.bandwidth import WIDEBAND
from rtsep.dsp.frontend import FrontEnd, sum_power
from rtsep.native.functions import compute_dot, multiply
from rtsep.native.jit import kernel
from rtsep.native.structs import Complexes, Floats, Floats2, Struct, copy_aligned, zeros
from rtsep.refiner.stream import Refiner
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.encoder import SpeakerEncoder
from rtsep.tracker.frames import FrameTracker, clip
from rtsep.tracker.segments import get_applied_segment

FEATURE_COUNT = 48
BAND_EDGES = (0, 8, 20, 48, 108, 176, 256)  # bins
HALF_AUDIBILITY_POWER = 0.05  # relative to the level
FRESHNESS_FRAMES = 15.0  # the time constant with which a window's evidence ages

# Where each group of features starts.
_SIGNAL = 0
REFINED_SIGNAL = 2
BANDS = 9
REFINER_LOGITS = 15
ENROLLED_SCORES = 21  # three
_SPEECH = 24
_FRAME_SCORES = 26
TARGET_CONFIDENCE = _FRAME_SCORES + 6
_LEVELS = 34
LOG_ODDS = 36
_SETTINGS = 42
IS_UNENROLLED = _SETTINGS
IS_BAND_MISMATCHED = _SETTINGS + 5  # the enrolment is wideband and the stream is not, or the reverse


class GateFeatures(Struct):
    values: Floats  # (FEATURE_COUNT,)
    enrolled: Floats2  # the target's two embedding parts, then the named others' first: each of unit length, or zero
    is_enrollment_narrowband: int
    kept_share: float  # of the frame's power, by the refiner

    def __init__(self, embeddings: Floats2, is_enrolled: bool, has_pretrained_model: bool, is_narrowband: bool) -> None:
        """embeddings (2, EMBEDDING_SIZE): the target's and the others'. is_narrowband: the target's enrolment is."""
        self.values = zeros(FEATURE_COUNT)
        self.values[_SETTINGS : _SETTINGS + 3] = not is_enrolled, has_pretrained_model, not np.any(embeddings[0])
        self.enrolled = copy_aligned(normalize_embedding(embeddings.reshape(4, EMBEDDING_PART_SIZE)[:3]))
        self.is_enrollment_narrowband = is_narrowband


@kernel
def _compress_power(power: float) -> float:
    return math.log(max(power, 0.0) + 1e-4) / 4 + 1


@kernel
def _write_signal(features: GateFeatures, front_end: FrontEnd, tracker: FrameTracker, refined: Complexes) -> None:
    """The powers of the mixture, the refined signal and the residual, and of the mixture's bands."""
    out = features.values[_SIGNAL:]
    scale = 1 / (REFINER_BIN_COUNT * front_end.level)
    power = front_end.power / front_end.level
    refined_power = scale * sum_power(refined, 0, REFINER_BIN_COUNT)
    correlation = 0.0
    for d in range(REFINER_BIN_COUNT):
        correlation += scale * multiply(refined[d], front_end.spectrum[d].conjugate()).real
    features.kept_share = correlation / (power + 1e-9)
    out[1] = 2 * (_compress_power(power) - out[0])
    out[0] = _compress_power(power)
    out[2] = _compress_power(refined_power)
    out[3] = _compress_power(power - 2 * correlation + refined_power)
    out[4] = clip(2 * features.kept_share - 1, 2.0)
    out[5] = clip(2 * math.sqrt(refined_power / (power + 1e-9)) - 1, 2.0)
    out[6] = power / (power + HALF_AUDIBILITY_POWER)
    out[7] = tracker.is_active
    out[8] = clip(math.log(tracker.band_power / (tracker.noise_floor + 1e-300) + 0.1), 8.0) / 4 - 1
    for band in range(len(BAND_EDGES) - 1):
        band_power = sum_power(front_end.spectrum, BAND_EDGES[band], BAND_EDGES[band + 1])
        features.values[BANDS + band] = _compress_power(4 * scale * band_power)


@kernel
def _write_tracker(values: Floats, front_end: FrontEnd, tracker: FrameTracker, embedding: Floats, frame: int) -> None:
    segment = get_applied_segment(tracker.queue)
    evidence = segment.evidence
    audibility = values[_SIGNAL + 6]
    target_confidence = evidence.target_confidence
    confidence = min(target_confidence, evidence.other_confidence)
    norm = math.sqrt(compute_dot(embedding, embedding)) + 0.05
    out = values[_FRAME_SCORES:]
    out[0] = tracker.contrast_score
    out[1] = tracker.contrast_score * audibility
    out[2] = 2 * tracker.smoothed_contrast_score
    out[3] = tracker.position_score * audibility
    out[4] = target_confidence * (4 * compute_dot(embedding, evidence.target_embedding) / norm - 2)
    out[5] = confidence * clip(compute_dot(embedding, evidence.embedding_weights) / norm, 3.0)
    out[6] = 2 * target_confidence - 1
    out[7] = 2 * confidence - 1
    relative_power = math.exp(min(math.log(front_end.power + 1e-300) - evidence.target_level, 12.0))
    values[_LEVELS] = 2 * target_confidence * (_compress_power(relative_power + 0.003) - 0.5)
    values[_LEVELS + 1] = confidence * clip(evidence.other_level - evidence.target_level, 4.0) / 2
    age = frame - segment.end_frame
    freshness = tracker.is_same_run * math.exp(-min(age / FRESHNESS_FRAMES, 30.0))
    log_odds = evidence.log_odds / 4
    out = values[LOG_ODDS:]
    out[0] = tracker.is_same_run * log_odds
    out[1] = (1 - tracker.is_same_run) * log_odds * math.exp(-min(age / FRAMES_PER_SECOND, 30.0))
    out[2] = tracker.is_same_run * evidence.window_seconds
    out[3] = freshness
    out[4] = freshness * log_odds
    out[5] = tracker.is_same_run * math.tanh(2 * log_odds)


@kernel
def update_gate_features(
    features: GateFeatures,
    front_end: FrontEnd,
    encoder: SpeakerEncoder,
    tracker: FrameTracker,
    refiner: Refiner,
    refined: Complexes,
    frame: int,
) -> None:
    """Set `values` and `kept_share` for the latest frame."""
    values = features.values
    _write_signal(features, front_end, tracker, refined)
    for role in range(2):
        values[REFINER_LOGITS + role] = clip(refiner.network.activity_logits[role] / 4, 3.0)
    values[REFINER_LOGITS + 2] = clip(refiner.level_change, 4.0)
    for index in range(3):
        values[REFINER_LOGITS + 3 + index] = refiner.network.conditions[index]
    values[ENROLLED_SCORES] = 2 * compute_dot(features.enrolled[0], encoder.network_part)
    values[ENROLLED_SCORES + 1] = 3 * compute_dot(features.enrolled[1], encoder.supervector.embedding)
    values[ENROLLED_SCORES + 2] = 2 * compute_dot(features.enrolled[2], encoder.network_part)
    values[_SPEECH] = 2 * encoder.speech[0] - 1
    values[_SPEECH + 1] = 2 * encoder.speech[1]
    _write_tracker(values, front_end, tracker, encoder.embedding, frame)
    is_narrowband = front_end.bandwidth != WIDEBAND
    values[_SETTINGS + 3] = refiner.network.conditions[4]  # another talker is named
    values[_SETTINGS + 4] = is_narrowband
    values[IS_BAND_MISMATCHED] = is_narrowband != features.is_enrollment_narrowband and not values[IS_UNENROLLED]
