"""Group windows of speech by speaker: too many clusters by Ward's linkage, then merges with k-means in between."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

from rtsep.constants import MAX_OTHERS
from rtsep.native.structs import Floats2
from rtsep.speaker.embedding import normalize_embedding

MAX_SPEAKERS = MAX_OTHERS + 1
# Belongs to the speaker encoder: `python -m benchmarks CORPUS diarization.count` shows the best value for another.
MERGE_SIMILARITY = 0.78
# A small cluster is more often one speaker's odd sounds than another speaker, so its similarities are raised: by √2 at
# this share of the windows, or at this many of them if that is fewer.
SMALL_CLUSTER_SHARE = 0.02
SMALL_CLUSTER_WINDOWS = 5.0
UNCERTAIN_PERCENTILE = 10  # of the norms; windows below it are mostly overlap or noise, and are left out
MAX_LINKED_WINDOWS = 2000  # the linkage takes quadratic time and memory, so it runs on this many, evenly spread
INITIAL_CLUSTER_COUNT = 24
MIN_CLUSTER_WINDOWS = 4
KMEANS_ITERATIONS = 2


def _sum_clusters(windows: Floats2, labels: NDArray[np.integer]) -> tuple[Floats2, NDArray[np.int64]]:
    """The sum and the size of each cluster that is not empty."""
    values, sizes = np.unique_counts(labels)
    return np.array([windows[labels == value].sum(0) for value in values]), sizes


def cluster_windows(
    embeddings: Floats2, speaker_count: int | None, merge_similarity: float = MERGE_SIMILARITY
) -> Floats2:
    """The speakers' unit-length centroids (speakers, size), for embeddings (windows, size).

    The two most similar clusters merge until `speaker_count` are left or, without one, until none is similar enough.
    """
    norms = np.linalg.norm(embeddings, axis=1)
    windows = normalize_embedding(embeddings[norms >= np.percentile(norms, UNCERTAIN_PERCENTILE)])
    sample = windows[:: -(-len(windows) // MAX_LINKED_WINDOWS)]
    if len(sample) < 2:
        return sample
    initial_count = max(min(INITIAL_CLUSTER_COUNT, len(sample) // 2), speaker_count or 1)
    sums, sizes = _sum_clusters(sample, fcluster(linkage(sample, "ward"), initial_count, "maxclust"))
    while True:
        for _ in range(KMEANS_ITERATIONS):
            sums, sizes = _sum_clusters(windows, (windows @ normalize_embedding(sums).T).argmax(1))
        centroids = normalize_embedding(sums)
        if len(sums) <= (speaker_count or 1):
            return centroids
        corrected = (
            centroids * np.sqrt(1 + min(SMALL_CLUSTER_SHARE * len(windows), SMALL_CLUSTER_WINDOWS) / sizes)[:, None]
        )
        similarities = corrected @ corrected.T
        np.fill_diagonal(similarities, -np.inf)
        first, second = np.unravel_index(similarities.argmax(), similarities.shape)
        is_similar = similarities[first, second] > merge_similarity
        if not is_similar and sizes.min() < MIN_CLUSTER_WINDOWS:
            sums = np.delete(sums, sizes.argmin(), 0)
        elif is_similar or len(sums) > (speaker_count or MAX_SPEAKERS):
            sums[first] += sums[second]
            sums = np.delete(sums, second, 0)
        else:
            return centroids
