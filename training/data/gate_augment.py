"""Random changes to the gate's saved examples, which are too few to train on as they are."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.speaker.dimensions import HALF_AUDIBILITY_POWER, SIGNAL_COUNT, STEP_FRAMES
from rtsep.speaker.gate_features import BAND_FEATURES, SELF_RATIO_FEATURE, TARGET_RATIO_FEATURES
from training.build_gate_examples import GateExamples

MAX_EMBEDDING_OFFSET = 1.2
MAX_RATIO_OFFSET = 1.5
SIMILAR_INTERFERER_SHARE = 0.35
MAX_INTERFERER_OFFSET = 0.8
FEATURE_NOISE = 0.04  # constant offsets per stream, without which the gate memorises its streams
SPECTRUM_FEATURE_NOISE = 0.2
LOOP_STEP_RANGE = (50, 150)  # 2 to 6 s


def extend_stream(stream: GateExamples, frame_count: int) -> GateExamples:
    """Loop a random window of one stream until it has frame_count frames. The gate must hold through long turns."""
    step_count = len(stream.sources)
    size = int(torch.randint(*LOOP_STEP_RANGE, ()))
    end = int(torch.randint(size, step_count + 1, ()))
    loop = end - size + torch.arange(frame_count // STEP_FRAMES - step_count) % size
    steps = torch.cat([torch.arange(end), loop, torch.arange(end, step_count)])
    frames = (STEP_FRAMES * steps[:, None] + torch.arange(STEP_FRAMES)).flatten()
    features, sources, enrolled, *labels = stream
    return GateExamples(features[frames], sources[steps], enrolled, *(x[frames] for x in labels))


def perturb_features(features: Tensor) -> Tensor:
    scale = torch.full(features.shape[-1:], FEATURE_NOISE)
    scale[BAND_FEATURES] = scale[SELF_RATIO_FEATURE] = SPECTRUM_FEATURE_NOISE
    return features + scale * torch.randn_like(features[:, :1])


def move_towards_interferer(enrolled: Tensor, sources: Tensor, activity: Tensor) -> Tensor:
    """In some streams, make the target's enrolled embedding more like the interferer. Few real pairs are that close."""
    is_solo = (activity[..., 1] * (1 - activity[..., 0]))[:, ::STEP_FRAMES, None, None]
    interferer = F.normalize((sources[:, :, :2] * is_solo).sum(1), dim=-1)
    size = MAX_INTERFERER_OFFSET * (1 - torch.rand(len(enrolled), 1, 1) / SIMILAR_INTERFERER_SHARE).clamp(min=0)
    return torch.stack([F.normalize(enrolled[:, 0] + size * interferer, dim=-1), enrolled[:, 1]], 1)


def add_shared_offset(features: Tensor, sources: Tensor, enrolled: Tensor, pool: Tensor) -> tuple[Tensor, ...]:
    """In half of the streams, make all talkers more like the target, as they are when they share a microphone.

    The target's likelihood ratios rise, and all embeddings move towards one row of pool (n, part, size).
    """
    size = (2 * torch.rand(len(enrolled), 1, 1) - 1).clamp(min=0)
    offset = (MAX_EMBEDDING_OFFSET * size * pool[torch.randint(len(pool), (len(enrolled),))])[:, None]

    def move(x: Tensor, offset: Tensor) -> Tensor:
        norm = x.norm(dim=-1, keepdim=True)
        moved = x.addcmul(norm, offset)
        return moved.mul_(norm / (moved.norm(dim=-1, keepdim=True) + 1e-9))

    features = features.clone()
    power = (4 * features[..., :1] - 4).exp()
    features[..., TARGET_RATIO_FEATURES] += MAX_RATIO_OFFSET * size * power / (power + HALF_AUDIBILITY_POWER)
    return features, move(sources, offset[:, :, [0] + [1] * SIGNAL_COUNT]), move(enrolled, offset)
