"""Fit the supervector encoder in closed form: cluster the frames, then find the speaker's directions by LDA.

A clip's supervector holds, for each cluster, the mean distance of the clip's frames from that cluster's centre.
"""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import EMBEDDING_PART_SIZE, PRESETS_DIRECTORY
from rtsep.speaker.dimensions import (
    CLUSTER_COUNT,
    CLUSTER_FEATURE_COUNT,
    MEL_COUNT,
    STEP_FRAMES,
    SUPERVECTOR_DECAY,
)
from training.data.corpus import Corpus
from training.data.speaker_pairs import SPEED_CLASS_WEIGHTS, Examples, generate_examples
from training.models.layers import load_checkpoint, save_checkpoint
from training.models.speaker_encoder import SpeakerEncoder
from training.models.supervector import SupervectorEncoder, stack_frame_pairs
from training.options import add_data_arguments, create_parser, load_data
from training.verification import Trials

CEPSTRUM_COUNT = 40
DELTA_COUNT = CLUSTER_FEATURE_COUNT - CEPSTRUM_COUNT
# Clusters follow the level and the coarse envelope, which show the phone. The finer cepstra show the speaker.
CLUSTERING_WEIGHTS = torch.tensor([1.5] + [1.0] * 19 + [0.25] * 20 + [0.8] * 12 + [0.25] * (DELTA_COUNT - 12))
CLUSTER_PRECISION = 1.3
CLUSTERING_ITERATIONS = 15
CLUSTERING_BATCH_COUNT = 20
CLIPS_PER_CLASS = 6
BATCH_SIZE = 16 * CLIPS_PER_CLASS
BATCHES_PER_UPDATE = 20  # of the scatter matrix
MICROPHONE_SCALE = 0.6  # of the network's augmentation, which a linear map cannot undo
MULTI_SESSION_WEIGHT = 3.0  # only such speakers show how a voice varies from day to day
REGULARIZATION = 0.7  # relative to the mean variance within a class
SPEECH_STATE_NORM = 3.0


def fit_clusters(encoder: SupervectorEncoder, batches: list[Examples]) -> Tensor:
    """Set the feature and cluster layers, and return the centres (CLUSTER_COUNT, CLUSTER_FEATURE_COUNT)."""
    frames = torch.cat([stack_frame_pairs(batch.mel_power)[:, ::2][batch.is_dominant > 0] for batch in batches])
    basis = torch.cos(torch.pi * torch.arange(CEPSTRUM_COUNT)[:, None] * (torch.arange(MEL_COUNT) + 0.5) / MEL_COUNT)
    deltas = basis[:DELTA_COUNT]
    transform = torch.cat([torch.cat([basis, 0 * basis], 1), torch.cat([deltas, -deltas], 1)])
    std, mean = torch.std_mean(frames @ transform.T, 0)
    encoder.features.weight.copy_(transform / std[:, None])
    encoder.features.bias.copy_(-mean / std)
    features = encoder.features(frames)
    centers = features[torch.randperm(len(features))[:CLUSTER_COUNT]]
    for _ in range(CLUSTERING_ITERATIONS):
        encoder.clusters.weight.copy_(CLUSTER_PRECISION * CLUSTERING_WEIGHTS**2 * centers)
        encoder.clusters.bias.copy_(-0.5 * (encoder.clusters.weight * centers).sum(1))
        posterior = encoder.clusters(features).softmax(-1)
        centers = posterior.T @ features / (posterior.sum(0)[:, None] + 1e-6)
    return centers


