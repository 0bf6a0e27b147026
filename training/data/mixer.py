"""Streams for the refiner and the gate: talkers mixed with each other, with rooms and with noise."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import HOP_SAMPLES
from training.data.augment import apply_filter
from training.data.corpus import normalize_power
from training.data.talkers import GROUP_SIZE, TalkerFactory, Talkers, upsample_frames
from training.models.frontend import analyze_spectrum, compute_power, compute_stft
from training.models.stream import Frames, Setup

AUDIBLE_FRAME_POWER = 0.45  # mean bin power of a frame 25 dB under unit-power speech
ONSET_SAMPLE_POWER = 0.02  # mean square of a hop that counts as the start of speech
ONSET_FRAMES = 12
MIN_PAUSE_FRAMES = 70  # without speech, before an onset
ONSET_LEAK_SCALE = 0.3  # an interferer's first syllable says little of who speaks, so leaking it costs less


class StreamShares(NamedTuple):
    """The share of streams of each kind. Those that are none of the first three have turns."""

    all_overlap: float
    target_alone: float
    others_alone: float
    noise_as_interferer: float
    unenrolled: float
    time_reversed: float


SHARES = StreamShares(0.42, 0.06, 0.08, 0.07, 0.13, 0.05)


class Labels(NamedTuple):
    reference: Tensor  # (B, T, D): the spectrum to output
    scale: Tensor  # (B, T): brings speech to unit power for the loss, and hides transients from it
    activity: Tensor  # (B, T, 2): the target is audible; something else is
    is_onset: Tensor  # (B, T): the target has just begun to speak, after a pause


class _Scene(NamedTuple):
    target: Tensor  # (n, samples)
    interferer: Tensor
    is_unenrolled: Tensor  # (n, 1)


def _find_recent(is_set: Tensor, frame_count: int) -> Tensor:
    """(n, frames): whether is_set holds in this frame or in the frame_count - 1 before it."""
    return F.max_pool1d(F.pad(is_set.float(), (frame_count - 1, 0)), frame_count, 1) > 0


def _find_onsets(is_speaking: Tensor) -> Tensor:
    follows_pause = ~F.pad(_find_recent(is_speaking, MIN_PAUSE_FRAMES), (1, -1))
    return _find_recent(is_speaking & follows_pause, ONSET_FRAMES)


class Mixer:
    def __init__(self, factory: TalkerFactory, frame_count: int) -> None:
        self.factory = factory
        self.random = factory.random
        self.frame_count = frame_count
        self.time = torch.arange(frame_count, device=self.random.device)

    def _draw_time(self, n: int, low: float, high: float) -> Tensor:
        """(n, 1): a frame index between these shares of the stream."""
        return self.random.draw_uniform(n, low, high) * self.frame_count

    def _draw_turns(self, n: int) -> tuple[Tensor, Tensor]:
        """(n, frames) twice: when the target speaks, and when the others do."""
        random = self.random
        changes = torch.stack([self.time - self._draw_time(n, 0.05, 1.4) for _ in range(6)])
        pauses = torch.stack([random.draw_uniform(n, -60, 130) for _ in range(6)])
        state = torch.rand(n, 7, device=random.device).gather(1, (changes > 0).sum(0))  # target, both, others, nobody
        state = torch.where(((changes > 0) & (changes < pauses)).any(0), 1.0, state)
        kind = random.draw_uniform(n)
        for limit, constant_state in zip(list(accumulate(SHARES[:3]))[::-1], (0.8, 0.0, 0.5), strict=True):
            state = torch.where(kind < limit, constant_state, state)
        return state < 0.58, (state > 0.36) & (state < 0.95)

    def _draw_scene(self, target: Tensor, second: Tensor, third: Tensor) -> _Scene:
        random = self.random
        n = len(target)
        target_speaks, other_speaks = self._draw_turns(n)
        opening_end = self._draw_time(n, 0, 0.14) * random.draw_flag(n, 0.3)  # nobody speaks before it
        target_speaks, other_speaks = (x & (self.time >= opening_end) for x in (target_speaks, other_speaks))

        # With no enrolment, the target is the first talker, or a much nearer one who speaks later.
        is_unenrolled = random.draw_flag(n, SHARES.unenrolled) & target_speaks.any(1, keepdim=True)
        has_lead_in = is_unenrolled & random.draw_flag(n, 0.65)
        is_lead_in = (
            has_lead_in & (self.time >= opening_end) & (self.time < opening_end + self._draw_time(n, 0.04, 0.25))
        )
        target_speaks = target_speaks | is_lead_in
        other_speaks = other_speaks & ~is_lead_in & ~random.draw_flag(n, SHARES.noise_as_interferer)
        must_be_distant = is_unenrolled & ~has_lead_in
        is_distant = random.draw_flag(n, 0.22) | must_be_distant | (is_unenrolled & random.draw_flag(n, 0.4))
        gain = torch.where(random.draw_flag(n, 0.08), random.draw_gain(n, -22, -7), random.draw_gain(n, -7, 7))
        gain = torch.where(is_distant, random.draw_gain(n, -20, -1), gain)
        gain = torch.where(is_unenrolled, gain.clamp(max=0.8), gain)
        gain = torch.where(must_be_distant, random.draw_gain(n, -22, -7), gain)

        other = second + third * random.draw_gain(n, -12, 0) * random.draw_flag(n, 0.2)
        other = apply_filter(other, random.draw_coloration(n, 5) * is_distant, random.draw_rir(n, is_distant, True))
        other = normalize_power(other) * gain * upsample_frames(other_speaks)
        is_provisional = upsample_frames(target_speaks.cumsum(1) == 0) * is_unenrolled
        target = target * upsample_frames(target_speaks) + other * is_provisional
        return _Scene(target, other * (1 - is_provisional), is_unenrolled)

    def _draw_background(self, has_interferer: Tensor) -> tuple[Tensor, Tensor]:
        """Noise (n, samples), and the envelope (n, frames) of the loud transient in it."""
        random = self.random
        n = len(has_interferer)
        sample_count = self.frame_count * HOP_SAMPLES
        has_noise = random.draw_flag(n, 0.3) | (~has_interferer & random.draw_flag(n, 0.7))
        noise = random.draw_noise(n, sample_count, 0.85) * random.draw_gain(n, -26, 1) * has_noise
        elapsed = self.time - self._draw_time(n, 0, 1).long()
        decay = (elapsed - random.draw_uniform(n, 0, 12)).clamp(min=0) / random.draw_uniform(n, 0.2, 6)
        transient = (elapsed >= 0) * torch.exp(-decay) * random.draw_gain(n, 10, 32) * random.draw_flag(n, 0.06)
        hiss_gain = upsample_frames(transient) + random.draw_gain(n, -60, -33) * random.draw_flag(n, 0.5)
        return noise + random.draw_noise(n, sample_count, 0.0) * hiss_gain, transient

    def _draw_input_gain(self, n: int) -> Tensor:
        """(n, frames): steps in the input's gain."""
        random = self.random
        gain = torch.ones(n, self.frame_count, device=random.device)
        for _ in range(2):
            is_after = (self.time > self._draw_time(n, 0, 1)) & random.draw_flag(n, 0.16)
            step = torch.where(random.draw_flag(n, 0.6), random.draw_gain(n, -22, -4), random.draw_gain(n, 0, 22))
            gain = (gain * torch.where(is_after, step, 1.0)).clamp(0.06, 16)
        return gain

    def _record_scene(self, scene: _Scene, band_db: Tensor, is_reversed: Tensor) -> tuple[Frames, Labels]:
        """Add the background, then apply the channel: its band limit, gain steps, clipping and noise floor."""
        random = self.random
        n = len(band_db)

        def reverse_rows(x: Tensor) -> Tensor:
            return torch.where(is_reversed, x.flip(1), x)

        target_speaks, other_speaks = (
            reverse_rows(F.avg_pool1d(x.square(), HOP_SAMPLES) > ONSET_SAMPLE_POWER * scale)
            for x, scale in ((scene.target, 1), (scene.interferer, 0.2))
        )
        background, transient = self._draw_background(other_speaks.any(1, keepdim=True))
        gain = self._draw_input_gain(n)
        reference, other = (
            apply_filter(x, band_db) * upsample_frames(gain) for x in (scene.target, scene.interferer + background)
        )
        other = other + torch.randn_like(other) * random.draw_gain(n, -72, -44) * random.draw_flag(n, 0.5)
        clip_level = torch.where(random.draw_flag(n, 0.03), random.draw_uniform(n, 1.5, 5), torch.inf)
        clipping = (clip_level / (reference + other).abs()).clamp(max=1)
        reference, other = (compute_stft(reverse_rows(x * clipping)) for x in (reference, other))
        gain, transient = map(reverse_rows, (gain, transient))

        target_power, other_power = (compute_power(x).mean(-1) / gain**2 for x in (reference, other))
        other_threshold = (target_power / 30).clamp(min=AUDIBLE_FRAME_POWER / 4)
        activity = torch.stack([target_power > AUDIBLE_FRAME_POWER, other_power > other_threshold], -1)
        is_onset = _find_onsets(target_speaks | other_speaks)
        scale = torch.where(is_onset & ~_find_recent(target_speaks, ONSET_FRAMES), ONSET_LEAK_SCALE, 1.0)
        scale = scale / (gain * (1 + 2 * F.max_pool1d(transient, 7, 1, 3)))
        labels = Labels(reference, scale, activity.float(), (is_onset & target_speaks).float())

        mixture = reference + other
        log_power, _, bandwidth = analyze_spectrum(mixture)
        return Frames(F.pad(mixture, (0, 0, 2, 0)), log_power, bandwidth), labels

    def _draw_setup(self, target: Talkers, second: Talkers, is_unenrolled: Tensor, is_reversed: Tensor) -> Setup:
        random = self.random
        n = len(is_unenrolled)
        is_enrolled = torch.cat([~is_unenrolled, random.draw_flag(n, 0.3) & ~is_unenrolled], 1)
        rows = (torch.arange(n, device=random.device) + random.draw_flag(n, 0.5)[:, 0]) % n
        second = Talkers(*(x[rows] for x in second))  # some enrolled interferers are not in the stream
        log_weight, mean, std = (
            torch.where(is_enrolled.view(n, 2, *[1] * (default.ndim - 1)), torch.stack(pair, 1), default[:, None])
            for *pair, default in zip(target[2:5], second[2:5], self.factory.background, strict=True)
        )
        rate = random.draw_uniform(2 * n, 0.4, 2.0) * random.draw_flag(2 * n, 0.9)
        routing = torch.diag_embed(rate.view(n, 2))
        is_swapped = random.draw_flag(n, 0.02) & is_enrolled[:, :1]  # teaches recovery from a wrong adaptation
        return Setup(
            log_weight,
            mean,
            std,
            is_enrolled=is_enrolled.float(),
            is_reversed=is_reversed.float(),
            muting_weight=random.draw_uniform(n),
            routing=torch.where(is_swapped[..., None], routing.flip(-1), routing),
        )

    @torch.no_grad()
    def generate_streams(self, group_count: int) -> Iterator[tuple[Frames, Setup, Labels]]:
        """GROUP_SIZE · group_count streams at a time. Each talker is the target against each other one of its group."""
        while True:
            talkers = self.factory.draw_talkers(group_count, self.frame_count)
            for shift in range(1, GROUP_SIZE):
                second = Talkers(*(x.roll(shift * group_count, 0) for x in talkers))
                third = talkers.audio.roll((shift % (GROUP_SIZE - 1) + 1) * group_count, 0)
                scene = self._draw_scene(talkers.audio, second.audio, third)
                is_reversed = self.random.draw_flag(len(third), SHARES.time_reversed) & ~scene.is_unenrolled
                frames, labels = self._record_scene(scene, talkers.band_db, is_reversed)
                yield frames, self._draw_setup(talkers, second, scene.is_unenrolled, is_reversed), labels
