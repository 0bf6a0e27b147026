"""Batches of Gaussian mixtures: scoring, enrolment and adaptation."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rtsep.constants import MAP_RELEVANCE_FRAMES, REFINER_BIN_COUNT, TEMPER, VARIANCE_FLOOR
from rtsep.refiner.dimensions import CHANNEL_RELEVANCE_FRAMES, COMPONENT_RELEVANCE_FRAMES
from rtsep.voices.fitting import MAP_ITERATIONS
from rtsep.voices.voice import Voice


class Gmm(NamedTuple):
    log_weight: Tensor  # (B, K)
    mean: Tensor  # (B, K, D)
    std: Tensor  # (B, K, D)


def convert_voice(voice: Voice, device: str = "cpu") -> Gmm:
    """The voice's GMM, as a batch of one."""
    bins = slice(REFINER_BIN_COUNT)
    arrays = np.log(voice.weights), voice.means[:, bins], np.sqrt(voice.variances[:, bins])
    return Gmm(*(torch.tensor(array, device=device)[None] for array in arrays))


def score_components(log_power: Tensor, bin_mask: Tensor, gmm: Gmm) -> Tensor:
    """(B, T, K): log weight + log density over the bins where bin_mask (B, T, D) is 1, up to a constant."""
    precision = gmm.std**-2
    masked = log_power * bin_mask
    constant = bin_mask @ (0.5 * gmm.mean**2 * precision + gmm.std.log()).mT
    linear = masked @ (gmm.mean * precision).mT
    return gmm.log_weight[:, None] + linear - constant - 0.5 * masked.square() @ precision.mT


def compute_responsibilities(log_power: Tensor, bin_mask: Tensor, gmm: Gmm) -> Tensor:
    """(B, T, K): each component's tempered posterior if nobody else were speaking."""
    return (TEMPER * score_components(log_power, bin_mask, gmm)).softmax(-1)


def fit_gmm(log_power: Tensor, bin_mask: Tensor, is_valid: Tensor, prior: Gmm) -> Gmm:
    """The product's MAP enrolment, from the frames of log_power (B, T, D) where is_valid (B, T)."""
    gmm = prior
    for _ in range(MAP_ITERATIONS):
        responsibility = (score_components(log_power, bin_mask, gmm).softmax(-1) * is_valid[..., None]).mT
        count = responsibility.sum(-1, keepdim=True)
        mean = (responsibility @ log_power + MAP_RELEVANCE_FRAMES * prior.mean) / (count + MAP_RELEVANCE_FRAMES)
        square = responsibility @ log_power.square() + MAP_RELEVANCE_FRAMES * (prior.mean**2 + prior.std**2)
        variance = (square / (count + MAP_RELEVANCE_FRAMES) - mean**2).clamp(min=VARIANCE_FLOOR)
        gmm = Gmm((count[..., 0] + 0.1).log().log_softmax(-1), mean, variance.sqrt())
    return gmm


def adapt_gmm(gmm: Gmm, counts: Tensor, deviation_sum: Tensor) -> Gmm:
    """Shift all means by the channel, then each component by the rest of its own evidence."""
    counts = counts[..., None]
    channel = deviation_sum.sum(1, keepdim=True) / (counts.sum(1, keepdim=True) + CHANNEL_RELEVANCE_FRAMES)
    residual = (deviation_sum - counts * channel) / (counts + COMPONENT_RELEVANCE_FRAMES)
    return gmm._replace(mean=gmm.mean + channel + residual)
