"""The gate's definition. `rtsep.speaker.gate` runs the same network one frame at a time."""

from collections.abc import Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.speaker.dimensions import (
    ENROLLED_SCORE_COUNT,
    GATE_BLOCK_COUNT,
    GATE_FEATURE_COUNT,
    GATE_MEMORY_NORM_OFFSET,
    GATE_MEMORY_RATE,
    GATE_OUTPUT_SCALE,
    GATE_WIDTH,
    MEMORY_SCORE_COUNT,
    SIGNAL_COUNT,
    SOURCE_COUNT,
    STEP_FRAMES,
)
from training.models.cpu_ops import run_recurrence
from training.models.layers import GatedRecurrence, apply_rms_norm, build_mlp


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = build_mlp(GATE_WIDTH, GATE_WIDTH, GATE_WIDTH)
        self.recurrence = GatedRecurrence(GATE_WIDTH, GATE_WIDTH, 6)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mlp(apply_rms_norm(x))
        return x + self.recurrence(apply_rms_norm(x), x.new_zeros(len(x), GATE_WIDTH))[0]


class Gate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.feature_input = nn.Linear(GATE_FEATURE_COUNT, GATE_WIDTH)
        self.enrolled_input = nn.Linear(ENROLLED_SCORE_COUNT, GATE_WIDTH)
        self.write_output = nn.Linear(GATE_WIDTH, 2 * SOURCE_COUNT)
        self.memory_input = nn.Linear(MEMORY_SCORE_COUNT, GATE_WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(GATE_BLOCK_COUNT))
        self.output = build_mlp(GATE_WIDTH, GATE_WIDTH, 4)

    def _score_memories(self, x: Tensor, parts: Sequence[Tensor], enrolled: Tensor) -> Tensor:
        """(B, steps, MEMORY_SCORE_COUNT), from x (B, steps, GATE_WIDTH) and each part's sources."""
        logits = self.write_output(apply_rms_norm(x)).unflatten(-1, (2, SOURCE_COUNT)).split([1, SIGNAL_COUNT], -1)
        scores = []
        for sources, part_logits, target in zip(parts, logits, enrolled[:, 0].unbind(1), strict=True):
            write = GATE_MEMORY_RATE * F.pad(part_logits, (1, 0)).softmax(-1)[..., 1:]  # (B, steps, role, source)
            decay = (1 - write.sum(-1, keepdim=True)).expand(-1, -1, -1, EMBEDDING_PART_SIZE).flatten(2)
            update = (write[..., None] * sources[:, :, None]).sum(3).flatten(2)
            memory = run_recurrence(decay, update, torch.zeros_like(update[:, 0])).unflatten(-1, (2, -1))
            norm = (memory.square().sum(-1) + 1e-8).sqrt()
            scale = 1 / (norm + GATE_MEMORY_NORM_OFFSET)
            source_scores = 4 * scale[:, :, None] * (sources[:, :, :, None] * memory[:, :, None]).sum(-1)
            target_scores = 4 * scale * (memory * target[:, None, None]).sum(-1)
            pair_score = 3 * scale[..., :1] * scale[..., 1:] * (memory[:, :, :1] * memory[:, :, 1:]).sum(-1)
            scores.append((source_scores.flatten(2), target_scores, pair_score, 3 * norm))
        return torch.cat([*chain(*zip(*scores, strict=True))][:-1], -1)  # one part's norms are enough

    def forward(self, features: Tensor, sources: Tensor, enrolled: Tensor) -> Tensor:
        """Logits (B, T, 4): of the refined signal's and the residual's gains, then of the target's and other activity.

        features: (B, T, GATE_FEATURE_COUNT). sources: (B, steps, SOURCE_COUNT, size). enrolled: (B, role, part, size).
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
        return GATE_OUTPUT_SCALE * self.output(apply_rms_norm(x))
