"""Talkers for the mixer: a clip of each speaker, and a voice enrolled from other speech of theirs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import HOP_SAMPLES
from training.data.augment import Augmenter, apply_filter, shift_formants
from training.data.corpus import NATURAL_SPEED_INDEX, SPEEDS, Corpus, normalize_power
from training.models.frontend import analyze_spectrum, compute_stft, get_bandwidth_masks
from training.models.gmm import Gmm, fit_gmm

GROUP_SIZE = 4  # talkers who share a microphone and a kind of room
ENROLLMENT_FRAMES = 3000


class Talkers(NamedTuple):
    audio: Tensor  # (n, samples), near unit power
    band_db: Tensor  # (n, RESPONSE_POINTS): the band limit of a stream in which this talker is the target
    log_weight: Tensor
    mean: Tensor
    std: Tensor


class _Recording(NamedTuple):
    """How each of n speakers sounds."""

    speed_index: Tensor  # (n,)
    formant_ratio: Tensor  # (n, 1)
    response_db: Tensor  # (n, RESPONSE_POINTS)
    rir: Tensor  # (n, RIR_SAMPLES)


def upsample_frames(per_frame: Tensor) -> Tensor:
    """(n, frames) -> (n, samples)."""
    return F.interpolate(per_frame.float()[:, None], scale_factor=HOP_SAMPLES, mode="linear")[:, 0]


class TalkerFactory:
    def __init__(self, corpus: Corpus, augmenter: Augmenter, background: Gmm) -> None:
        self.corpus = corpus
        self.random = augmenter
        self.background = background

    def _render(self, speaker: Tensor, recording: _Recording, start: Tensor, share: Tensor, frames: int) -> Tensor:
        random = self.random
        n = len(speaker)
        audio = self.corpus.cut_clips(speaker, recording.speed_index, start, share, frames * HOP_SAMPLES)
        audio = apply_filter(shift_formants(audio, recording.formant_ratio), recording.response_db, recording.rir)
        noise_gain = random.draw_gain(n, -55, -25) * random.draw_flag(n, 0.25)
        return normalize_power(audio) + random.draw_noise(n, audio.shape[1], 0.1) * noise_gain

    def _change_pitch(self, recording: _Recording, is_changed: Tensor) -> _Recording:
        """A nearby speed where is_changed, with the formant ratio that mostly restores the vocal tract."""
        n = len(is_changed)
        step = (1.1 * self.random.draw_normal(n) * is_changed).round().long()[:, 0]
        speed_index = (recording.speed_index + step).clamp(0, len(SPEEDS) - 1)
        ratio = (self.corpus.speeds[recording.speed_index] / self.corpus.speeds[speed_index])[:, None]
        formant_ratio = recording.formant_ratio * ratio ** self.random.draw_uniform(n, 0.8, 1.0)
        return recording._replace(speed_index=speed_index, formant_ratio=formant_ratio)

    def _render_with_moves(
        self, speaker: Tensor, recording: _Recording, start: Tensor, share: Tensor, frames: int
    ) -> Tensor:
        """One talker in four changes position, microphone or pitch within the stream."""
        random = self.random
        varied = recording._replace(response_db=recording.response_db + random.draw_coloration(len(speaker), 2))
        audio = self._render(speaker, varied, start, share, frames)
        n = -(-len(speaker) // 4)
        rows = torch.randperm(len(speaker), device=random.device)[:n]
        moved = self._change_pitch(_Recording(*(x[rows] for x in recording)), random.draw_flag(n, 0.4))
        change_db = random.draw_microphone(n) * random.draw_uniform(n, 0.2, 1.0) * random.draw_flag(n, 0.45)
        moved = moved._replace(
            response_db=moved.response_db + change_db + random.draw_band_edges(n),
            rir=torch.where(random.draw_flag(n, 0.75), random.draw_rir(n, random.draw_flag(n, 0.9)), moved.rir),
        )
        moved_audio = self._render(speaker[rows], moved, start[rows], share[rows], frames) * random.draw_gain(n, -8, 3)
        time = torch.arange(frames, device=random.device)
        ramp = ((time - random.draw_uniform(n, 0.15, 0.75) * frames) / random.draw_uniform(n, 1, 12)).clamp(0, 1)
        audio[rows] = audio[rows].lerp(
            moved_audio, upsample_frames(torch.where(random.draw_flag(n, 0.75), ramp, 1 - ramp))
        )
        return audio

    def _enroll(
        self, speaker: Tensor, recording: _Recording, start: Tensor, share: Tensor, band_db: Tensor
    ) -> list[Tensor]:
        """A GMM from the share of each speaker's audio that begins at `start`."""
        random = self.random
        n = len(speaker)
        is_mismatched = random.draw_flag(n, 0.65)  # enrolled with another microphone, room and pitch
        mismatch_db = random.draw_microphone(n) * random.draw_uniform(n, 0.1, 1.1) + random.draw_band_edges(n)
        recording = self._change_pitch(recording, is_mismatched)._replace(
            response_db=recording.response_db + mismatch_db * is_mismatched,
            rir=torch.where(is_mismatched, random.draw_rir(n, random.draw_flag(n, 0.22)), recording.rir),
        )
        available_frames = self.corpus.get_length(speaker, recording.speed_index) / HOP_SAMPLES
        size = torch.minimum(share, random.draw_uniform(n, 250, 5000).clamp(max=ENROLLMENT_FRAMES) / available_frames)
        start = start + random.draw_uniform(n, 0.3, 0.7) * (share - size)  # far from the clip: often another session
        audio = self._render(speaker, recording, start, size, ENROLLMENT_FRAMES)
        band_db = torch.where(random.draw_flag(n, 0.65), band_db, random.draw_telephone_band(n, 0.05))
        log_power, _, bandwidth = analyze_spectrum(compute_stft(apply_filter(audio, band_db)))
        is_valid = torch.arange(ENROLLMENT_FRAMES, device=random.device) < size * available_frames
        gmm = fit_gmm(log_power, get_bandwidth_masks(bandwidth.device)[bandwidth], is_valid, self.background)
        return list(gmm)

    def draw_talkers(self, group_count: int, frame_count: int) -> Talkers:
        """GROUP_SIZE · group_count talkers. Rows that are equal modulo group_count form a group."""
        random = self.random
        corpus = self.corpus
        n = GROUP_SIZE * group_count

        def repeat_for_group(x: Tensor) -> Tensor:
            return x.repeat(GROUP_SIZE, 1)

        first = torch.multinomial(corpus.weight, group_count, replacement=True)
        speaker = torch.cat([first, torch.multinomial(corpus.pair_weight[first], GROUP_SIZE - 1).T.flatten()])
        speed = (NATURAL_SPEED_INDEX + (2.1 * random.draw_normal(n)).clamp(-6, 6)).round().long()
        has_shared_speed = repeat_for_group(random.draw_flag(group_count, 0.6))
        microphone_db = repeat_for_group(random.draw_coloration(group_count, 4) + random.draw_band_edges(group_count))
        band_db = repeat_for_group(random.draw_telephone_band(group_count, 0.12))
        recording = _Recording(
            speed_index=torch.where(has_shared_speed, repeat_for_group(speed[:group_count]), speed)[:, 0],
            formant_ratio=torch.exp(random.draw_uniform(n, -0.06, 0.06) * random.draw_flag(n, 0.4)),
            response_db=microphone_db + random.draw_coloration(n, 3),
            rir=random.draw_rir(n, repeat_for_group(random.draw_flag(group_count, 0.3)) ^ random.draw_flag(n, 0.03)),
        )
        start = random.draw_uniform(n)
        share = (frame_count * HOP_SAMPLES / corpus.get_length(speaker, recording.speed_index)).clamp(max=0.45)
        audio = self._render_with_moves(speaker, recording, start, share, frame_count)
        return Talkers(audio, band_db, *self._enroll(speaker, recording, start + share, 1 - share, band_db))
