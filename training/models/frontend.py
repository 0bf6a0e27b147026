"""The engine's front end: the STFT, its inverse, and the level and bandwidth trackers."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import FFT_SIZE, HOP_SAMPLES, POWER_FLOOR, REFINER_BIN_COUNT, WINDOW_SAMPLES
from rtsep.dsp.bandwidth import BANDWIDTH_MASKS, PROBE_BINS, BandwidthTracker
from rtsep.dsp.level import VOWEL_BINS, LevelTracker
from training.models.trackers import track_bandwidths, track_levels


class Analysis(NamedTuple):
    log_power: Tensor  # (B, T, D), relative to the tracked level
    log_level: Tensor  # (B, T)
    bandwidth: Tensor  # (B, T): indices into BANDWIDTH_MASKS


def compute_stft(audio: Tensor) -> Tensor:
    """(B, T · HOP_SAMPLES) -> (B, T, D). Phase is relative to the window's centre."""
    frames = F.pad(audio, (WINDOW_SAMPLES - HOP_SAMPLES, 0)).unfold(-1, WINDOW_SAMPLES, HOP_SAMPLES)
    frames = F.pad(frames * torch.hann_window(WINDOW_SAMPLES, device=audio.device), (0, FFT_SIZE - WINDOW_SAMPLES))
    return torch.fft.rfft(frames.roll(-WINDOW_SAMPLES // 2, -1))[..., :REFINER_BIN_COUNT]


def compute_istft(spectrum: Tensor) -> Tensor:
    """(B, T, D) -> (B, T · HOP_SAMPLES), aligned with `compute_stft`'s input. The last 240 samples fade out."""
    window = torch.hann_window(WINDOW_SAMPLES, device=spectrum.device)
    padding = 3 * HOP_SAMPLES - WINDOW_SAMPLES
    overlap = F.pad(window**2, (0, padding)).view(3, HOP_SAMPLES).sum(0).repeat(3)[:WINDOW_SAMPLES]
    frames = torch.fft.irfft(spectrum, FFT_SIZE).roll(WINDOW_SAMPLES // 2, -1)[..., :WINDOW_SAMPLES]
    first, second, third = F.pad(frames * (window / overlap), (0, padding, 0, 2)).split(HOP_SAMPLES, -1)
    audio = first + F.pad(second, (0, 0, 1, -1)) + F.pad(third, (0, 0, 2, -2))
    return audio.flatten(1)[:, WINDOW_SAMPLES - HOP_SAMPLES :][:, : spectrum.shape[1] * HOP_SAMPLES]


def compute_power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def compress_mel(mel_power: Tensor, floor: float) -> Tensor:
    """mel_power and floor are relative to the tracked level."""
    return (mel_power + floor).log() / 4 + 1.25


def analyze_spectrum(spectrum: Tensor) -> Analysis:
    """Run the engine's own trackers over spectrum (B, T, D), from the start of each stream."""
    power = compute_power(spectrum)
    vowel_share = (power[..., slice(*VOWEL_BINS)].sum(-1) / power.sum(-1)).nan_to_num(0)
    probe_power = torch.stack([power[..., first:end].mean(-1) for first, end in PROBE_BINS], -1)
    powers, shares, probes = (x.double().cpu().numpy() for x in (power.mean(-1), vowel_share, probe_power))
    levels = np.empty_like(powers)
    bandwidths = np.empty(powers.shape, np.int64)
    for row in range(len(powers)):
        track_levels(LevelTracker(), powers[row], shares[row], levels[row])
        track_bandwidths(BandwidthTracker(), probes[row], bandwidths[row])
    level = torch.from_numpy(levels).float().to(spectrum.device).clamp(min=1e-30)
    log_power = (power / level[..., None] + POWER_FLOOR).log()
    return Analysis(log_power, level.log(), torch.from_numpy(bandwidths).to(spectrum.device))


@cache
def get_bandwidth_masks(device: torch.device) -> Tensor:
    """(bandwidths, D): 1 in the bins that each bandwidth has."""
    return torch.tensor(BANDWIDTH_MASKS[:, :REFINER_BIN_COUNT], device=device)
