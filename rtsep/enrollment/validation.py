"""Refuse enrolment audio that is plainly not one person's speech.

The thresholds belong to the shipped speaker encoder. They refuse about one training speaker in 400, who has several
sessions, and four in five recordings of three people.
"""

import numpy as np

from rtsep.errors import RtsepError
from rtsep.native.structs import Floats2
from rtsep.speaker.embedding import normalize_embedding

MIN_SPEECH_CONFIDENCE = 0.62  # the upper quartile of the frame embeddings' norms
WINDOW_FRAMES = 200
CLUSTER_COUNT = 3
MIN_CLUSTER_SHARE = 0.2  # of the windows; a smaller cluster may be a cough or a laugh
MIN_SIMILARITIES = {2: 0.0, 3: 0.21}  # by the number of large clusters: the mean cosine between them


def _measure_cluster_similarity(windows: Floats2) -> tuple[int, float]:
    """The number of large clusters among unit-length windows, and the mean cosine between their centroids."""
    from scipy.cluster.hierarchy import fcluster, linkage

    labels = fcluster(linkage(windows, "ward"), CLUSTER_COUNT, "maxclust")
    clusters = [windows[labels == label] for label in np.unique(labels)]
    min_size = max(2, MIN_CLUSTER_SHARE * len(windows))
    centroids = normalize_embedding(np.array([cluster.mean(0) for cluster in clusters if len(cluster) >= min_size]))
    similarities = (centroids @ centroids.T)[np.triu_indices(len(centroids), 1)]
    return len(centroids), float(similarities.mean()) if len(similarities) else 1.0


def validate_single_talker(embeddings: Floats2) -> None:
    """Raise RtsepError unless embeddings (speech frames, EMBEDDING_SIZE) could be those of one talker."""
    confidence = np.percentile(np.linalg.norm(embeddings, axis=1), 75) if len(embeddings) else 0.0
    if confidence < MIN_SPEECH_CONFIDENCE:
        raise RtsepError(
            f"The audio does not sound like speech (confidence {confidence:.2f}, expected {MIN_SPEECH_CONFIDENCE} "
            "or more). Record one person speaking, with little noise."
        )
    window_count = len(embeddings) // WINDOW_FRAMES
    if window_count < 2 * CLUSTER_COUNT:
        return
    windows = normalize_embedding(np.array([window.mean(0) for window in np.array_split(embeddings, window_count)]))
    if (windows @ windows.T).min() >= max(MIN_SIMILARITIES.values()):  # saves loading SciPy's clustering
        return
    cluster_count, similarity = _measure_cluster_similarity(windows)
    if similarity < MIN_SIMILARITIES.get(cluster_count, 0.0):
        raise RtsepError(
            f"The audio sounds like {cluster_count} different people (similarity {similarity:.2f}). "
            "Give recordings of one person, or pick their part with --span."
        )