def compute_supervectors(encoder: SupervectorEncoder, centers: Tensor, batch: Examples) -> Tensor:
    """(classes, CLIPS_PER_CLASS, CLUSTER_COUNT · CLUSTER_FEATURE_COUNT)."""
    features, weights = encoder.assign_clusters(batch.mel_power)
    weights = weights * batch.is_dominant.repeat_interleave(STEP_FRAMES // 2, 1)[..., None]
    weights = weights / (weights.sum((1, 2), keepdim=True) + 1)
    return (weights.mT @ features - weights.sum(1)[..., None] * centers).view(-1, CLIPS_PER_CLASS, centers.numel())


def collect_statistics(
    encoder: SupervectorEncoder, centers: Tensor, batches: Iterator[Examples], corpus: Corpus, deadline: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The scatter within classes, each class's sum of supervectors, and its number of clips."""
    scatter = torch.zeros(centers.numel(), centers.numel())
    sums = torch.zeros(len(corpus.weight) * len(SPEED_CLASS_WEIGHTS), centers.numel())
    counts = torch.zeros(len(sums), 1)
    while time.time() < deadline or not counts.any():
        chunk = list(islice(batches, BATCHES_PER_UPDATE))
        classes = torch.cat([batch.classes[::CLIPS_PER_CLASS] for batch in chunk])
        vectors = torch.cat([compute_supervectors(encoder, centers, batch) for batch in chunk])
        sums.index_add_(0, classes, vectors.sum(1))
        counts += CLIPS_PER_CLASS * classes.bincount(minlength=len(counts))[:, None]
        weight = torch.where(corpus.session_counts[classes // len(SPEED_CLASS_WEIGHTS)] > 1, MULTI_SESSION_WEIGHT, 1.0)
        deviations = ((vectors - vectors.mean(1, keepdim=True)) * weight.sqrt()[:, None, None]).flatten(0, 1).numpy()
        scatter += torch.from_numpy(deviations.T @ deviations)  # NumPy computes half of a symmetric product
    return scatter, sums, counts


def fit_projections(
    encoder: SupervectorEncoder, centers: Tensor, scatter: Tensor, sums: Tensor, counts: Tensor
) -> None:
    """Whiten the variation within classes, and keep the directions in which the classes then differ most."""
    mean = sums.sum(0) / counts.sum()
    class_deviations = (sums - counts * mean) / counts.clamp(min=1) ** 0.6
    factor = torch.linalg.cholesky(scatter / scatter.diag().mean() + REGULARIZATION * torch.eye(len(scatter)))
    whitened = torch.linalg.solve_triangular(factor, class_deviations[counts[:, 0] > 0].T, upper=False)
    directions = torch.svd_lowrank(whitened, EMBEDDING_PART_SIZE + 32, niter=4)[0][:, :EMBEDDING_PART_SIZE]
    directions = F.pad(directions, (0, EMBEDDING_PART_SIZE - directions.shape[1]))  # a small corpus has fewer
    projection = torch.linalg.solve_triangular(factor.T, directions, upper=True)
    class_norm = ((sums / counts - mean)[counts[:, 0] > 0] @ projection).norm(dim=1).median()
    projection *= SPEECH_STATE_NORM * (1 - SUPERVECTOR_DECAY) / class_norm
    matrices = projection.view(CLUSTER_COUNT, CLUSTER_FEATURE_COUNT, -1).mT
    encoder.projections.weight.copy_(matrices.flatten(0, 1))
    encoder.projections.bias.copy_((-(matrices @ centers[..., None])[..., 0] - mean @ projection).flatten())


def main() -> None:
    parser = create_parser(__doc__)
    add_data_arguments(parser)
    parser.add_argument("output", type=Path, help="the .npz checkpoint to write")
    parser.add_argument(
        "--start", type=Path, default=PRESETS_DIRECTORY / "speaker_encoder.npz", help="the checkpoint with the network"
    )
    arguments = parser.parse_args()
    corpus, held_out, augmenter = load_data(arguments, "cpu")
    encoder = load_checkpoint(SpeakerEncoder(), arguments.start, "supervector").eval()
    batches = generate_examples(corpus, augmenter, encoder.mel_matrix, BATCH_SIZE, CLIPS_PER_CLASS, 1, MICROPHONE_SCALE)
    centers = fit_clusters(encoder.supervector, list(islice(batches, CLUSTERING_BATCH_COUNT)))
    statistics = collect_statistics(encoder.supervector, centers, batches, corpus, time.time() + arguments.seconds)
    print(f"{statistics[2].sum():.0f} clips", flush=True)
    fit_projections(encoder.supervector, centers, *statistics)
    save_checkpoint(encoder, arguments.output)
    if held_out:
        print(Trials(held_out, augmenter).describe_errors(encoder))


if __name__ == "__main__":
    main()
