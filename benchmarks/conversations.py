"""Simulated conversations, with who speaks when."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve

from benchmarks.corpus import load_speech
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.samples import Samples

SPEECH_RANGE_DB = 30  # below a recording's 95th percentile of frame power
MAX_PAUSE_SECONDS = 0.6  # inside one reference turn
TURN_SECONDS = (2.0, 10.0)
GAP_SECONDS = (0.1, 0.8)
OVERLAP_SECONDS = (0.3, 2.0)
OVERLAP_SHARE = 0.1  # of the time in which anyone speaks
LEVEL_RANGE_DB = 3.0


class Conversation(NamedTuple):
    sources: Samples  # (speakers, samples)
    turns: list[tuple[float, float, int]]  # start and end in seconds, and the speaker's index


def _detect_speech(samples: Samples) -> NDArray[np.bool]:
    power = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(1)
    noise_floor, peak = np.percentile(power, (5, 95))
    return power > max(peak * 10 ** (-SPEECH_RANGE_DB / 10), 8 * noise_floor)


def read_speaker(directory: Path) -> tuple[Samples, NDArray[np.bool]]:
    """All of a speaker's recordings, which come from two sessions, and the 10 ms frames that hold speech."""
    recordings = [load_speech(path) for path in sorted(directory.iterdir()) if path.suffix in (".flac", ".opus")]
    recordings = [samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES] for samples in recordings]
    return np.concatenate(recordings), np.concatenate([_detect_speech(samples) for samples in recordings])


def _list_spans(is_speech: NDArray[np.bool]) -> list[tuple[float, float]]:
    times = np.flatnonzero(is_speech) * HOP_SAMPLES / SAMPLE_RATE
    runs = np.split(times, np.flatnonzero(np.diff(times) > MAX_PAUSE_SECONDS) + 1)
    return [(run[0], run[-1] + HOP_SAMPLES / SAMPLE_RATE) for run in runs]


def create_conversation(
    directories: list[Path], seconds: float, rng: np.random.Generator, impulse_responses: list[Path] | None = None
) -> Conversation:
    """Turns in random order, each continuing its speaker's recordings, which repeat once they are used up."""
    speakers = [read_speaker(directory) for directory in directories]
    frames_per_second = SAMPLE_RATE // HOP_SAMPLES
    frame_count = int(seconds * frames_per_second)
    sources = np.zeros((len(speakers), frame_count, HOP_SAMPLES), np.float32)
    is_speech = np.zeros((len(speakers), frame_count), bool)
    offsets = [0] * len(speakers)
    index = -1
    end = 0
    while end < frame_count - frames_per_second:
        index = int(rng.choice([other for other in range(len(speakers)) if other != index] or [0]))
        samples, speech_frames = speakers[index]
        needs_overlap = len(speakers) > 1 and (is_speech.sum(0) > 1).sum() < OVERLAP_SHARE * is_speech.any(0).sum()
        gap_seconds = -rng.uniform(*OVERLAP_SECONDS) if needs_overlap else rng.uniform(*GAP_SECONDS)
        start = max(end + int(gap_seconds * frames_per_second), 0)
        frames = offsets[index] + np.arange(int(rng.uniform(*TURN_SECONDS) * frames_per_second))
        offsets[index] = frames[-1]
        audible = np.flatnonzero(speech_frames[frames % len(speech_frames)])
        if len(audible):
            frames = frames[audible[0] : audible[-1] + 1][: frame_count - start] % len(speech_frames)
            sources[index, start : start + len(frames)] = samples.reshape(-1, HOP_SAMPLES)[frames]
            is_speech[index, start : start + len(frames)] = speech_frames[frames]
            end = max(end, start + len(frames))
    tracks = sources.reshape(len(speakers), -1)
    for track, path in zip(tracks, impulse_responses or [], strict=False):
        response = load_speech(path)
        reverberant = fftconvolve(track, response)[abs(response).argmax() :][: len(track)]
        track[:] = reverberant * (track.std() / reverberant.std())
    tracks *= 10 ** (rng.uniform(-LEVEL_RANGE_DB, LEVEL_RANGE_DB, (len(tracks), 1)) / 20)
    turns = [(*span, index) for index, frames in enumerate(is_speech) if frames.any() for span in _list_spans(frames)]
    return Conversation(tracks, sorted(turns))
