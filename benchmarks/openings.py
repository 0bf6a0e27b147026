"""With no enrolment: how much of the caller's speech is lost after a sound that is not theirs."""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.signal import butter, resample_poly, sosfilt

import rtsep
from benchmarks.agents_scenes import SPEECH_RMS, add_noise_floor, apply_room, create_background_talker, create_silence
from benchmarks.corpus import Corpus, load_speech, print_header, print_row
from benchmarks.scorecards.meeting import EXCERPT_SAMPLES, read_solo_masks
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.io.reading import read_recording
from rtsep.samples import Samples
from training.data.whisper import synthesize_whisper

# From Debian's asterisk-moh-opsound-wav: the two tracks that no model was trained on
MUSIC_PATHS = [
    Path("/usr/share/asterisk/moh", name) for name in ("macroform-the_simplicity.wav", "manolo_camp-morning_coffee.wav")
]
OPENINGS = (
    "A greeting, as loud",
    "A greeting, 6 dB louder",
    "Hold music, 6 dB louder",
    "A crying baby, 6 dB louder",
    "A bystander for 3 s, 8 dB louder",
    "The caller whispers, 10 dB down",
)
CALLER_SAMPLES = 8 * SAMPLE_RATE
WINDOW_SAMPLES = SAMPLE_RATE // 4
ANSWER_COUNT = 6
ANSWER_SAMPLES = SAMPLE_RATE // 2
PAUSE_SAMPLES = 5 * SAMPLE_RATE // 2


def _scale(audio: Samples, level_db: float) -> Samples:
    return audio * np.float32(SPEECH_RMS * 10 ** (level_db / 20) / audio.std())


def _create_call(corpus: Corpus, index: int, opening: str) -> tuple[Samples, Samples]:
    """What comes first, and then the caller's speech that is scored."""
    speaker, other = corpus.list_pairs()[index]
    speech = apply_room(corpus, index, load_speech(speaker / "enrol.flac")[: 2 * CALLER_SAMPLES], False)
    earlier, caller = np.split(speech, 2)
    greeting = load_speech(other / "test-1.flac")[: 6 * SAMPLE_RATE]
    match OPENINGS.index(opening):
        case 0 | 1 as number:
            return _scale(greeting, 6 * number), caller
        case 2:
            music, sample_rate = read_recording(MUSIC_PATHS[index % len(MUSIC_PATHS)])
            excerpt = music[(5 + 3 * index) * sample_rate :][: 8 * sample_rate]
            return _scale(resample_poly(excerpt, SAMPLE_RATE, sample_rate), 6), caller
        case 3:
            cries = np.roll(load_speech(corpus.directory / "noise/dev/baby-cry.opus"), index * SAMPLE_RATE)
            return _scale(cries[:CALLER_SAMPLES], 6), caller
        case 4:
            return np.r_[
                earlier, apply_room(corpus, index, greeting[SAMPLE_RATE:][: 3 * SAMPLE_RATE], False, 8)
            ], caller
        case _:
            return earlier, _scale(synthesize_whisper(caller, np.random.default_rng(index)), -10)


def _measure_lost_seconds(before: Samples, caller: Samples, index: int) -> float:
    """Of the caller's audible quarter-seconds that lose over 6 dB."""
    audio = add_noise_floor(np.concatenate([before, create_silence(0.5), caller]), index)
    output = rtsep.separate(audio, SAMPLE_RATE, None)[-len(caller) :].reshape(-1, WINDOW_SAMPLES)
    windows = caller.reshape(-1, WINDOW_SAMPLES)
    energies = np.square(windows).sum(1)
    is_lost = (energies > 0.1 * energies.mean()) & ((output * windows).sum(1) < 0.5 * energies)
    return float(is_lost.sum() * WINDOW_SAMPLES / SAMPLE_RATE)


def measure_lost_speech(corpus: Corpus) -> None:
    """seconds lost of the caller's next 8 s"""
    print_header("", "Calls", "Calls that lose 1 s or more", "The worst call's seconds")
    for opening in OPENINGS:
        indices = range(len(corpus.speakers))
        seconds = np.array([_measure_lost_seconds(*_create_call(corpus, index, opening), index) for index in indices])
        print_row(opening, len(seconds), int((seconds >= 1).sum()), seconds.max())


def measure_short_answers(corpus: Corpus) -> None:
    """`is_speaking` for a caller who gives half-second answers, over a talker 12 dB down"""
    flags = []
    for index, (speaker, other) in enumerate(corpus.list_pairs()):
        pieces = load_speech(speaker / "enrol.flac")[: 2 * CALLER_SAMPLES].reshape(-1, ANSWER_SAMPLES)
        answers = pieces[np.sort(np.argsort(-pieces.std(1))[: 2 * ANSWER_COUNT])[::2]]
        caller = np.pad(answers, ((0, 0), (0, PAUSE_SAMPLES))).ravel()
        duty_db = 10 * np.log10(ANSWER_SAMPLES / (ANSWER_SAMPLES + PAUSE_SAMPLES))
        audio = apply_room(corpus, index, caller, False, duty_db)
        audio += create_background_talker(corpus, index, other, len(audio), -12)
        separator = rtsep.Separator(None, hangover_ms=200)
        for block in add_noise_floor(audio, index).reshape(-1, HOP_SAMPLES):
            separator.process(block)
            flags.append(separator.is_speaking)
    turns = np.reshape(flags, (-1, (ANSWER_SAMPLES + PAUSE_SAMPLES) // HOP_SAMPLES))
    answer_frames = ANSWER_SAMPLES // HOP_SAMPLES
    print_header("", "Pauses flagged, %", "Answers missed, %")
    print_row("rtsep", 100 * turns[:, 2 * answer_frames :].mean(), 100 * np.mean(~turns[:, :answer_frames].any(1)))


def measure_meeting(corpus: Corpus) -> None:
    """a real meeting's two talkers are equally near; their solo quarter-seconds that lose over 6 dB above 200 Hz"""
    high_pass = butter(4, 200, "high", fs=SAMPLE_RATE, output="sos")  # the table's thumps are not speech

    @cache
    def compute_energies(name: str) -> Samples:
        audio = load_speech(corpus.directory / f"meeting/{name}.flac")[:EXCERPT_SAMPLES]
        signals = sosfilt(high_pass, [audio, rtsep.separate(audio, SAMPLE_RATE, None)])
        return np.square(signals).reshape(2, -1, WINDOW_SAMPLES).sum(2)

    losses = []
    for (name, _), mask in read_solo_masks(corpus.directory / "meeting/turns.rttm").items():
        inputs, outputs = compute_energies(name)[:, mask.reshape(-1, WINDOW_SAMPLES).all(1)]
        losses += list((outputs < inputs / 4)[inputs > 0.1 * inputs.mean()])
    print_header("Quarter-seconds", "Lost")
    print_row(len(losses), sum(losses))


PARTS = measure_lost_speech, measure_short_answers, measure_meeting
