"""The gate's definition. `rtsep.gate.network` runs the same network one frame at a time."""

from collections.abc import Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.gate.dimensions import (
    BLOCK_COUNT,
    ENROLLED_SCORE_COUNT,
    FEATURE_COUNT,
    LOGIT_SCALE,
    MEMORY_NORM_OFFSET,
    MEMORY_RATE,
    MEMORY_SCORE_COUNT,
    OUTPUT_COUNT,
    SIGNAL_COUNT,
    SOURCE_COUNT,
    TRACKER_OUTPUT_SCALE,
    VOICE_FEATURE_COUNT,
    VOICE_OUTPUT_SCALE,
    WIDTH,
)
from rtsep.gate.limits import LIMITS, Limit
from rtsep.gate.tracker_features import VOICE_LOGITS
from rtsep.speaker.dimensions import STEP_FRAMES
from training.models.cpu_ops import run_recurrence
from training.models.layers import GatedRecurrence, apply_rms_norm, build_mlp


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = build_mlp(WIDTH, WIDTH, WIDTH)
        self.recurrence = GatedRecurrence(WIDTH, WIDTH, 6)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mlp(apply_rms_norm(x))
        return x + self.recurrence(apply_rms_norm(x), x.new_zeros(len(x), WIDTH))[0]


class VoiceStage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.feature_input = nn.Linear(VOICE_FEATURE_COUNT, WIDTH)
        self.enrolled_input = nn.Linear(ENROLLED_SCORE_COUNT, WIDTH)
        self.write_output = nn.Linear(WIDTH, 2 * SOURCE_COUNT)
        self.memory_input = nn.Linear(MEMORY_SCORE_COUNT, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCK_COUNT))
        self.output = build_mlp(WIDTH, WIDTH, OUTPUT_COUNT)

    def _score_memories(self, x: Tensor, parts: Sequence[Tensor], enrolled: Tensor) -> Tensor:
        """(B, steps, MEMORY_SCORE_COUNT), from x (B, steps, WIDTH) and each part's sources."""
        logits = self.write_output(apply_rms_norm(x)).unflatten(-1, (2, SOURCE_COUNT)).split([1, SIGNAL_COUNT], -1)
        scores = []
        for sources, part_logits, target in zip(parts, logits, enrolled[:, 0].unbind(1), strict=True):
            write = MEMORY_RATE * F.pad(part_logits, (1, 0)).softmax(-1)[..., 1:]  # (B, steps, role, source)
            decay = (1 - write.sum(-1, keepdim=True)).expand(-1, -1, -1, EMBEDDING_PART_SIZE).flatten(2)
            update = (write[..., None] * sources[:, :, None]).sum(3).flatten(2)
            memory = run_recurrence(decay, update, torch.zeros_like(update[:, 0])).unflatten(-1, (2, -1))
            norm = (memory.square().sum(-1) + 1e-8).sqrt()
            scale = 1 / (norm + MEMORY_NORM_OFFSET)
            source_scores = 4 * scale[:, :, None] * (sources[:, :, :, None] * memory[:, :, None]).sum(-1)
            target_scores = 4 * scale * (memory * target[:, None, None]).sum(-1)
            pair_score = 3 * scale[..., :1] * scale[..., 1:] * (memory[:, :, :1] * memory[:, :, 1:]).sum(-1)
            scores.append((source_scores.flatten(2), target_scores, pair_score, 3 * norm))
        return torch.cat([*chain(*zip(*scores, strict=True))][:-1], -1)  # one part's norms are enough

    def forward(self, features: Tensor, sources: Tensor, enrolled: Tensor) -> Tensor:
        """Logits (B, T, OUTPUT_COUNT).

        features: (B, T, VOICE_FEATURE_COUNT). sources: (B, steps, SOURCE_COUNT, size). enrolled: (B, role, part, size).
        """

        def hold_steps(x: Tensor) -> Tensor:
            return x.repeat_interleave(STEP_FRAMES, 1)[:, : features.shape[1]]

        parts = sources.split([1, SIGNAL_COUNT], 2)
        scores = [
            4 * (x[:, :, :, None] * enrolled[:, None, None, :, part]).sum(-1).flatten(2)  # (source, role)
            for part, x in enumerate(parts)
        ]
        scores += [
            4 * sources.norm(dim=-1) - 3,
            2 * (sources[:, :, 2:3] * sources[:, :, 1::2]).sum(-1),  # the refined signal against the other two
            enrolled[:, None, :, 0].square().sum(-1).expand(-1, sources.shape[1], -1),
        ]
        x = self.blocks[0](self.feature_input(features) + hold_steps(self.enrolled_input(torch.cat(scores, -1))))
        x = x + hold_steps(self.memory_input(self._score_memories(x[:, ::STEP_FRAMES], parts, enrolled)))
        for block in self.blocks[1:]:
            x = block(x)
        return VOICE_OUTPUT_SCALE * self.output(apply_rms_norm(x))


def get_voice_logits(features: Tensor) -> Tensor:
    """Those that the engine's voice stage gave."""
    return LOGIT_SCALE * features[..., VOICE_LOGITS : VOICE_LOGITS + OUTPUT_COUNT]


class TrackerStage(nn.Module):
    """It starts with nearly the voice stage's logits."""

    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Linear(FEATURE_COUNT, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.output = build_mlp(2 * WIDTH, WIDTH, 2 * OUTPUT_COUNT)
        self.get_parameter("lstm.bias_ih_l0").data[WIDTH : 2 * WIDTH] = torch.linspace(0, 5, WIDTH)  # of forgetting
        self.get_parameter("output.2.bias").data[:] = torch.arange(2 * OUTPUT_COUNT) // OUTPUT_COUNT

    def forward(self, features: Tensor, dropout: float = 0.0) -> Tensor:
        """(B, T, FEATURE_COUNT) -> logits (B, T, OUTPUT_COUNT).

        dropout: the share of the first layer's units that is removed for a whole stream.
        """
        x = F.silu(self.input(features)) * F.dropout(torch.ones(len(features), 1, WIDTH), dropout)
        offsets, weights = (TRACKER_OUTPUT_SCALE * self.output(torch.cat([x, self.lstm(x)[0]], -1))).chunk(2, -1)
        return offsets + weights.sigmoid() * get_voice_logits(features)


def _compute_limit(limit: Limit, features: Tensor) -> Tensor:
    return F.linear(features, torch.from_numpy(limit.weights), torch.from_numpy(limit.biases)).relu().sum(-1, True)


def limit_gains(logits: Tensor, features: Tensor, stage: str) -> Tensor:
    """The tracker stage's logits, with the engine's limits on the gains and on the target's activity."""
    rise, fall = (_compute_limit(limit, features) for limit in LIMITS[stage])
    voice_logits = get_voice_logits(features)[..., :2]
    gains = logits[..., :2].clamp(voice_logits - fall, voice_logits + rise)
    presence = logits[..., 2:3].minimum(gains.detach().amax(-1, keepdim=True))
    return torch.cat([gains, presence, logits[..., 3:]], -1)


class Gate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.voice = VoiceStage()
        self.enrolled = TrackerStage()
        self.unenrolled = TrackerStage()
