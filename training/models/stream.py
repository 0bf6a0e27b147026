"""Run the refiner along streams, one segment at a time. Adaptation statistics take effect at the next segment."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from rtsep.constants import COMPONENT_COUNT, REFINER_BIN_COUNT
from rtsep.refiner.band_edge import extrapolate_band_edge
from rtsep.refiner.dimensions import (
    ACTIVE_PROBABILITY,
    BLOCK_COUNT,
    BLOCK_STATE_SIZE,
    HALF_EVIDENCE_FRAMES,
    INACTIVE_PROBABILITY,
    MAX_EVIDENCE_FRAMES,
    MIN_TARGET_FRAMES,
)
from training.models.features import compute_features
from training.models.frontend import get_bandwidth_masks
from training.models.gmm import Gmm, adapt_gmm, compute_responsibilities
from training.models.refiner import Inputs, Outputs, Refiner


class Frames(NamedTuple):
    """T frames of B streams."""

    spectrum: Tensor  # (B, 2 + T, D), from two frames early
    log_power: Tensor  # (B, T, D)
    bandwidth: Tensor  # (B, T)

    def get_segment(self, start: int, end: int) -> Self:
        return type(self)(*((x[:, start : end + extra] for x, extra in zip(self, (2, 0, 0), strict=True))))


class Setup(NamedTuple):
    """What is constant in a stream. The axis of length 2 is the target, then the interferer."""

    log_weight: Tensor  # (B, 2, K). A voice that is not enrolled is the background model
    mean: Tensor  # (B, 2, K, D)
    std: Tensor
    is_enrolled: Tensor  # (B, 2). With no enrolled target, the primary talker is kept
    is_reversed: Tensor  # (B, 1): 1 if the audio runs backwards in time
    muting_weight: Tensor  # (B, 1), from 0 to 1: how much more muting costs than leaking
    routing: Tensor  # (B, 2, 2): how much of role j's solo frames adapts voice i. The identity, outside training

    def get_gmm(self, role: int) -> Gmm:
        return Gmm(self.log_weight[:, role], self.mean[:, role], self.std[:, role])


class State(NamedTuple):
    recurrence: Tensor  # (B, BLOCK_COUNT, BLOCK_STATE_SIZE)
    target_frames: Tensor  # (B, 1): frames in which the target certainly spoke
    counts: Tensor  # (B, 2, K): solo frames per component
    deviation_sum: Tensor  # (B, 2, K, D): those frames' distance from the enrolled mean


def create_state(stream_count: int, device: str = "cpu") -> State:
    shapes = [(BLOCK_COUNT, BLOCK_STATE_SIZE), (1,)]
    shapes += [(2, COMPONENT_COUNT), (2, COMPONENT_COUNT, REFINER_BIN_COUNT)]
    return State(*(torch.zeros(stream_count, *shape, device=device) for shape in shapes))


def _extrapolate_band_edges(setup: Setup) -> Setup:
    mean = setup.mean.clone()
    variance = setup.std**2
    extrapolate_band_edge(mean, variance)
    return setup._replace(mean=mean, std=variance.sqrt())


def _compute_conditions(setup: Setup, state: State) -> Tensor:
    """(B, CONDITION_COUNT)."""
    evidence = torch.cat([state.counts.sum(-1), state.target_frames], 1)
    conditions = [
        evidence / (evidence + HALF_EVIDENCE_FRAMES),
        1 - setup.is_enrolled[:, :1],
        setup.is_enrolled[:, 1:],
        torch.zeros_like(setup.is_reversed),  # unused
        setup.is_reversed,
        2 * setup.muting_weight - 1,
    ]
    return torch.cat(conditions, 1)


def _update_state(frames: Frames, setup: Setup, state: State, responsibility: Tensor, activity: Tensor) -> State:
    """Add the segment's solo frames to the adaptation statistics. responsibility: (B, 2, T, K)."""
    target_frames = state.target_frames[:, None] + (activity[..., :1] > ACTIVE_PROBABILITY).cumsum(1)
    is_allowed = torch.cat([torch.ones_like(target_frames), target_frames >= MIN_TARGET_FRAMES], -1)
    is_solo = (activity > ACTIVE_PROBABILITY) & (activity.flip(-1) < INACTIVE_PROBABILITY)
    weight = setup.routing @ (is_solo * is_allowed).mT  # (B, 2, T)
    responsibility = responsibility * weight[..., None]
    new_counts = responsibility.sum(2)
    deviations = responsibility.mT @ frames.log_power[:, None] - new_counts[..., None] * setup.mean
    counts = state.counts + new_counts
    decay = MAX_EVIDENCE_FRAMES / counts.sum(-1, keepdim=True).clamp(min=MAX_EVIDENCE_FRAMES)
    return state._replace(
        target_frames=target_frames[:, -1],
        counts=counts * decay,
        deviation_sum=(state.deviation_sum + deviations) * decay[..., None],
    )


def run_segment(refiner: Refiner, frames: Frames, setup: Setup, state: State) -> tuple[Outputs, State]:
    with torch.no_grad():
        setup = _extrapolate_band_edges(setup)
        bin_mask = get_bandwidth_masks(frames.bandwidth.device)[frames.bandwidth]
        gmms = [adapt_gmm(setup.get_gmm(role), state.counts[:, role], state.deviation_sum[:, role]) for role in (0, 1)]
        planes, taps = compute_features(frames.spectrum, frames.log_power, bin_mask, *gmms)
        inputs = Inputs(planes, taps, gmms, _compute_conditions(setup, state))
    outputs, recurrence = refiner(inputs, state.recurrence)
    with torch.no_grad():
        responsibility = torch.stack([compute_responsibilities(frames.log_power, bin_mask, gmm) for gmm in gmms], 1)
        state = state._replace(recurrence=recurrence)
        return outputs, _update_state(frames, setup, state, responsibility, outputs.activity_logits.sigmoid())
