"""What a voice agent needs of a stream: no enrolment, barge-in, returning callers and telephone audio."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import resample_poly

import rtsep
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.evaluation.measures import compute_si_sdr, compute_snr
from rtsep.offline.turns import TurnDetector
from rtsep.speaker.embedding import pool_embeddings
from tests.channels import transmit

RATE = 16000


def scale_speech(speech, level_db=0.0):
    return speech * np.float32(0.04 * 10 ** (level_db / 20) / speech.std())


@pytest.fixture(scope="module")
def caller(target, enrollment_speech):
    """Two turns of 5 s."""
    return [scale_speech(speech[: 5 * RATE]) for speech in (target, enrollment_speech[0])]


@pytest.fixture(scope="module")
def background(colleague):
    return scale_speech(colleague[: 4 * RATE], -10)


def create_pause(seconds):
    return np.random.default_rng(0).normal(0, 1e-4, int(seconds * RATE)).astype(np.float32)


def separate_turns(*turns, target=None):
    output = rtsep.separate(np.concatenate(turns), RATE, target)
    return np.split(output, np.cumsum([len(turn) for turn in turns[:-1]]))


def measure_similarity_to_caller(caller, *turns):
    """Of the voice that these turns leave enrolled, to the one from the caller's first turn alone."""
    embeddings = []
    for audio in (caller[0], np.concatenate(turns)):
        separator = rtsep.Separator(None)
        separator.process(audio)
        embeddings.append(pool_embeddings([separator.export_voice()]))
    return np.dot(*embeddings)


def measure_gain_db(output, audio):
    return 20 * np.log10(output.std() / audio.std())


def record_flags(separator, audio):
    """`is_speaking` after each 10 ms."""
    return np.array([(separator.process(block), separator.is_speaking)[1] for block in audio.reshape(-1, 160)])


def test_the_first_talker_is_kept_and_a_background_talker_is_removed(caller, background):
    first, gap, second = separate_turns(caller[0], background, caller[1])
    assert compute_snr(first[:RATE], caller[0][:RATE]) > 30
    assert compute_snr(first, caller[0]) > 15
    assert measure_gain_db(gap, background) < -15
    assert compute_snr(second, caller[1]) > 15


def test_overlap_is_nearer_to_the_caller_than_the_input_is(caller, interferer):
    mixture = caller[1] + scale_speech(interferer[: 5 * RATE], -5)
    output = separate_turns(caller[0], mixture)[1]
    assert compute_si_sdr(output, caller[1]) > compute_si_sdr(mixture, caller[1]) + 2.5


@pytest.mark.xfail(
    strict=True, reason="it gains 2.8 dB; gates that gain 4 also mute the soft syllables of a real meeting"
)
def test_overlap_gains_4_db(caller, interferer):
    mixture = caller[1] + scale_speech(interferer[: 5 * RATE], -5)
    assert compute_si_sdr(separate_turns(caller[0], mixture)[1], caller[1]) > compute_si_sdr(mixture, caller[1]) + 4


def test_a_background_talker_is_removed_after_an_opening_of_clicks(caller, background, rng):
    seconds = np.arange(4 * RATE) / RATE
    clicks = (rng.standard_normal(len(seconds)) * np.exp(-200 * (seconds % 0.17))).astype(np.float32)
    gap = separate_turns(scale_speech(clicks, 3) + create_pause(4), caller[0], background)[2]
    assert measure_gain_db(gap, background) < -15


def test_a_much_nearer_talker_takes_over_from_a_distant_first_one(caller, background):
    _, first, gap, second = separate_turns(background, caller[0], background, caller[1])
    assert compute_snr(first, caller[0]) > 15
    assert measure_gain_db(gap, background) < -15
    assert compute_snr(second, caller[1]) > 15
    assert measure_similarity_to_caller(caller, background, caller[0], background) > 0.97


