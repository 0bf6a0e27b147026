"""rtsep in a voice agent: barge-in, telephone codecs, and the time that a call takes from the event loop."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.signal import resample_poly

import rtsep
from benchmarks.agents_scenes import BACKGROUNDS, BargeInCall, create_barge_in_call
from benchmarks.corpus import Corpus, print_header, print_row
from benchmarks.scorecards.call import score_condition
from benchmarks.scorecards.streams import System
from benchmarks.systems import NO_ENROLLMENT, SILERO
from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples
from tests.channels import transmit

HANGOVER_MS = 200  # for both detectors; with a long one, a continuous talker would count as a single false start
ONSET_DEADLINES_FRAMES = (10, 20)  # a frame is 10 ms
LINES = {  # the codec, and the rate at which rtsep receives it
    "G.711, 8 kHz": ("pcm_mulaw", 8000),
    "Opus, 8 kHz": ("libopus", 8000),
    "G.711, upsampled to 48 kHz": ("pcm_mulaw", 48000),
}


def _detect_with_rtsep(audio: Samples, sample_rate: int) -> NDArray[np.bool]:
    """The flag after each frame of input."""
    separator = rtsep.Separator(None, sample_rate=sample_rate, hangover_ms=HANGOVER_MS)
    flags = []
    for block in audio.reshape(-1, sample_rate // 100):
        separator.process(block)
        flags.append(separator.is_speaking)
    return np.array(flags)


def _detect_with_silero(audio: Samples, sample_rate: int) -> NDArray[np.bool]:
    """With Silero's default thresholds: up at 0.5, and down after the hangover below 0.35."""
    flags = []
    is_up = False
    quiet_ms = 0
    for probability in SILERO.process_hops(audio.reshape(-1, sample_rate // 100), NO_ENROLLMENT).output:
        quiet_ms = quiet_ms + 10 if probability < 0.35 else 0
        is_up = probability >= 0.5 or (is_up and quiet_ms <= HANGOVER_MS)
        flags.append(is_up)
    return np.array(flags)


def _score_flags(calls: list[BargeInCall], flags_by_call: list[NDArray[np.bool]]) -> list[str]:
    """A flag that is already up at an onset counts as having found it."""
    flags = np.concatenate(flags_by_call)
    is_gap = np.concatenate([call.is_gap for call in calls])
    onsets = np.flatnonzero(np.concatenate([call.is_onset for call in calls]))
    start_count = (is_gap[1:] & flags[1:] & ~flags[:-1]).sum()
    missed_shares = [
        np.mean([not flags[onset : onset + deadline].any() for onset in onsets]) for deadline in ONSET_DEADLINES_FRAMES
    ]
    percentages = [f"{100 * share:.0f}" for share in (flags[is_gap].mean(), *missed_shares)]
    return [f"{start_count / is_gap.sum() * 6000:.1f}", *percentages]


def measure_barge_in(corpus: Corpus) -> None:
    """`is_speaking` with no enrolment, and Silero VAD on the raw input"""
    print_header("", "kHz", "", "False starts a minute", "Falsely up, %", "Missed in 100 ms, %", "In 200 ms, %")
    for background in BACKGROUNDS:
        calls = [create_barge_in_call(corpus, index, background) for index in range(len(corpus.speakers))]
        for sample_rate in (8000, 16000):
            inputs = [resample_poly(call.audio, sample_rate, SAMPLE_RATE) for call in calls]
            for name, detect in {"rtsep": _detect_with_rtsep, "Silero": _detect_with_silero}.items():
                scores = _score_flags(calls, [detect(audio, sample_rate) for audio in inputs])
                print_row(background, sample_rate // 1000, name, *scores)


def _receive(audio: Samples, codec_name: str, sample_rate: int) -> Samples:
    return resample_poly(transmit(audio, codec_name), sample_rate, 8000)


def _create_line_system(codec_name: str, sample_rate: int) -> System:
    def enroll(audio: Samples, _: int) -> rtsep.Voice:
        return rtsep.enroll(_receive(audio, codec_name, sample_rate), sample_rate)

    def separate(mixture: Samples, _: int, voice: rtsep.Voice | None) -> Samples:
        output = rtsep.separate(_receive(mixture, codec_name, sample_rate), sample_rate, voice)
        return resample_poly(output, SAMPLE_RATE, sample_rate)

    return System(enroll, separate)


def measure_telephone(corpus: Corpus) -> None:
    """the call scorecard through codecs with 2% packet loss"""
    print_header("", "Condition", "Muted, %", "Leaked, %", "Overlap, dB", "Worst voice muted, %")
    for name, line in LINES.items():
        for condition in ("telephone", "unenrolled"):
            scores = score_condition(condition, corpus.directory, corpus.speakers, _create_line_system(*line))
            print_row(name, condition, *scores.values())


def _measure_cpu_ms(function: Callable[[], object]) -> float:
    start_time = time.thread_time()
    function()
    return 1000 * (time.thread_time() - start_time)


def measure_speed(corpus: Corpus) -> None:
    """CPU time in ms, after `warm_up`"""
    rtsep.warm_up()
    voice, mixture = corpus.create_conversation(40)
    print_header("", "Construction, median", "A 10 ms block, mean", "p99", "Maximum")
    for name, target in {"No target": None, "A 64-component voice": voice}.items():
        construction_ms = np.median([_measure_cpu_ms(partial(rtsep.Separator, target)) for _ in range(50)])
        separator = rtsep.Separator(target)
        times_ms = [_measure_cpu_ms(partial(separator.process, block)) for block in mixture.reshape(-1, 160)]
        print_row(name, construction_ms, np.mean(times_ms), np.percentile(times_ms, 99), max(times_ms))


PARTS = measure_speed, measure_barge_in, measure_telephone
