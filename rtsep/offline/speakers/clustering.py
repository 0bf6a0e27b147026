"""Group windows of speech by speaker, with average linkage: first of the windows, and then of their clusters."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from rtsep.constants import MAX_SPEAKERS
from rtsep.native.structs import Floats, Floats2
from rtsep.offline.speakers.similarity import Thresholds, get_thresholds, project_windows
from rtsep.offline.speakers.windows import Windows
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel

type Labels = NDArray[np.integer]

MAX_LINKED_WINDOWS = 2000  # the linkage takes quadratic time and memory, so it runs on this many, evenly spread
DISTANCE_SCALES = (1.0, 0.9, 0.8, 0.7)  # of window_distance, tried in turn until there are speaker_count clusters
MIN_CLUSTER_SHARE = 0.2  # of the speech, but within:
MIN_CLUSTER_SECONDS = (2.0, 3.0)
MIN_CLUSTER_COSINE = 0.15  # the floor of the mean cosine within a cluster, which is a divisor
MIN_ADJACENT_SHARE = 0.5  # of a speaker's windows, next to another of theirs. A cluster of overlaps is scattered


def _compute_min_seconds(seconds: Floats) -> float:
    return float(np.clip(MIN_CLUSTER_SHARE * seconds.sum(), *MIN_CLUSTER_SECONDS))


def _weigh_members(labels: Labels, seconds: Floats) -> Floats2:
    """(clusters, windows): each member's seconds."""
    return (labels == np.unique(labels)[:, None]) * seconds


def _reassign_windows(embeddings: Floats2, weights: Floats2) -> Labels:
    """Each window's nearest cluster. Its own cluster's centroid leaves it out."""
    sums = weights @ embeddings
    products = sums @ embeddings.T
    squares = np.square(sums).sum(1, keepdims=True) - 2 * weights * products + np.square(weights)
    return np.unique_inverse(((products - weights) / np.sqrt(squares.clip(1e-6))).argmax(0)).inverse_indices


def _link_clusters(embeddings: Floats2, weights: Floats2) -> NDArray[np.float64]:
    """The clusters' linkage. Noise and short windows lower all cosines alike, and so leave its distances unchanged."""
    sums = weights @ embeddings
    products, seconds, squares = sums @ sums.T, weights.sum(1), np.square(weights).sum(1)
    within = ((products.diagonal() - squares) / (seconds**2 - squares + 1e-6)).clip(MIN_CLUSTER_COSINE)
    scales = seconds * np.sqrt(within)
    return linkage(squareform((1 - products / np.outer(scales, scales)).clip(0), checks=False), "average")


def _group_windows(embeddings: Floats2, seconds: Floats, thresholds: Thresholds, speaker_count: int | None) -> Labels:
    min_seconds = _compute_min_seconds(seconds)
    stride = -(-len(embeddings) // MAX_LINKED_WINDOWS)
    tree = linkage(embeddings[::stride], "average", "cosine")
    labels = np.zeros(len(embeddings), int)
    for scale in DISTANCE_SCALES:
        candidates = fcluster(tree, scale * thresholds.window_distance, "distance").repeat(stride)[: len(embeddings)]
        for _ in range(2):
            weights = _weigh_members(candidates, seconds)
            totals = weights.sum(1)
            candidates = _reassign_windows(embeddings, weights[totals >= totals.max().clip(max=min_seconds)])
        labels = max(labels, candidates, key=np.max)
        if labels.max() + 1 >= (speaker_count or 1):
            break
    if not labels.any():
        return labels
    tree = _link_clusters(embeddings, _weigh_members(labels, seconds))
    groups = fcluster(tree, 1 - thresholds.same_speaker, "distance")
    if speaker_count and groups.max() < speaker_count:
        groups = fcluster(tree, speaker_count, "maxclust")
    return groups[labels]


def cluster_windows(embeddings: Floats2, seconds: Floats, thresholds: Thresholds, speaker_count: int | None) -> Floats2:
    """The unit-length centroids (speakers, size) of unit-length embeddings (windows, size), which are in time order.

    seconds: each window's. speaker_count: how many speakers to find if there is enough speech, or None to estimate it.
    """
    if len(embeddings) < 2:
        return embeddings
    labels = _group_windows(embeddings, seconds, thresholds, speaker_count)
    weights = _weigh_members(labels, seconds)
    totals = weights.sum(1)
    is_same = np.diff(labels) == 0
    adjacent_totals = weights @ (np.r_[is_same, False] | np.r_[False, is_same])
    is_speaker = (totals >= _compute_min_seconds(seconds)) & (adjacent_totals >= MIN_ADJACENT_SHARE * totals)
    ranked = np.lexsort((-totals, ~is_speaker))
    return normalize_embedding(weights[ranked[: speaker_count or is_speaker.sum().clip(1, MAX_SPEAKERS)]] @ embeddings)


def compute_speaker_cosines(windows: Windows, model: SpeakerModel, speaker_count: int | None = None) -> Floats2:
    """(windows, speakers): each window's cosine to each speaker who is found among them."""
    embeddings = project_windows(windows, model)
    thresholds = get_thresholds(model, windows["is_narrowband"].mean() > 0.5)
    return embeddings @ cluster_windows(embeddings, windows["seconds"], thresholds, speaker_count).T
