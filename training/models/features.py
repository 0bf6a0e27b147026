"""The refiner's per-bin inputs: the tempered, pruned posterior and the spectrum's own planes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import FFT_SIZE, HOP_SAMPLES, REFINED_TOP_N, REFINER_BIN_COUNT, TEMPER
from rtsep.inference.coupling import OUTLIER_HAZARD
from training.models.gmm import Gmm, compute_responsibilities
from training.models.ops import sum_pair_logs


def _compute_hazard(log_power: Tensor, bin_mask: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Each Gaussian's density over its distribution function, and the latter's log. Constant where bin_mask is 0."""
    std = torch.where(bin_mask > 0, std, 1.0)
    u = bin_mask * (log_power - mean) / std
    tail = 0.5 * torch.special.erfcx(u.abs() * math.sqrt(0.5))
    bell = (-0.5 * u * u).clamp(min=-50).exp()
    cdf = torch.where(u > 0, 1 - tail * bell, tail)
    hazard = torch.where(u > 0, bell, 1.0) / (math.sqrt(2 * math.pi) * std * cdf)
    return hazard, cdf.log() - 0.5 * u.clamp(max=0).square()


def compute_tables(log_power: Tensor, bin_mask: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Hazards (B, T, D, K) and Σ_d log CDF (B, T, K)."""
    hazard, log_cdf = _compute_hazard(log_power[..., None], bin_mask[..., None], mean.mT[:, None], std.mT[:, None])
    return (hazard + OUTLIER_HAZARD / 2).contiguous(), log_cdf.sum(-2)


def average_pairs(log_power: Tensor, bin_mask: Tensor, weight: Tensor, pairs: Tensor, *moments: Tensor) -> list[Tensor]:
    """The soft mask and each voice's expected log power over pairs (2, B, T, N). moments: mean and std, twice."""
    rows = torch.arange(len(log_power), device=log_power.device)[:, None, None]
    target_mean, target_std, other_mean, other_std = (x[rows, pairs[index // 2]] for index, x in enumerate(moments))
    target = _compute_hazard(log_power[:, :, None], bin_mask[:, :, None], target_mean, target_std)[0]
    other = _compute_hazard(log_power[:, :, None], bin_mask[:, :, None], other_mean, other_std)[0]
    return [(weight[..., None] * x).sum(2) for x in (target / (target + other), target_mean, other_mean)]


def compute_posterior(log_power: Tensor, bin_mask: Tensor, target: Gmm, other: Gmm) -> list[Tensor]:
    """`average_pairs` over the REFINED_TOP_N likeliest pairs."""
    target_hazard, target_cdf = compute_tables(log_power, bin_mask, target.mean, target.std)
    other_hazard, other_cdf = compute_tables(log_power, bin_mask, other.mean, other.std)
    score = TEMPER * (sum_pair_logs(target_hazard, other_hazard) + target_cdf[..., None] + other_cdf[..., None, :])
    score = score + target.log_weight[:, None, :, None] + other.log_weight[:, None, None, :]
    best_scores, index = score.flatten(2).topk(REFINED_TOP_N)
    pairs = torch.stack([index // score.shape[-1], index % score.shape[-1]])
    return average_pairs(log_power, bin_mask, best_scores.softmax(-1), pairs, *target[1:], *other[1:])


def compute_features(
    spectrum: Tensor, log_power: Tensor, bin_mask: Tensor, target: Gmm, other: Gmm
) -> tuple[Tensor, Tensor]:
    """Planes (B, T, D, PLANE_COUNT) and taps (B, T, D, TAP_COUNT). spectrum (B, 2 + T, D) starts two frames early."""
    bins = torch.arange(REFINER_BIN_COUNT, device=log_power.device)
    rotation = torch.exp(2j * math.pi * HOP_SAMPLES / FFT_SIZE * bins)
    current = spectrum[:, 2:]
    magnitude = 2 * (0.15 * log_power).exp()
    taps = [current, spectrum[:, 1:-1] * rotation, spectrum[:, :-2] * rotation**2]
    taps += [F.pad(current, (1, -1)), F.pad(current, (-1, 1))]
    time_phase, frequency_phase = (current.sgn() * taps[index].sgn().conj() * magnitude for index in (1, 3))
    mask, target_mean, other_mean = compute_posterior(log_power, bin_mask, target, other)
    solo_mean = compute_responsibilities(log_power, bin_mask, target) @ target.mean
    planes = [log_power / 4 + 2.5, magnitude, time_phase.real, time_phase.imag]
    planes += [frequency_phase.real, frequency_phase.imag, 2 * mask - 1]
    planes += [(mean - log_power) / 4 for mean in (target_mean, other_mean, solo_mean)]
    return torch.stack(planes, -1), torch.stack(taps, -1)
