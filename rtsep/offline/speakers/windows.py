"""Describe each second of a recording's speech by one speaker embedding, and cut such seconds out of it.

Only the network's part of the embedding is used: with the supervector, clustering made more errors.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import resample_poly

from rtsep.constants import EMBEDDING_PART_SIZE, SAMPLE_RATE
from rtsep.native.structs import Floats2
from rtsep.offline.tracks.chunks import split_into_chunks
from rtsep.offline.tracks.steps import STEPS_PER_SECOND, StepGrid, analyze_steps
from rtsep.samples import Samples

CHUNK_SECONDS = 30
MARGIN_SECONDS = 2
MIN_AUDIBLE_STEPS = 10  # in a window
MIN_CONFIDENT_STEPS = 6  # fewer are noise


class Windows(NamedTuple):
    seconds: NDArray[np.int64]  # the start of each window, ascending
    embeddings: Floats2  # (windows, EMBEDDING_PART_SIZE): speech means. Noise and overlap give smaller norms


def embed_windows(blocks: Iterable[Samples], sample_rate: int) -> Windows:
    seconds = [np.zeros(0, np.int64)]
    embeddings = [np.zeros((0, EMBEDDING_PART_SIZE), np.float32)]
    for chunk in split_into_chunks(blocks, CHUNK_SECONDS * sample_rate, MARGIN_SECONDS * sample_rate):
        first, end = chunk.core.start // sample_rate, chunk.core.stop // sample_rate
        core = slice(first * STEPS_PER_SECOND, end * STEPS_PER_SECOND)
        steps, is_confident, _ = analyze_steps(chunk.samples, StepGrid(len(chunk.samples), sample_rate))
        steps = steps[core, :EMBEDDING_PART_SIZE].reshape(-1, STEPS_PER_SECOND, EMBEDDING_PART_SIZE)
        step_counts = steps.any(2).sum(1, dtype=np.float32)
        confident_counts = is_confident[core].reshape(-1, STEPS_PER_SECOND).sum(1)
        indices = np.flatnonzero((step_counts >= MIN_AUDIBLE_STEPS) & (confident_counts >= MIN_CONFIDENT_STEPS))
        seconds.append(chunk.offset // sample_rate + first + indices)
        embeddings.append(steps[indices].sum(1) / step_counts[indices, None])
    return Windows(np.concatenate(seconds), np.concatenate(embeddings))


def cut_windows(blocks: Iterable[Samples], sample_rate: int, groups: Sequence[NDArray[np.int64]]) -> list[Samples]:
    """For each group of start times in seconds, those windows in time order, joined, at SAMPLE_RATE."""
    parts: list[list[Samples]] = [[np.zeros(0, np.float32)] for _ in groups]
    group_indices = {int(second): index for index, group in enumerate(groups) for second in group}
    for chunk in split_into_chunks(blocks, sample_rate, 0):
        if (index := group_indices.pop(chunk.offset // sample_rate, None)) is not None:
            parts[index].append(
                resample_poly(
                    np.nan_to_num(chunk.samples, posinf=0, neginf=0), SAMPLE_RATE, sample_rate, padtype="line"
                )
            )
        if not group_indices:
            break
    return [np.concatenate(group_parts) for group_parts in parts]
