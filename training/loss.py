"""The refiner's loss. Muting the target costs more than leaking an interferer, by each stream's `muting_weight`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import HOP_SAMPLES
from training.data.mixer import Labels
from training.models.frontend import compute_istft, compute_power, compute_stft
from training.models.refiner import Outputs
from training.models.stream import Frames, Setup

TERM_NAMES = ("error_db", "error", "attenuation", "solo_muting", "spectral", "activity")
MUTING_WINDOW_FRAMES = 5


def _compute_error_terms(output: Tensor, reference: Tensor, absent_weight: Tensor) -> Tensor:
    """Over the last axis of (B, parts, samples): the error in dB, the plain error and the target's attenuation."""
    power = reference.square().mean(-1)
    error = (output - reference).square().mean(-1)
    is_present = power > 3e-3
    weight = torch.where(is_present, 1.0, absent_weight)
    error_db = 10 * torch.log10(error + torch.where(is_present, 1.5e-3, 1.5e-4))
    attenuation = is_present * (0.75 - (output * reference).mean(-1) / (power + 1e-6)).clamp(min=0)
    return torch.stack([(weight * error_db).mean(), 5 * (weight * error).mean(), 12 * attenuation.mean()])


def _compute_solo_muting(
    output: Tensor, reference: Tensor, mixture: Tensor, is_onset: Tensor, weight: Tensor
) -> Tensor:
    """The attenuation of a target who speaks alone, most of all at an onset.

    In overlap such a penalty would make the network keep part of the interferer.
    """
    products = reference.square(), output * reference, (mixture - reference).square()
    power, correlation, interference = (F.avg_pool1d(x, MUTING_WINDOW_FRAMES * HOP_SAMPLES) for x in products)
    audibility = (power / 0.3).clamp(max=1).sqrt() * ((power > 0.01) & (interference < 0.2 * power))
    weight = 180 * weight**2 + F.avg_pool1d(is_onset, MUTING_WINDOW_FRAMES) * (300 + 900 * weight)
    return (weight * audibility * (0.88 - correlation / (power + 1e-6)).clamp(min=0)).mean()


def compute_loss_terms(outputs: Outputs, frames: Frames, setup: Setup, labels: Labels) -> Tensor:
    """One value for each of TERM_NAMES; the loss is their sum."""
    spectra = outputs.spectrum, labels.reference, frames.spectrum[:, 2:]
    signals = [compute_istft(x * labels.scale[..., None]) for x in spectra]
    loudness = signals[2].square().mean(-1, keepdim=True).sqrt().clamp(min=0.3)
    output, reference, mixture = (x / loudness for x in signals)
    absent_weight = 0.42 - 0.22 * setup.muting_weight
    segment_terms, quarter_terms = (
        _compute_error_terms(output.unflatten(-1, (parts, -1)), reference.unflatten(-1, (parts, -1)), absent_weight)
        for parts in (1, 4)
    )
    compressed = [(compute_power(compute_stft(x)) + 1e-4) ** 0.15 for x in (output, reference)]
    other_terms = [
        _compute_solo_muting(output, reference, mixture, labels.is_onset, setup.muting_weight),
        12 * F.mse_loss(compressed[0], compressed[1]),
        4 * F.binary_cross_entropy_with_logits(outputs.activity_logits, labels.activity),
    ]
    return torch.cat([0.7 * segment_terms + 0.3 * quarter_terms, torch.stack(other_terms)])
