"""Divide a recording's speech into windows of about a second, embed each, and cut windows out of the recording."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import minimum_filter1d
from scipy.signal import resample_poly

from rtsep.constants import EMBEDDING_SIZE, REFINER_BIN_COUNT, SAMPLE_RATE, STEPS_PER_SECOND
from rtsep.offline.tracks.chunks import Chunk, split_into_chunks
from rtsep.offline.tracks.steps import Mask, StepFeatures, StepGrid, analyze_steps
from rtsep.samples import Samples
from rtsep.speaker.models import SpeakerModel, Window

type Windows = NDArray[Any]  # records of `create_window_type`

EDGE_STEPS = 3  # at each end of a run of windows, which may hold the next speaker, and are not enrolled
CHUNK_SECONDS = 30
MARGIN_SECONDS = 2
WINDOW_STEPS = 30  # of active sound
MIN_WINDOW_STEPS = 12
MAX_PAUSE_STEPS = 6  # within a window
MIN_SPEECH_PROBABILITY = 0.6  # a window's mean


def create_window_type(model: SpeakerModel) -> np.dtype[Any]:
    return np.dtype(
        [
            ("start", "i8"),  # in steps
            ("end", "i8"),
            ("seconds", "f4"),  # without its pauses
            ("embedding", "f4", model.size),
            ("encoder_embedding", "f4", EMBEDDING_SIZE),  # the bundled encoder's mean
            ("is_narrowband", "?"),
        ],
        align=True,
    )


def embed_steps(features: StepFeatures, span: slice, model: SpeakerModel) -> Windows:
    """The windows of the speech in a span of the steps, in time order."""
    steps = np.flatnonzero(features.is_active[span]) + (span.start or 0)
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > MAX_PAUSE_STEPS + 1) + 1)
    rows = []
    for run in runs:
        for window in np.array_split(run, max(round(len(run) / WINDOW_STEPS), 1)):
            if (
                len(window) >= MIN_WINDOW_STEPS
                and features.speech_probabilities[window].mean() > MIN_SPEECH_PROBABILITY
            ):
                mean = features.embeddings[window].mean(0)
                embedding = model.embed_window(Window(features.log_powers[window].reshape(-1, REFINER_BIN_COUNT), mean))
                seconds = len(window) / STEPS_PER_SECOND
                rows.append((window[0], window[-1] + 1, seconds, embedding, mean, features.is_narrowband[window[-1]]))
    return np.array(rows, create_window_type(model))


def _split_recording(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Chunk]:
    for chunk in split_into_chunks(blocks, CHUNK_SECONDS * sample_rate, MARGIN_SECONDS * sample_rate):
        yield chunk._replace(samples=np.nan_to_num(chunk.samples, posinf=0, neginf=0))


def embed_windows(blocks: Iterable[Samples], sample_rate: int, model: SpeakerModel, worker_count: int = 1) -> Windows:
    def embed_chunk(chunk: Chunk) -> Windows:
        grid = StepGrid(len(chunk.samples), sample_rate)
        windows = embed_steps(analyze_steps(chunk.samples, grid), grid.convert_slice(chunk.core), model)
        for name in ("start", "end"):
            windows[name] += chunk.offset // sample_rate * STEPS_PER_SECOND
        return windows

    with ThreadPoolExecutor(worker_count) as pool:
        parts = pool.map(embed_chunk, _split_recording(blocks, sample_rate), buffersize=worker_count)
        return np.concatenate([np.zeros(0, create_window_type(model)), *parts])


def mask_windows(windows: Windows, step_count: int, first_step: int = 0) -> Mask:
    """(step_count,): whether each step from first_step on lies in one of the windows."""
    steps = np.arange(first_step, first_step + step_count)[:, None]
    return ((windows["start"] <= steps) & (steps < windows["end"])).any(1)


def cut_windows(blocks: Iterable[Samples], sample_rate: int, groups: Sequence[Windows]) -> list[Samples]:
    """For each group, its windows in time order, joined, at SAMPLE_RATE."""
    parts: list[list[Samples]] = [[np.zeros(0, np.float32)] for _ in groups]
    for chunk in _split_recording(blocks, sample_rate):
        core = chunk.samples[chunk.core]
        grid = StepGrid(len(core), sample_rate)
        first_step = (chunk.offset + chunk.core.start) // sample_rate * STEPS_PER_SECOND
        for group, group_parts in zip(groups, parts, strict=True):
            is_inside = minimum_filter1d(mask_windows(group, grid.count, first_step), 2 * EDGE_STEPS + 1)
            if len(speech := core[grid.expand_mask(is_inside)]):
                group_parts.append(resample_poly(speech, SAMPLE_RATE, sample_rate, padtype="line"))
    return [np.concatenate(group_parts) for group_parts in parts]
