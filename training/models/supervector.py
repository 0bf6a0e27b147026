"""The supervector encoder's definition. `rtsep.speaker.supervector` runs it one frame at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import skip_init

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.speaker.dimensions import (
    CLUSTER_COUNT,
    CLUSTER_FEATURE_COUNT,
    HALF_AUDIBILITY_POWER,
    MEL_COUNT,
    MIN_CLUSTER_POSTERIOR,
    SUPERVECTOR_DECAY,
    SUPERVECTOR_MEL_FLOOR,
)
from training.models.cpu_ops import run_recurrence
from training.models.frontend import compress_mel


def stack_frame_pairs(mel_power: Tensor) -> Tensor:
    """(B, T, MEL_COUNT) -> (B, T / 2, 2 · MEL_COUNT): the log mel of frames t - 1 and t, then of t - 5 and t - 4."""
    log_mel = F.pad(compress_mel(mel_power, SUPERVECTOR_MEL_FLOOR), (0, 0, 5, 0))
    sums = log_mel[:, 1::2] + log_mel[:, :-1:2]
    return torch.cat([sums[:, 2:], sums[:, :-2]], -1)


def compute_audibility(mel_power: Tensor) -> Tensor:
    """(B, T, MEL_COUNT) -> (B, T / 2, 1): the weight of each even frame."""
    power = mel_power[:, ::2].mean(-1, keepdim=True)
    return power / (power + HALF_AUDIBILITY_POWER)


class SupervectorEncoder(nn.Module):
    """A linear map for each cluster of frames. `fit_supervector` sets the weights; they take no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.features = skip_init(nn.Linear, 2 * MEL_COUNT, CLUSTER_FEATURE_COUNT)
        self.clusters = skip_init(nn.Linear, CLUSTER_FEATURE_COUNT, CLUSTER_COUNT)
        self.projections = skip_init(nn.Linear, CLUSTER_FEATURE_COUNT, CLUSTER_COUNT * EMBEDDING_PART_SIZE)
        self.requires_grad_(False)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def assign_clusters(self, mel_power: Tensor) -> tuple[Tensor, Tensor]:
        """The features (B, T / 2, CLUSTER_FEATURE_COUNT) and each cluster's weight (B, T / 2, CLUSTER_COUNT)."""
        features = self.features(stack_frame_pairs(mel_power))
        posterior = self.clusters(features).softmax(-1)
        return features, (posterior - MIN_CLUSTER_POSTERIOR).clamp(min=0) * compute_audibility(mel_power)

    def forward(self, mel_power: Tensor) -> Tensor:
        """mel_power (B, T, MEL_COUNT), from the start of a stream -> (B, T / 2, EMBEDDING_PART_SIZE)."""
        features, weights = (x.flatten(0, 1) for x in self.assign_clusters(mel_power))
        update = weights @ self.projections.bias.view(CLUSTER_COUNT, -1)
        for weight, matrix in zip(weights.T, self.projections.weight.split(EMBEDDING_PART_SIZE), strict=True):
            rows = weight.nonzero()[:, 0]
            update.index_add_(0, rows, weight[rows, None] * features[rows] @ matrix.T)
        update = update.view(len(mel_power), -1, EMBEDDING_PART_SIZE).cpu()
        state = run_recurrence(torch.full_like(update, SUPERVECTOR_DECAY), update, torch.zeros_like(update[:, 0]))
        return (state * torch.rsqrt(1 + state.square().sum(-1, keepdim=True))).to(mel_power.device)
