"""The tracker stage's further inputs for one frame: the voice stage's verdict, and the tracker's evidence."""

import math

from rtsep.constants import FRAMES_PER_SECOND
from rtsep.dsp.frontend import FrontEnd
from rtsep.gate.dimensions import LOGIT_SCALE, OUTPUT_COUNT, VOICE_FEATURE_COUNT
from rtsep.gate.voice_stage import VoiceStage
from rtsep.native.functions import clip, compute_dot
from rtsep.native.jit import kernel
from rtsep.native.structs import Floats
from rtsep.tracker.frames import FrameTracker
from rtsep.tracker.segments import get_applied_segment

HALF_AUDIBILITY_POWER = 0.05  # relative to the level
FRESHNESS_FRAMES = 15.0  # the time constant with which a window's evidence ages

# Where each group of features starts.
VOICE_LOGITS = VOICE_FEATURE_COUNT  # OUTPUT_COUNT of them
_VOICE_GAINS = 52  # two
_KEPT_SHARE = 54
_AUDIBILITY = 55  # then the tracker's activity, and the power over the noise floor
SPEECH = 58  # two
FRAME_SCORES = 60  # eight
_LEVELS = 68  # two
LOG_ODDS = 70  # six
ENROLLED_SCORE = 76
SETTINGS = 77  # there is no enrolled target; the speaker model is pretrained; the target has no embedding


@kernel
def _write_evidence(values: Floats, front_end: FrontEnd, tracker: FrameTracker, embedding: Floats, frame: int) -> None:
    segment = get_applied_segment(tracker.queue)
    evidence = segment.evidence
    audibility = values[_AUDIBILITY]
    target_confidence = evidence.target_confidence
    confidence = min(target_confidence, evidence.other_confidence)
    norm = math.sqrt(compute_dot(embedding, embedding)) + 0.05
    out = values[FRAME_SCORES:]
    out[0] = tracker.contrast_score
    out[1] = tracker.contrast_score * audibility
    out[2] = 2 * tracker.smoothed_contrast_score
    out[3] = tracker.position_score * audibility
    out[4] = target_confidence * (4 * compute_dot(embedding, evidence.target_embedding) / norm - 2)
    out[5] = confidence * clip(compute_dot(embedding, evidence.embedding_weights) / norm, 3.0)
    out[6] = 2 * target_confidence - 1
    out[7] = 2 * confidence - 1
    relative_power = math.exp(min(math.log(front_end.power + 1e-300) - evidence.target_level, 12.0))
    values[_LEVELS] = 2 * target_confidence * (math.log(relative_power + 0.003) / 4 + 0.5)
    values[_LEVELS + 1] = confidence * clip(evidence.other_level - evidence.target_level, 4.0) / 2
    age = frame - segment.end_frame
    freshness = tracker.is_same_run * math.exp(-min(age / FRESHNESS_FRAMES, 30.0))
    log_odds = evidence.log_odds / LOGIT_SCALE
    out = values[LOG_ODDS:]
    out[0] = tracker.is_same_run * log_odds
    out[1] = (1 - tracker.is_same_run) * log_odds * math.exp(-min(age / FRAMES_PER_SECOND, 30.0))
    out[2] = tracker.is_same_run * evidence.window_seconds
    out[3] = freshness
    out[4] = freshness * log_odds
    out[5] = tracker.is_same_run * math.tanh(2 * log_odds)


@kernel
def write_tracker_features(
    stage: VoiceStage, front_end: FrontEnd, tracker: FrameTracker, frame: int, values: Floats
) -> float:
    """Set values[VOICE_LOGITS:SETTINGS]. Returns the share of the frame's power that the voice stage keeps."""
    for index in range(OUTPUT_COUNT):
        values[VOICE_LOGITS + index] = clip(stage.logits[index] / LOGIT_SCALE, 2.0)
    for index in range(2):
        values[_VOICE_GAINS + index] = math.tanh(stage.logits[index] / 2)
    share = stage.features.refined_share
    values[_KEPT_SHARE] = share * values[_VOICE_GAINS] + (1 - share) * values[_VOICE_GAINS + 1]
    values[_AUDIBILITY] = front_end.power / (front_end.power + HALF_AUDIBILITY_POWER * front_end.level)
    values[_AUDIBILITY + 1] = tracker.is_active
    values[_AUDIBILITY + 2] = clip(math.log(tracker.band_power / (tracker.noise_floor + 1e-300) + 0.1), 8.0) / 4 - 1
    encoder = stage.features.mixture_encoder
    values[SPEECH] = 2 * encoder.speech[0] - 1
    values[SPEECH + 1] = 2 * encoder.speech[1]
    values[ENROLLED_SCORE] = stage.enrolled_scores[0] / 2
    _write_evidence(values, front_end, tracker, encoder.embedding, frame)
    return (values[_KEPT_SHARE] + 1) / 2
