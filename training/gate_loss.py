"""The gate's loss, from the frame products that `build_gate_examples` saves. The target's speech has a power of 1."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.gate.tracker_features import LOG_ODDS
from training.models.gate import get_voice_logits

WINDOW_FRAMES = 16
OVERLAP_WINDOW_FRAMES = 50
ONSET_FRAMES = 35
ONSET_WEIGHT = 4.0  # of muting within ONSET_FRAMES of a pause, beside its weight of 1 everywhere
AUDIBLE_POWER = 0.01
ALONE_FRAMES = 250
ACCEPTANCE_FRAMES = 50
# The leak in dB is nearly flat while the gate is open, so the amplitude of the others' restored speech counts too.
RESTORATION_WEIGHT = 1.2
DISTORTION_WEIGHT = 0.25
OVERLAP_WEIGHT = 2.5
DEVIATION_WEIGHT = 0.4  # in overlap, from passing the refiner's output unchanged
DECISION_WEIGHT = 1.0
KEEPING_FACTOR = 1.3
MIN_LEAK_WEIGHT = 0.2
DECISION_TEMPERATURE = 3.0  # the gains are this much more decisive than the probabilities
SMOOTHING_FRAMES = 9
TERM_NAMES = ("muting", "distortion", "leak", "restoration", "overlap", "deviation", "activity", "decision")


class LossWeights(NamedTuple):
    muting: float = 4.0
    new_muting: float = 5.0  # further, of muting what the engine's voice stage kept
    overlap_keeping: float = 1.2
    activity: float = 0.5


class Powers(NamedTuple):
    """Each (B, frames or windows)."""

    output: Tensor
    correlation: Tensor  # of the output with the target
    target: Tensor
    other: Tensor

    def pool(self, frame_count: int) -> Powers:
        return Powers(*(_pool(x, frame_count) for x in self))

    def compute_relative_error(self) -> Tensor:
        return (self.output - 2 * self.correlation + self.target).clamp(min=0) / (self.target + 1e-6)


def _pool(x: Tensor, frame_count: int) -> Tensor:
    return F.avg_pool1d(x, frame_count, frame_count // 2)


def _average(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + 1e-6)


def compute_powers(logits: Tensor, products: Tensor) -> Powers:
    a, b = logits[..., :2].sigmoid().unbind(-1)
    refined, cross, residual, refined_target, residual_target, target, other = products.unbind(-1)
    output = (a * a * refined + 2 * a * b * cross + b * b * residual).clamp(min=0)
    return Powers(output, a * refined_target + b * residual_target, target, other)


def _compute_recent_maximum(x: Tensor, frame_count: int) -> Tensor:
    return F.max_pool1d(F.pad(x, (frame_count - 1, 0)), frame_count, 1)


def _find_onsets(target: Tensor) -> Tensor:
    is_pause = _compute_recent_maximum(target, ONSET_FRAMES) < AUDIBLE_POWER
    return _compute_recent_maximum(is_pause.float(), ONSET_FRAMES)


def exempt_accepted_talkers(features: Tensor, products: Tensor) -> Tensor:
    """`products`, with no other's power where that talker has long been alone and the tracker keeps them.

    With no enrolment they may be the caller. If their leak counted, the gate would learn to overrule the tracker.
    """
    is_alone = _compute_recent_maximum(products[..., 5], ALONE_FRAMES) < AUDIBLE_POWER
    log_odds = F.avg_pool1d(F.pad(features[..., LOG_ODDS].float(), (ACCEPTANCE_FRAMES - 1, 0)), ACCEPTANCE_FRAMES, 1)
    is_counted = ~(is_alone & (log_odds > 0))
    return torch.cat([products[..., :6], products[..., 6:] * is_counted[..., None]], -1)


def _compute_attenuation(windows: Powers) -> Tensor:
    return (0.9 - windows.correlation / (windows.target + 1e-6)).clamp(0, 1)


def _compute_decision_loss(logits: Tensor, products: Tensor, weights: LossWeights) -> Tensor:
    """The cross-entropy of each gain, where it matters. The other terms have no gradient once a gain saturates."""
    smoothed = F.avg_pool1d(products.mT, SMOOTHING_FRAMES, 1, SMOOTHING_FRAMES // 2)
    refined, _, residual, refined_target, residual_target, target, other = smoothed.unbind(1)
    target_weights = (target > AUDIBLE_POWER) * (target / 0.2).clamp(max=1).sqrt()
    other_weights = (other / 0.02).clamp(max=1)
    is_solo, is_other_solo = other < 0.1 * target, target < 0.01 * other
    refined_share, residual_share = ((x / (target + 1e-6)).clamp(0, 1) for x in (refined_target, residual_target))
    refined_leak, residual_leak = ((x / (0.05 * other + 1e-9)).clamp(MIN_LEAK_WEIGHT, 1) for x in (refined, residual))
    a, b = (logits[..., :2] / DECISION_TEMPERATURE).unbind(-1)
    solo_weight = KEEPING_FACTOR * weights.muting
    keeping = torch.where(is_solo, solo_weight, weights.overlap_keeping) * refined_share * F.softplus(-a)
    keeping += is_solo * solo_weight * residual_share * F.softplus(-b)
    removal = is_other_solo * refined_leak * F.softplus(a) + ~is_solo * residual_leak * F.softplus(b)
    return _average(keeping, target_weights) + _average(removal, other_weights)


def compute_loss_terms(
    logits: Tensor, unlimited_logits: Tensor, features: Tensor, products: Tensor, weights: LossWeights
) -> Tensor:
    """One value for each of TERM_NAMES. Each is a mean over its own windows, so rare kinds are not drowned."""
    frames = compute_powers(logits, products)
    windows = frames.pool(WINDOW_FRAMES)
    baseline = compute_powers(get_voice_logits(features), products).pool(WINDOW_FRAMES)
    attenuation = _compute_attenuation(windows)
    new_attenuation = (attenuation - _compute_attenuation(baseline)).relu()
    attenuation = attenuation + weights.new_muting * new_attenuation
    is_solo = (windows.target > AUDIBLE_POWER) & (windows.other < 0.1 * windows.target)
    solo_weights = is_solo * (windows.target / 0.2).clamp(max=1).sqrt()
    other_weights = (windows.target < 0.01 * windows.other) * (windows.other / 0.02).clamp(max=1)
    a, b = logits[..., :2].sigmoid().unbind(-1)
    restored = _pool(b**2 * products[..., 2], WINDOW_FRAMES)
    long_windows = frames.pool(OVERLAP_WINDOW_FRAMES)
    is_overlap = (long_windows.target > 5 * AUDIBLE_POWER) & (long_windows.other > 0.05 * long_windows.target)
    activity = torch.stack([frames.target, frames.other], -1) > AUDIBLE_POWER
    terms = [
        weights.muting
        * _average(attenuation * (1 + ONSET_WEIGHT * _pool(_find_onsets(frames.target), WINDOW_FRAMES)), solo_weights),
        DISTORTION_WEIGHT * _average(torch.log10(windows.compute_relative_error() + 0.002), solo_weights),
        _average(1 + torch.log10(windows.output / (windows.other + 1e-9) + 0.004) / 2.4, other_weights),
        RESTORATION_WEIGHT * _average((restored / (windows.other + 1e-9) + 1e-4).clamp(max=2).sqrt(), other_weights),
        OVERLAP_WEIGHT * _average(torch.log10(long_windows.compute_relative_error() + 0.02), is_overlap),
        DEVIATION_WEIGHT * _average(_pool(1 - a + b, OVERLAP_WINDOW_FRAMES), is_overlap),
        weights.activity * F.binary_cross_entropy_with_logits(unlimited_logits[..., 2:], activity.float()),
        DECISION_WEIGHT * _compute_decision_loss(unlimited_logits, products, weights),
    ]
    return torch.stack(terms)
