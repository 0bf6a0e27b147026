"""The speaker encoder's examples: several clips of one (speaker, speed), through overlap, turns, rooms and noise."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import HOP_SAMPLES
from rtsep.speaker.dimensions import STEP_FRAMES
from training.data.augment import Augmenter, apply_filter, shift_formants
from training.data.corpus import SPEEDS, Corpus, normalize_power
from training.models.frontend import compute_power, compute_stft

CLIP_FRAMES = 192
SPEED_CLASS_WEIGHTS = (1, 3, 5, 3, 1)  # each speed class of a speaker counts as another speaker
GROUP_SIZE = 16  # classes of similar pitch, which are each other's hard negatives
REUSE_COUNT = 3  # times that a rendered clip is used, each with another microphone and noise


class Examples(NamedTuple):
    """The clips of one class are consecutive."""

    mel_power: Tensor  # (B, CLIP_FRAMES, MEL_COUNT), relative to the level
    is_dominant: Tensor  # (B, steps): 1 where the row's own speaker is the loudest
    classes: Tensor  # (B,)


def _draw_classes(corpus: Corpus, class_count: int) -> tuple[Tensor, Tensor]:
    """(speaker, speed class), each (class_count,), in groups of similar pitch at one speed."""
    group_size = min(GROUP_SIZE, class_count, len(corpus.weight) - 1)
    anchors = torch.multinomial(corpus.weight**0.7, -(-class_count // group_size), replacement=True)
    speaker = torch.multinomial(corpus.pair_weight[anchors] * corpus.weight**-0.3, group_size).flatten()
    speed_class = torch.multinomial(corpus.weight.new_tensor(SPEED_CLASS_WEIGHTS), len(anchors), replacement=True)
    return speaker[:class_count], speed_class.repeat_interleave(group_size)[:class_count]


def _render_clips(corpus: Corpus, random: Augmenter, speaker: Tensor, speed_class: Tensor, count: int) -> Tensor:
    """Power spectra (n, frames, D): `count` clips of each class, from separate parts of the speaker's audio."""
    first_start = random.draw_uniform(len(speaker))
    gaps = [random.draw_uniform(len(speaker), 0.7 / count, 1.3 / count) for _ in range(count - 1)]
    start = torch.stack([first_start, *gaps], 1).cumsum(1).flatten(0, 1)
    n = len(start)
    nominal_speed = 2 + 3 * speed_class.repeat_interleave(count)
    rows = torch.randperm(n, device=random.device)[: -(-n // 3)]  # these keep the class's vocal tract at another pitch
    speed = nominal_speed.clone()
    speed[rows] = (speed[rows] + (1.3 * random.draw_normal(len(rows))[:, 0]).round().long()).clamp(0, len(SPEEDS) - 1)
    audio = corpus.cut_clips(
        speaker.repeat_interleave(count), speed, start, torch.ones_like(start), CLIP_FRAMES * HOP_SAMPLES
    )
    audio[rows] = shift_formants(audio[rows], (corpus.speeds[nominal_speed] / corpus.speeds[speed])[rows, None])
    audio = apply_filter(audio, random.draw_coloration(n, 2), random.draw_rir(n, random.draw_flag(n, 0.5)))
    return compute_power(compute_stft(normalize_power(audio)))


def _mix_examples(
    random: Augmenter,
    mel_matrix: Tensor,
    clips: Tensor,
    noise: Tensor,
    classes: Tensor,
    clips_per_class: int,
    microphone_scale: float,
) -> Examples:
    """clips and noise are mel powers (n, frames, MEL_COUNT)."""
    n = len(clips)
    frame = torch.arange(CLIP_FRAMES, device=clips.device)[:, None]

    def convert_response(response_db: Tensor) -> Tensor:
        return (10 ** (response_db[:, :-1] / 10) @ mel_matrix)[:, None]

    microphone_db = random.draw_microphone(n) * random.draw_uniform(n, 0, microphone_scale)
    clips = clips * convert_response(microphone_db + random.draw_band_edges(n))
    clips = clips / (clips.mean((1, 2), keepdim=True) + 1e-9)
    kind = random.draw_uniform(n)[..., None]  # low: another talker or silence comes first; high: overlap
    is_lead_in = (kind < 0.22) & (frame <= random.draw_uniform(n, 20, 120)[..., None])
    other_gain = (kind > 0.8) * random.draw_gain(n, -15, 0)[..., None] ** 2 + is_lead_in * (kind < 0.15)
    own = clips * ~is_lead_in
    other = clips.roll(2 * int(torch.randint(clips_per_class // 2, GROUP_SIZE, ())) + 1, 0) * other_gain
    noise_gain = (random.draw_gain(n, -45, -6) * random.draw_flag(n, 0.7))[..., None] ** 2
    power = own + other + noise[torch.randint(len(noise), (n,), device=clips.device)] * noise_gain
    power = power * convert_response(random.draw_telephone_band(n, 0.16))
    power = power + (random.draw_gain(n, -75, -45) ** 2)[..., None] * (1 + 0.5 * torch.randn_like(power)).abs()
    drift = F.interpolate(random.draw_normal(n, 4)[:, None], CLIP_FRAMES, mode="linear").mT
    level = power.mean((1, 2), keepdim=True) * (0.4 * drift + 0.7 * random.draw_normal(n)[..., None]).exp()
    own, other = (F.avg_pool1d(F.pad(x.mean(-1), (STEP_FRAMES - 1, 0)), STEP_FRAMES) for x in (own, other))
    return Examples(power / (level + 1e-20), ((own > 3 * other) & (own > 0.005)).float(), classes)


@torch.no_grad()
def generate_examples(
    corpus: Corpus,
    random: Augmenter,
    mel_matrix: Tensor,
    n: int,
    clips_per_class: int = 2,
    reuse_count: int = REUSE_COUNT,
    microphone_scale: float = 1.0,
) -> Iterator[Examples]:
    """n examples at a time."""
    while True:
        chunks = []
        for _ in range(2):
            speaker, speed_class = _draw_classes(corpus, n // clips_per_class)
            clips = _render_clips(corpus, random, speaker, speed_class, clips_per_class) @ mel_matrix
            classes = speaker * len(SPEED_CLASS_WEIGHTS) + speed_class
            chunks.append((clips, classes.repeat_interleave(clips_per_class)))
        noise = compute_power(compute_stft(random.draw_noise(-(-n // 4), CLIP_FRAMES * HOP_SAMPLES, 0.6))) @ mel_matrix
        noise = noise / (noise.mean((1, 2), keepdim=True) + 1e-3 * noise.mean())
        for clips, classes in chunks * reuse_count:
            yield _mix_examples(random, mel_matrix, clips, noise, classes, clips_per_class, microphone_scale)