def test_a_short_greeting_does_not_give_the_call_to_a_background_talker(caller, background):
    *_, first, gap = separate_turns(caller[1][RATE : 2 * RATE], background, caller[0], background)
    assert compute_snr(first, caller[0]) > 15
    assert measure_gain_db(gap, background) < -15


@pytest.mark.parametrize("level_db", [0, 10])
def test_another_talkers_short_greeting_does_not_mute_the_caller(caller, interferer, level_db):
    greeting = scale_speech(interferer[RATE : 2 * RATE], level_db)
    outputs = separate_turns(greeting, create_pause(0.5), *caller)[2:]
    assert compute_snr(np.concatenate(outputs), np.concatenate(caller)) > 15


@pytest.mark.parametrize("level_db", [0, 6])
def test_a_caller_passes_within_seconds_of_a_long_greeting(caller, interferer, level_db):
    output = separate_turns(scale_speech(interferer[: 6 * RATE], level_db), create_pause(0.5), *caller)[-1]
    assert compute_snr(output, caller[1]) > 15


def test_a_caller_who_has_returned_outlasts_a_long_background_turn(caller, background):
    """Before that return, the same turn could be the real caller's, after a loud greeting."""
    long_turn = np.tile(background, 4)
    assert measure_gain_db(separate_turns(caller[0], long_turn)[1][-len(background) :], background) > -3
    assert (
        measure_gain_db(separate_turns(caller[0], background, caller[1], long_turn)[3][: 12 * RATE], background) < -15
    )


def test_a_caller_is_kept_from_their_first_word_after_a_louder_interjection(caller, interferer):
    interjection = scale_speech(interferer[: 3 * RATE], 8)
    output = separate_turns(*caller, interjection, create_pause(0.5), caller[0])[-1]
    assert compute_snr(output[:RATE], caller[0][:RATE]) > 15
    assert compute_snr(output, caller[0]) > 15


@pytest.mark.parametrize("sound", ["hiss", "ringing tone", "clicks"])
def test_a_noisy_opening_is_not_enrolled(caller, background, rng, sound):
    seconds = np.arange(4 * RATE) / RATE
    noise = rng.standard_normal(len(seconds))
    opening = {
        "hiss": noise,
        "ringing tone": (np.sin(2 * np.pi * 440 * seconds) + np.sin(2 * np.pi * 480 * seconds)) * (seconds % 2 < 1.5),
        "clicks": noise * np.exp(-200 * (seconds % 0.17)),
    }[sound]
    opening = scale_speech(opening.astype(np.float32), 3) + create_pause(4)
    assert not record_flags(rtsep.Separator(None), opening).any()
    assert compute_snr(separate_turns(opening, caller[0])[1], caller[0]) > 15
    assert measure_similarity_to_caller(caller, opening, caller[0], background) > 0.97


@pytest.mark.parametrize("level_db", [-20, -10, 15])
def test_a_caller_whose_level_changes_is_kept(caller, level_db):
    changed = scale_speech(caller[1], level_db)
    assert compute_snr(separate_turns(caller[0], changed)[1][RATE:], changed[RATE:]) > 15


@pytest.mark.parametrize("sample_rate", [8000, 44100])
def test_enrollment_depends_neither_on_the_blocks_nor_on_a_copy(caller, interferer, rng, sample_rate):
    audio = resample_poly(caller[0] + scale_speech(interferer[: 5 * RATE], -10), sample_rate, RATE)
    expected = rtsep.Separator(None, sample_rate=sample_rate).process(audio)
    separator = rtsep.Separator(None, sample_rate=sample_rate)
    outputs = []
    for index, block in enumerate(np.split(audio, np.sort(rng.integers(len(audio), size=300)))):
        outputs.append(separator.process(block))
        separator = copy.copy(separator) if index == 150 else separator
    assert_array_equal(np.concatenate(outputs), expected)


@pytest.mark.parametrize("gain", [1e-5, 32768])
def test_enrollment_does_not_depend_on_the_level(caller, background, gain):
    audio = np.concatenate([caller[0], background])
    assert compute_snr(rtsep.separate(gain * audio, RATE, None) / gain, rtsep.separate(audio, RATE, None)) > 40


