"""The speaker encoder's definition. `rtsep.speaker` runs the same network one step at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.speaker.dimensions import (
    CONTEXT_FRAMES,
    CONVOLUTION_CHANNELS,
    ENCODER_BLOCK_COUNT,
    ENCODER_WIDTH,
    MEL_COUNT,
    MEL_FLOOR,
    OUTPUT_SCALE,
    PART_SCALES,
    SPEECH_POWER,
    STEP_FRAMES,
    build_mel_matrix,
)
from training.models.frontend import compress_mel
from training.models.layers import GatedRecurrence, apply_rms_norm, build_mlp
from training.models.supervector import SupervectorEncoder


class ConvInput(nn.Module):
    """Log mel (B, T, MEL_COUNT) -> (B, steps, ENCODER_WIDTH). Each convolution halves both axes."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(5 * 8, CONVOLUTION_CHANNELS)  # 5 frames, oldest first, by 8 mels
        self.second = nn.Linear(3 * 4 * CONVOLUTION_CHANNELS, CONVOLUTION_CHANNELS)  # frames t-4, t-2, t by 4 rows
        self.output = nn.Linear(MEL_COUNT // 4 * CONVOLUTION_CHANNELS, ENCODER_WIDTH)

    def forward(self, mel: Tensor) -> Tensor:
        patches = F.pad(mel, (3, 3, CONTEXT_FRAMES, 0)).unfold(1, 5, 2).unfold(2, 8, 2).flatten(3)
        x = F.silu(self.first(patches)).permute(0, 3, 1, 2)
        kernel = self.second.weight.view(CONVOLUTION_CHANNELS, 3, 4, CONVOLUTION_CHANNELS).permute(0, 3, 1, 2)
        x = F.conv2d(x, kernel, self.second.bias, stride=2, padding=(0, 1))
        return self.output(apply_rms_norm(F.silu(x).permute(0, 2, 3, 1).flatten(2)))


class Block(nn.Module):
    def __init__(self, max_decay_logit: float) -> None:
        super().__init__()
        self.recurrence = GatedRecurrence(ENCODER_WIDTH, ENCODER_WIDTH, max_decay_logit)
        self.mlp = build_mlp(ENCODER_WIDTH, 2 * ENCODER_WIDTH, ENCODER_WIDTH)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        update, state = self.recurrence(apply_rms_norm(x), state)
        x = x + update
        return x + self.mlp(apply_rms_norm(x)), state


class SpeakerEncoder(nn.Module):
    """An embedding per step, of whoever dominates it. The norm, under 1, is the confidence."""

    mel_matrix: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mel_matrix", torch.from_numpy(build_mel_matrix()), persistent=False)
        self.conv_input = ConvInput()
        self.blocks = nn.ModuleList(Block(1 + index) for index in range(ENCODER_BLOCK_COUNT))
        self.output = nn.Linear(ENCODER_WIDTH, EMBEDDING_PART_SIZE)
        self.supervector = SupervectorEncoder()

    def forward(self, mel_power: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """The network's part (B, steps, EMBEDDING_PART_SIZE) and the final states (B, blocks, width).

        mel_power (B, T, MEL_COUNT) is relative to the tracked level.
        """
        mel = compress_mel(mel_power, MEL_FLOOR)
        with torch.autocast("cuda", torch.bfloat16, enabled=mel.is_cuda):
            x = self.conv_input(mel).float()
            final_states = []
            for block, state in zip(self.blocks, states.unbind(1), strict=True):
                x, state = block(x, state.clone())
                final_states.append(state)
            x = OUTPUT_SCALE * self.output(apply_rms_norm(x)).float()
        return x * torch.rsqrt(1 + x.square().sum(-1, keepdim=True)), torch.stack(final_states, 1)

    @torch.no_grad()
    def embed_steps(self, mel_power: Tensor) -> Tensor:
        """(B, T, MEL_COUNT) from the start of a stream -> (B, steps, EMBEDDING_SIZE). The network sets the norm."""
        network_part = self(mel_power, mel_power.new_zeros(len(mel_power), ENCODER_BLOCK_COUNT, ENCODER_WIDTH))[0]
        direction = F.normalize(self.supervector(mel_power)[:, :: STEP_FRAMES // 2], dim=-1, eps=1e-6)
        supervector_part = network_part.norm(dim=-1, keepdim=True) * direction
        return torch.cat([PART_SCALES[0] * network_part, PART_SCALES[1] * supervector_part], -1)

    def embed_frames(self, log_power: Tensor) -> Tensor:
        """(B, T, D) from the start of a stream -> (B, T, EMBEDDING_SIZE)."""
        embedding = self.embed_steps(log_power.exp() @ self.mel_matrix)
        return embedding.repeat_interleave(STEP_FRAMES, 1)[:, : log_power.shape[1]]

    def embed_speaker(self, log_power: Tensor) -> Tensor:
        """(B, T, D) of one speaker -> the unit-length mean embedding of its speech frames."""
        is_speech = log_power.exp().mean(-1, keepdim=True) > SPEECH_POWER
        return F.normalize((self.embed_frames(log_power) * is_speech).sum(1), dim=-1)
