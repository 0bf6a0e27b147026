"""Calls for the voice-agent benchmarks: a caller near the microphone, and other sounds further off in the same room."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve
from scipy.signal.windows import tukey

from benchmarks.corpus import Corpus, load_speech
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.io.reading import read_recording
from rtsep.samples import Samples

ROOM_PAIRS = (  # the caller's impulse response, then the background's
    ("arroyo-house-living-room-close-a", "arroyo-house-living-room-mid-a"),
    ("colonial-bedroom-light-treatment", "hotel-room-1-xy-balloon"),
    ("colonial-bedroom-mid-treatment", "colonial-bedroom-no-treatment"),
    ("colonial-bedroom-no-treatment", "arroyo-house-living-room-far-a"),
)
SPEECH_RMS = 0.04
NOISE_FLOOR_RMS = 1e-4

BACKGROUNDS = ("talker", "typing", "babble")
BACKGROUND_DB = -10
FIRST_TURN_FRAMES = 500
GAP_FRAMES = 300
REVERBERATION_FRAMES = 50
INTERRUPTION_COUNT = 4
INTERRUPTION_FRAMES = 120
LEAD_FRAMES = 8
AUDIBLE_POWER_RATIO = 0.1  # to the mean power of the speech


def create_silence(seconds: float) -> Samples:
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


@cache
def _load_response(path: Path) -> Samples:
    return read_recording(path)[0]


def apply_room(corpus: Corpus, call_index: int, audio: Samples, is_distant: bool, level_db: float = 0.0) -> Samples:
    """`audio` in the call's room, with its RMS at level_db relative to SPEECH_RMS."""
    name = ROOM_PAIRS[call_index % len(ROOM_PAIRS)][is_distant]
    reverberant = fftconvolve(audio, _load_response(corpus.directory / f"rooms/dev/{name}.flac"))[: len(audio)]
    return reverberant * np.float32(SPEECH_RMS * 10 ** (level_db / 20) / reverberant.std())


def load_utterances(corpus: Corpus, call_index: int, speaker: Path) -> list[Samples]:
    """The speaker's two test utterances, near the microphone."""
    return [apply_room(corpus, call_index, load_speech(speaker / f"test-{number}.flac"), False) for number in (1, 2)]


def create_background_talker(
    corpus: Corpus, call_index: int, speaker: Path, sample_count: int, level_db: float
) -> Samples:
    """A distant talker who speaks throughout."""
    return apply_room(corpus, call_index, np.resize(load_speech(speaker / "enrol.flac"), sample_count), True, level_db)


def add_noise_floor(audio: Samples, call_index: int) -> Samples:
    return audio + NOISE_FLOOR_RMS * np.random.default_rng(call_index).standard_normal(len(audio), np.float32)


class BargeInCall(NamedTuple):
    audio: Samples
    is_onset: NDArray[np.bool]  # per 10 ms frame: the first in which an interruption is audible
    is_gap: NDArray[np.bool]  # per frame: the caller is silent, and their reverberation is over


def _cut_interruptions(speech: Samples) -> list[Samples]:
    """Pieces of `speech` that become audible at LEAD_FRAMES."""
    powers = np.square(speech[: len(speech) // HOP_SAMPLES * HOP_SAMPLES]).reshape(-1, HOP_SAMPLES).mean(1)
    is_audible = powers > AUDIBLE_POWER_RATIO * powers.mean()
    onsets = [
        index
        for index in range(LEAD_FRAMES, len(powers) - INTERRUPTION_FRAMES)
        if is_audible[index : index + 5].all() and not is_audible[index - LEAD_FRAMES : index].any()
    ]
    starts = np.array(onsets)[np.linspace(0, len(onsets) - 1, INTERRUPTION_COUNT, dtype=int)] - LEAD_FRAMES
    window = tukey(INTERRUPTION_FRAMES * HOP_SAMPLES, 0.04).astype(np.float32)
    return [speech[start * HOP_SAMPLES :][: len(window)] * window for start in starts]


def _create_background(corpus: Corpus, call_index: int, background: str, sample_count: int) -> Samples:
    if background == "typing":
        typing = np.roll(load_speech(corpus.directory / "noise/calls/typing.opus"), call_index * SAMPLE_RATE)
        return np.resize(typing, sample_count) * np.float32(10 ** (BACKGROUND_DB / 20))
    speakers = [corpus.list_pairs()[call_index][1]]
    if background == "babble":
        speakers = [corpus.speakers[(call_index + step) % len(corpus.speakers)] for step in range(1, 18, 3)]
    level_db = BACKGROUND_DB - 10 * np.log10(len(speakers))
    return np.sum([create_background_talker(corpus, call_index, path, sample_count, level_db) for path in speakers], 0)


def create_barge_in_call(corpus: Corpus, call_index: int, background: str) -> BargeInCall:
    """A first turn, then short interruptions between gaps, over one of BACKGROUNDS."""
    speech = np.concatenate([load_speech(corpus.speakers[call_index] / f"test-{number}.flac") for number in (1, 2)])
    first_turn, later_speech = np.split(speech, [FIRST_TURN_FRAMES * HOP_SAMPLES])
    gap = np.zeros(GAP_FRAMES * HOP_SAMPLES, np.float32)
    caller = np.concatenate([first_turn, *(part for cut in _cut_interruptions(later_speech) for part in (gap, cut))])
    duty_db = 10 * np.log10(1 - INTERRUPTION_COUNT * len(gap) / len(caller))  # the level is that of the speech alone
    audio = apply_room(corpus, call_index, caller, False, duty_db)
    audio += _create_background(corpus, call_index, background, len(caller))
    frames = np.arange(len(caller) // HOP_SAMPLES) - FIRST_TURN_FRAMES
    phases = np.where(frames < 0, -1, frames % (GAP_FRAMES + INTERRUPTION_FRAMES))
    is_gap = (phases >= REVERBERATION_FRAMES) & (phases < GAP_FRAMES)
    return BargeInCall(add_noise_floor(audio, call_index), phases == GAP_FRAMES + LEAD_FRAMES, is_gap)
