"""The refiner's definition. `rtsep.refiner` runs the same network one frame at a time."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.refiner.dimensions import (
    BAND_COUNT,
    BAND_GROUPS,
    BAND_HIDDEN_SIZE,
    BAND_WIDTH,
    BIN_PADDING,
    BLOCK_COUNT,
    BOTTLENECK_SIZE,
    CONDITION_COUNT,
    FRAME_WIDTH,
    HEAD_COUNT,
    HEAD_SIZE,
    INPUT_GAIN,
    PLANE_COUNT,
    TAP_COUNT,
)
from training.models.gmm import Gmm
from training.models.layers import GatedRecurrence, apply_rms_norm, build_mlp

VOICE_DROPOUT = 0.05


class Inputs(NamedTuple):
    planes: Tensor  # (B, T, D, PLANE_COUNT)
    taps: Tensor  # (B, T, D, TAP_COUNT), complex
    gmms: list[Gmm]  # the target's, then the interferer's
    conditions: Tensor  # (B, CONDITION_COUNT)


class Outputs(NamedTuple):
    spectrum: Tensor  # (B, T, D): the target's
    activity_logits: Tensor  # (B, T, 2): the target is audible; something else is


class BandInput(nn.Module):
    """(..., D, planes) -> (..., BAND_COUNT, BAND_WIDTH). A band reads half a band beyond each of its edges."""

    def __init__(self, plane_count: int) -> None:
        super().__init__()
        self.groups = nn.ModuleList(nn.Linear(2 * size * plane_count, BAND_WIDTH) for *_, size in BAND_GROUPS)
        self.position = nn.Parameter(0.2 * torch.randn(BAND_COUNT, BAND_WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (0, 0, BIN_PADDING, BIN_PADDING))
        bands = []
        for (first, end, size), linear in zip(BAND_GROUPS, self.groups, strict=True):
            halves = [x[..., BIN_PADDING + first + s : BIN_PADDING + end + s, :] for s in (-size // 2, size // 2)]
            bands.append(linear(torch.cat([half.unflatten(-2, (-1, size)).flatten(-2) for half in halves], -1)))
        return torch.cat(bands, -2) + self.position


class VoiceEncoder(nn.Module):
    """A GMM -> one token per component, a frame-level summary and a summary per band."""

    def __init__(self) -> None:
        super().__init__()
        self.band_input = BandInput(2)
        self.band_output = nn.Linear(BAND_WIDTH, BAND_WIDTH)
        self.token_mlp = build_mlp(2 * REFINER_BIN_COUNT, FRAME_WIDTH, FRAME_WIDTH)
        self.context = nn.Linear(FRAME_WIDTH, BAND_WIDTH)
        self.pooling = nn.Linear(FRAME_WIDTH, 1)

    def forward(self, gmm: Gmm) -> list[Tensor]:
        x = torch.stack([gmm.mean / 4 + 2.5, gmm.std.log()], -1)
        tokens = apply_rms_norm(self.token_mlp(x.flatten(2)))
        weight = (0.5 * gmm.log_weight + self.pooling(tokens)[..., 0]).softmax(-1)
        bands = self.band_output(F.silu(self.band_input(x) + self.context(tokens)[:, :, None]))
        summary = (weight[..., None] * tokens).sum(1)
        parts = tokens, summary, (weight[..., None, None] * bands).sum(1)
        return [F.dropout(part, VOICE_DROPOUT, self.training) for part in parts]


class Block(nn.Module):
    """Updates bands (B, T, BAND_COUNT, BAND_WIDTH) and frame (B, T, FRAME_WIDTH), which attends to the voices."""

    def __init__(self) -> None:
        super().__init__()
        attention_size = HEAD_COUNT * HEAD_SIZE
        link_size = BAND_COUNT * BOTTLENECK_SIZE
        self.band_down = nn.Linear(BAND_WIDTH, BOTTLENECK_SIZE)
        self.band_to_frame = nn.Linear(link_size, FRAME_WIDTH)
        self.query = nn.Linear(FRAME_WIDTH, attention_size)
        self.key_value = nn.Linear(FRAME_WIDTH, 2 * attention_size)
        self.attention_output = nn.Linear(attention_size, FRAME_WIDTH)
        self.frame_gain = nn.Linear(2 * FRAME_WIDTH, FRAME_WIDTH)
        self.frame_recurrence = GatedRecurrence(FRAME_WIDTH, FRAME_WIDTH, 5)
        self.frame_to_band = nn.Linear(FRAME_WIDTH, link_size)
        self.band_up = nn.Linear(BOTTLENECK_SIZE, 2 * BAND_WIDTH)
        self.band_gain = nn.Linear(2 * BAND_WIDTH, BAND_WIDTH)
        self.band_recurrence = GatedRecurrence(BAND_WIDTH, BAND_HIDDEN_SIZE, 3)
        self.band_mlp = build_mlp(3 * BAND_WIDTH, BAND_HIDDEN_SIZE, BAND_WIDTH)

    def forward(self, bands: Tensor, frame: Tensor, state: Tensor, *voices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens, token_bias, frame_summary, band_summary = voices
        normed_bands = apply_rms_norm(bands)
        frame = frame + self.band_to_frame(F.silu(self.band_down(normed_bands)).flatten(2))
        query = self.query(apply_rms_norm(frame)).unflatten(-1, (HEAD_COUNT, HEAD_SIZE)).transpose(1, 2)
        key, value = self.key_value(tokens).unflatten(-1, (2, HEAD_COUNT, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        attention = (query @ key.mT / math.sqrt(HEAD_SIZE) + token_bias[:, None, None]).softmax(-1)
        frame = frame + self.attention_output((attention.to(value.dtype) @ value).transpose(1, 2).flatten(2))
        modulated = apply_rms_norm(frame) * (1 + self.frame_gain(frame_summary)[:, None])
        update, frame_state = self.frame_recurrence(modulated, state[:, :FRAME_WIDTH])
        frame = frame + update

        link = self.frame_to_band(apply_rms_norm(frame)).unflatten(-1, (BAND_COUNT, BOTTLENECK_SIZE))
        scale, shift = self.band_up(link).chunk(2, -1)
        modulated = normed_bands * (1 + scale + self.band_gain(band_summary)[:, None]) + shift
        update, band_state = self.band_recurrence(modulated, state[:, FRAME_WIDTH:])
        bands = bands + update
        x = apply_rms_norm(bands)
        x = torch.cat([F.pad(x, (0, 0, 1, -1)), x, F.pad(x, (0, 0, -1, 1))], -1)
        return bands + self.band_mlp(x), frame, torch.cat([frame_state, band_state], 1)


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.voice_encoder = VoiceEncoder()
        self.role_embedding = nn.Parameter(0.3 * torch.randn(2, FRAME_WIDTH))
        self.band_input = BandInput(PLANE_COUNT)
        self.frame_input = nn.Linear(2 * REFINER_BIN_COUNT, FRAME_WIDTH)
        self.condition_input = nn.Linear(CONDITION_COUNT, FRAME_WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCK_COUNT))
        self.filter_outputs = nn.ModuleList(nn.Linear(BAND_WIDTH, size * 2 * TAP_COUNT) for *_, size in BAND_GROUPS)
        self.activity_output = nn.Linear(FRAME_WIDTH, 2)
        for parameter in self.filter_outputs.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Inputs, states: Tensor) -> tuple[Outputs, Tensor]:
        """Also returns the next states (B, BLOCK_COUNT, BLOCK_STATE_SIZE)."""
        planes, taps, gmms, conditions = inputs
        with torch.autocast("cuda", torch.bfloat16, enabled=planes.is_cuda):
            target, other = map(self.voice_encoder, gmms)
            tokens = torch.cat([target[0] + self.role_embedding[0], other[0] + self.role_embedding[1]], 1)
            token_bias = 0.5 * torch.cat([gmm.log_weight for gmm in gmms], 1)
            voices = tokens, token_bias, torch.cat([target[1], other[1]], -1), torch.cat([target[2], other[2]], -1)
            bands = self.band_input(planes).float()
            frame = self.frame_input(torch.cat([planes[..., 0], planes[..., 6]], -1)).float()
            frame = frame + INPUT_GAIN * self.condition_input(conditions)[:, None]
            final_states = []
            for block, state in zip(self.blocks, states.unbind(1), strict=True):
                bands, frame, state = block(bands, frame, state.clone(), *voices)
                final_states.append(state)
            spectrum = self.apply_filter(bands, torch.view_as_real(taps))
            activity_logits = self.activity_output(apply_rms_norm(frame)).float()
        return Outputs(torch.view_as_complex(spectrum), activity_logits), torch.stack(final_states, 1)

    def apply_filter(self, bands: Tensor, taps: Tensor) -> Tensor:
        groups = apply_rms_norm(bands).split([(end - first) // size for first, end, size in BAND_GROUPS], 2)
        weight = torch.cat([layer(x).flatten(2) for layer, x in zip(self.filter_outputs, groups, strict=True)], 2)
        weight = weight.float().unflatten(2, (REFINER_BIN_COUNT, TAP_COUNT, 2))
        real = (weight[..., 0] * taps[..., 0] - weight[..., 1] * taps[..., 1]).sum(-1)
        imaginary = (weight[..., 0] * taps[..., 1] + weight[..., 1] * taps[..., 0]).sum(-1)
        return torch.stack([real, imaginary], -1) + 0.5 * taps[..., 0, :]