def add_hum(audio):
    """A click spreads the hum's energy to high frequencies, where `measure_click_amplitude` finds it."""
    lowpassed = resample_poly(resample_poly(audio, 1, 4, window=("kaiser", 12)), 4, 1, window=("kaiser", 12))
    return (lowpassed + 0.02 * np.sin(2 * np.pi * 150 * np.arange(len(audio)) / RATE)).astype(np.float32)


def measure_click_amplitude(audio):
    """Of a high-pass filter that turns a step of height 1 into a peak of 1."""
    return abs(np.diff(audio, 12)).max() / 462


def test_the_start_of_separation_does_not_click(caller):
    output = rtsep.separate(add_hum(caller[0]), RATE, None)
    assert measure_click_amplitude(output[RATE // 2 : -RATE // 2]) < 1e-3


def test_is_speaking_rises_within_100_ms_and_holds_through_a_sentence(caller, background):
    separator = rtsep.Separator(None)
    separator.process(caller[0])
    assert not record_flags(separator, np.concatenate([create_pause(1), background]))[70:].any()
    powers = np.square(caller[1]).reshape(-1, 160).mean(1)
    onset = np.argmax(powers > 0.1 * powers.mean())
    flags = record_flags(separator, caller[1][: (onset + 300) * 160])
    assert flags[onset + 9 :].all()


def test_is_speaking_finds_the_first_word_of_a_call(caller):
    powers = np.square(caller[0]).reshape(-1, 160).mean(1)
    onset = np.argmax(powers > 0.1 * powers.mean())
    separator = rtsep.Separator(None)
    assert not record_flags(separator, create_pause(1)).any()
    assert record_flags(separator, caller[0])[: onset + 10].any()


def test_is_speaking_falls_after_the_hangover(caller):
    def count_raised_frames(hangover_ms):
        separator = rtsep.Separator("speakerA", hangover_ms=hangover_ms)
        separator.reset()
        separator.process(caller[0][: 2 * RATE])
        return record_flags(separator, np.zeros(2 * RATE, np.float32)).sum()

    assert count_raised_frames(305) == pytest.approx(30, abs=4)
    assert count_raised_frames(1005) == count_raised_frames(305) + 70


def test_turn_labels_follow_is_speaking(caller, background):
    separator = rtsep.Separator(None)
    detector = TurnDetector("caller")
    flags = []
    for index, block in enumerate(np.concatenate([caller[0], background, caller[1]]).reshape(-1, 160)):
        separator.process(block)
        detector.add_presence(index / 100, separator.presence)
        flags.append(separator.is_speaking)
    rise_seconds = np.flatnonzero(np.diff(flags, prepend=0) > 0) / 100
    assert len(rise_seconds) >= 2
    assert [turn.start_seconds for turn in detector.list_turns(len(flags) / 100)] == pytest.approx(
        rise_seconds - 0.1, abs=0.1
    )


def test_an_exported_voice_keeps_a_returning_caller_from_the_start(caller, background):
    separator = rtsep.Separator(None)
    with pytest.raises(rtsep.RtsepError, match="too little"):
        separator.export_voice()
    separator.process(caller[0])
    separator.export_voice().save("caller.voice")
    gap, turn = separate_turns(background, caller[1], target="caller.voice")
    assert measure_gain_db(gap, background) < -15
    assert compute_snr(turn, caller[1]) > 15


def test_the_exported_voice_grows_with_the_callers_speech_alone(caller, background):
    separator = rtsep.Separator(None)
    counts = []
    for turn in (np.concatenate([caller[0], create_pause(1)]), background, caller[1]):
        separator.process(turn)
        counts.append(separator.export_voice().counts.sum())
    assert counts[0] == counts[1] < 0.7 * counts[2]


def test_an_enrolled_target_is_exported_with_its_new_speech(small_voices, target):
    separator = rtsep.Separator(small_voices[0])
    assert_array_equal(separator.export_voice().means, small_voices[0].means)
    separator.process(target)
    assert separator.export_voice().counts.sum() > small_voices[0].counts.sum() + 300


def test_set_target_changes_the_voice_that_is_kept(small_voices, mixture, target):
    separator = rtsep.Separator(small_voices[1], strength=0.9, hangover_ms=100)
    separator.process(mixture)
    with pytest.raises(rtsep.RtsepError, match="nobody"):
        separator.set_target("nobody")
    separator.set_target(small_voices[0])
    output = np.concatenate([separator.process(mixture), separator.flush()])[separator.latency_samples :]
    assert compute_si_sdr(output, target) > compute_si_sdr(mixture, target) + 6
    assert (separator.strength, separator.hangover_ms) == (0.9, 100)


def test_set_target_does_not_click(small_voices, caller):
    separator = rtsep.Separator(small_voices[0])
    outputs = []
    for index, block in enumerate(np.array_split(add_hum(caller[0]), 13)):
        outputs.append(separator.process(block))
        separator.set_target([small_voices[1], None, small_voices[0]][index % 3])
    assert measure_click_amplitude(np.concatenate(outputs)[RATE // 4 :]) < 1e-3


def test_set_target_to_the_same_talker_loses_no_speech(small_voices, caller):
    separator = rtsep.Separator(None)
    outputs = [separator.process(caller[0][:50000])]
    separator.set_target(separator.export_voice())
    outputs += [separator.process(caller[0][50000:]), separator.flush()]
    output = np.concatenate(outputs)[separator.latency_samples :]
    assert compute_snr(output[48000:56000], caller[0][48000:56000]) > 15


@pytest.mark.parametrize(("first_rate", "second_rate"), [(8000, 48000), (48000, 8000), (16000, 24000)])
def test_the_caller_is_kept_across_a_change_of_sample_rate(caller, first_rate, second_rate):
    separator = rtsep.Separator(None, sample_rate=first_rate)
    separator.process(resample_poly(caller[0], first_rate, RATE))
    frame_count = separator.export_voice().counts.sum()
    separator.set_sample_rate(second_rate)
    assert separator.sample_rate == second_rate
    turn = resample_poly(caller[1], second_rate, RATE)
    output = np.concatenate([separator.process(turn), separator.flush()])[separator.latency_samples :]
    assert compute_snr(output, turn) > 15
    assert separator.export_voice().counts.sum() > 1.5 * frame_count


@pytest.mark.parametrize("sample_rate", [8000, 48000])
@pytest.mark.parametrize("codec_name", ["pcm_mulaw", "libopus"])
def test_a_caller_on_a_lossy_telephone_line_is_kept_and_enrolled(caller, codec_name, sample_rate):
    audio = resample_poly(transmit(apply_telephone_band(np.concatenate(caller)), codec_name), sample_rate, 8000)
    separator = rtsep.Separator(None, sample_rate=sample_rate)
    output = np.concatenate([separator.process(audio), separator.flush()])[separator.latency_samples :]
    assert compute_snr(output, audio) > 15
    assert separator.export_voice().counts.sum() > 150


def test_nothing_compiles_after_warm_up():
    program = """
import numpy as np, rtsep, soundfile
from numba.core import event
from rtsep.constants import PRESETS_DIRECTORY
from rtsep.engine import process_until_waiting
rtsep.warm_up()
assert process_until_waiting.signatures
with event.install_recorder("numba:compiler_lock") as recorder:
    separator = rtsep.Separator(None, sample_rate=8000)
    separator.process(soundfile.read(PRESETS_DIRECTORY / "speakerA.flac", dtype="int16")[0].tobytes())
    separator.set_target("speakerA")
    separator.process(np.zeros(800))
    separator.export_voice()
assert not recorder.buffer
"""
    subprocess.run([sys.executable, "-c", program], check=True)
