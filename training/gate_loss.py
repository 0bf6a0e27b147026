"""The gate's loss, from the inner products that `build_gate_examples` saves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.speaker.dimensions import FAST_DECAY_FRAMES, FAST_DECAY_RATIO, STEP_FRAMES
from rtsep.speaker.gate_features import REFINER_LOGITS, REVERBERATION_FEATURE
from training.build_gate_examples import GateExamples

SPEECH_BIN_POWER = 150.0  # the mean bin power of unit-power speech
ERROR_WINDOW_FRAMES = 20
ONSET_WINDOW_FRAMES = 5
ABSENT_WEIGHT = 0.5
LEAK_WEIGHT = 60.0
OVERLAP_WEIGHT = 200.0
STREAM_ERROR_WEIGHT = 3.0
ACTIVITY_WEIGHT = 6.0
SATURATION_WEIGHT = 0.05
MAX_GAIN_LOGIT = 5.0  # a gain beyond it gets too little gradient to come back
ONSET_MUTING_WEIGHT = 12000.0
# A target in a room scores as low as a similar talker in the dry, so muting has a larger weight there.
REVERBERANT_MUTING_FACTOR = 16.0
MIN_DRY_DECAY_SHARE = 0.025  # of the speech frames
REVERBERATION_WINDOW_FRAMES = 500
# Restoring dry speech that both the refiner and the embedding reject would pass the closest strangers too.
REJECTION_WEIGHT = 40.0
MAX_REJECTED_LOGIT = -0.55  # of the refiner's target activity, as a feature
MAX_REJECTED_SIMILARITY = 0.5  # of the network's part to the enrolment's
MAX_REJECTED_REVERBERATION = 0.5
REJECTION_WINDOW_FRAMES = 80
TERM_NAMES = (
    "present_error_db",
    "absent_error_db",
    "leak",
    "stream_error_db",
    "muting",
    "onset_muting",
    "activity",
    "saturation",
    "rejection",
)


def _compute_solo_attenuation(correlation: Tensor, power: Tensor, interference: Tensor) -> Tensor:
    """How far the target's gain is below 0.85, weighted by its audibility, in windows where it is alone."""
    is_solo = (power > 0.01) & (interference <= 0.1 * power)
    return is_solo * (power / 0.3).clamp(max=1).sqrt() * (0.85 - correlation / (power + 1e-6)).clamp(min=0)


def _find_reverberation(power: Tensor) -> Tensor:
    """The target's power (B, T) -> (B, windows): whether it seldom decays fast in the surrounding seconds."""
    is_speech = power > 0.1
    is_decaying = is_speech & (power > FAST_DECAY_RATIO * power.roll(-FAST_DECAY_FRAMES, 1))
    size = REVERBERATION_WINDOW_FRAMES
    speech_share, decay_share = (
        F.avg_pool1d(x.float(), size, ERROR_WINDOW_FRAMES, (size - ERROR_WINDOW_FRAMES) // 2)
        for x in (is_speech, is_decaying)
    )
    return decay_share < MIN_DRY_DECAY_SHARE * speech_share


def _find_rejections(batch: GateExamples) -> Tensor:
    """(B, T): the frames of dry speech that both the refiner and the embedding have lately given to someone else."""
    features = batch.features
    similarity = (batch.sources[:, :, 0] * batch.enrolled[:, None, 0, 0]).sum(-1).repeat_interleave(STEP_FRAMES, 1)
    values = torch.stack([torch.ones_like(similarity), features[..., REFINER_LOGITS], similarity], 1)
    size = REJECTION_WINDOW_FRAMES
    is_audible = batch.activity.amax(-1)
    count, logit, similarity = F.avg_pool1d(F.pad(values * is_audible[:, None], (size - 1, 0)), size, 1).unbind(1)
    is_rejected = (logit < MAX_REJECTED_LOGIT * count) & (similarity < MAX_REJECTED_SIMILARITY * count)
    return is_rejected & (is_audible > 0) & (features[..., REVERBERATION_FEATURE] < MAX_REJECTED_REVERBERATION)


def compute_loss_terms(logits: Tensor, batch: GateExamples, muting_weight: Tensor, leak_weight: Tensor) -> Tensor:
    """One value for each of TERM_NAMES; the loss is their sum. Both weights are (B, 1)."""
    a, b = logits[..., :2].sigmoid().unbind(-1)
    refined, residual, cross, refined_target, residual_target, power = (batch.products / SPEECH_BIN_POWER).unbind(-1)
    correlation = a * refined_target + b * residual_target
    error = (a * a * refined + b * b * residual + 2 * a * b * cross - 2 * correlation + power).clamp(min=0)
    interference = refined + residual + 2 * cross - 2 * (refined_target + residual_target) + power

    is_rejected = _find_rejections(batch)
    muting_weight = muting_weight * torch.where(_find_reverberation(power), REVERBERANT_MUTING_FACTOR, 1.0)
    muting_weight = muting_weight * (1 - F.avg_pool1d(is_rejected.float(), ERROR_WINDOW_FRAMES))

    def pool_windows(size: int, *per_frame: Tensor) -> list[Tensor]:
        return [x.unflatten(1, (-1, size)).mean(-1) for x in per_frame]

    is_onset, *onset_windows = pool_windows(ONSET_WINDOW_FRAMES, batch.is_onset, correlation, power, interference)
    error, deviation, correlation, power, interference = pool_windows(
        ERROR_WINDOW_FRAMES, error, 1 - a + b, correlation, power, interference
    )
    is_present = power > 0.01
    error_db = 10 * torch.log10(error + torch.where(is_present, 0.003 * power + 2e-4, 1e-4))
    # In overlap the gate must pass the refiner's output unchanged: restoring part of the residual there costs 2 dB.
    overlap_cost = (interference > 0.1 * power) * OVERLAP_WEIGHT * deviation
    terms = [
        is_present * (error_db + overlap_cost),
        ~is_present * ABSENT_WEIGHT * leak_weight * error_db,
        # The error in dB is nearly flat around a = 1, so alone it leaves the gate open.
        ~is_present * LEAK_WEIGHT * leak_weight * ((error + 1e-6) / (interference.clamp(min=0) + 0.01)).sqrt(),
        STREAM_ERROR_WEIGHT * leak_weight[:, 0] * 10 * torch.log10(error.mean(1) + 0.01),
        muting_weight * _compute_solo_attenuation(correlation, power, interference),
        ONSET_MUTING_WEIGHT * is_onset * _compute_solo_attenuation(*onset_windows),
        ACTIVITY_WEIGHT * F.binary_cross_entropy_with_logits(logits[..., 2:], batch.activity),
        SATURATION_WEIGHT * (logits[..., :2].abs() - MAX_GAIN_LOGIT).clamp(min=0).square(),
        REJECTION_WEIGHT * is_rejected * (F.softplus(logits[..., 1] + 2) + F.softplus(logits[..., 0]) / 4),
    ]
    return torch.stack([term.mean() for term in terms])
