"""The default method from end to end. Muting the target is the worst fault, then leaking an interferer."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import butter, lfilter, resample_poly, sosfilt

import rtsep
from rtsep.evaluation.measures import compute_si_sdr, compute_snr


@pytest.fixture(scope="module")
def voice(target):
    return rtsep.enroll(target[:80000], 16000)


@pytest.fixture(scope="module")
def unseen(target):
    """The part of the target that `voice` is not enrolled on."""
    return target[80000:]


def separate_after(prefix, audio, voice, others=()):
    """The output for `audio`, in a stream that starts with `prefix`."""
    return rtsep.separate(np.concatenate([prefix, audio]), 16000, voice, others)[len(prefix) :]


def measure_snr_after(prefix, audio, voice, skipped_samples=8000):
    return compute_snr(separate_after(prefix, audio, voice)[skipped_samples:], audio[skipped_samples:])


@pytest.mark.parametrize("prefix_samples", [0, 80000], ids=["first", "after the target"])
def test_an_unknown_talker_alone_is_removed(voice, target, colleague, prefix_samples):
    assert separate_after(target[:prefix_samples], colleague, voice).std() < 0.1 * colleague.std()


@pytest.mark.parametrize("other_name", ["speakerA", "speakerC"])
def test_naming_a_woman_does_not_let_a_man_through(real_speech, interferer, other_name):
    voice, other = (rtsep.enroll(real_speech[name][:80000], 16000) for name in ("speakerD", other_name))
    output = separate_after(real_speech["speakerD"][80000:], interferer, voice, other)
    assert output.std() < 10 ** (-15 / 20) * interferer.std()


def test_naming_one_interferer_does_not_let_another_through(voice, real_speech, target, colleague):
    other = rtsep.enroll(real_speech["speakerB"], 16000)
    assert separate_after(target[:80000], colleague, voice, other).std() < 10 ** (-15 / 20) * colleague.std()


def test_a_voice_without_an_embedding_keeps_the_target_and_separates_as_well(voice, unseen, target, mixture):
    format_1_voice = replace(voice, embedding=None)
    assert measure_snr_after([], unseen, format_1_voice, skipped_samples=0) > 15
    scores = [compute_si_sdr(rtsep.separate(mixture, 16000, v), target) for v in (format_1_voice, voice)]
    assert scores[0] > scores[1] - 1


def test_an_embedding_from_another_encoder_is_ignored(voice, mixture):
    foreign = replace(voice, embedding=replace(voice.embedding, encoder_id=b"another encoder."))
    outputs = [rtsep.separate(mixture[:32000], 16000, v) for v in (foreign, replace(voice, embedding=None), voice)]
    assert_array_equal(outputs[0], outputs[1])
    assert not np.array_equal(outputs[0], outputs[2])


@pytest.mark.parametrize(
    "microphone",
    [
        lambda x: x,
        lambda x: lfilter([1, -0.9], 1, x),
        lambda x: lfilter([0.3], [1, -0.7], x),
        lambda x: sosfilt(butter(6, (300, 3400), "band", fs=16000, output="sos"), x),
    ],
    ids=["same", "high emphasis", "low emphasis", "telephone"],
)
def test_another_microphone(voice, unseen, microphone):
    assert measure_snr_after([], microphone(unseen), voice, skipped_samples=0) > 15


@pytest.mark.parametrize(
    "microphone",
    [
        lambda x: sosfilt(butter(4, 300, "high", fs=16000, output="sos"), x),
        lambda x: lfilter([1, -0.9], 1, x),
        lambda x: lfilter([1, *[0] * 39, 0.9], 1, sosfilt(butter(4, 100, "high", fs=16000, output="sos"), x)),
    ],
    ids=["low cut", "high emphasis", "reflection"],
)
def test_a_target_whose_channel_changes_in_mid_stream_is_restored_within_3_s(interferer, microphone):
    changed = microphone(np.tile(interferer[80000:], 2))
    changed *= interferer.std() / changed.std()
    assert measure_snr_after(interferer, changed, rtsep.enroll(interferer[:80000], 16000), skipped_samples=48000) > 15


def test_after_a_rumble_that_was_in_the_enrollment_stops(target, unseen, rng):
    rumble = sosfilt(butter(4, 50, fs=16000, output="sos"), rng.standard_normal(len(target)))
    prefix = target + 0.3 * target.std() / rumble.std() * rumble
    voice = rtsep.enroll(prefix[:80000], 16000)
    assert measure_snr_after(prefix, np.tile(unseen, 2), voice, skipped_samples=48000) > 10


def test_a_call_at_8_khz(voice, unseen):
    audio = resample_poly(unseen, 1, 2)
    assert compute_snr(rtsep.separate(audio, 8000, voice), audio) > 15


def test_after_a_loud_transient(voice, target, unseen, rng):
    assert measure_snr_after(np.concatenate([target, rng.normal(0, 20 * target.std(), 1600)]), unseen, voice) > 17


@pytest.mark.parametrize("gain", [0.1, 10])
def test_after_a_change_of_gain(voice, target, unseen, gain):
    assert measure_snr_after(target, gain * unseen, voice) > 17


def test_a_drop_in_gain_during_overlap_costs_little_after_half_a_second(voice, target, mixture):
    def measure_snr(gain):
        return compute_snr(separate_after(target, gain * mixture[:56000], voice)[8000:] / gain, target[8000:56000])

    assert measure_snr(0.1) > measure_snr(1) - 3


@pytest.mark.parametrize("start", range(0, 48000, 8000))
@pytest.mark.parametrize("prefix_samples", [0, 80000], ids=["first", "later"])
def test_the_first_100_ms_after_silence_on_another_microphone(target, rng, start, prefix_samples):
    audio = lfilter([1, -0.7], 1, target)
    word = audio[80000 + start :]
    word = word[np.argmax(abs(word) > 1.5 * word.std()) :][:8000]
    output = separate_after(np.concatenate([audio[:prefix_samples], rng.normal(0, 3e-4, 80000)]), word, "speakerA")
    assert output[:1600].std() > 0.71 * word[:1600].std()


def test_the_default_pruning_costs_the_refiner_nothing(voice, target, mixture):
    pruned, exact = (rtsep.separate(mixture, 16000, voice, top_n=top_n) for top_n in (None, 0))
    assert compute_si_sdr(pruned, target) > compute_si_sdr(exact, target) - 0.3


def test_the_enrollments_band_edge_does_not_matter(target, mixture, voice):
    """MP3 and many converters cut the band somewhere above 7 kHz."""
    spectrum = np.fft.rfft(target[:80000])
    spectrum[7200 * 5 :] = 0
    band_limited = rtsep.enroll(np.fft.irfft(spectrum), 16000)
    gains = [compute_si_sdr(rtsep.separate(mixture, 16000, v), target) for v in (voice, band_limited)]
    assert gains[1] > gains[0] - 0.3


def test_after_a_long_pause(voice, target, unseen, rng):
    prefix = np.concatenate([target, rng.normal(0, 3e-4, 30 * 16000)])
    assert measure_snr_after(prefix, unseen, voice, skipped_samples=0) > 17


def test_after_a_long_unknown_talker(voice, target, interferer, unseen):
    assert measure_snr_after(np.concatenate([target[:80000], *[interferer] * 4]), unseen, voice) > 15


@pytest.mark.xfail(strict=True, reason="with the bundled model, he drops by about 8 dB")
def test_an_unknown_talker_who_keeps_speaking_is_removed(voice, target, interferer):
    separator = rtsep.Separator(voice)
    last_output = [separator.process(audio) for audio in (target[:80000], *[interferer] * 4)][-1]
    assert last_output.std() < 0.1 * interferer.std()


def test_the_target_is_restored_after_an_unknown_talker_who_keeps_speaking(voice, target, interferer):
    original = copy.deepcopy(voice)
    separator = rtsep.Separator(voice)
    separator.process(np.concatenate([target[:80000], *[interferer] * 4]))
    output = separator.process(target)[separator.latency_samples :]
    assert compute_snr(output[32000:], target[32000 : len(output)]) > 15
    assert_array_equal(voice.means, original.means)


def test_adaptation_follows_the_microphone(voice, target):
    def measure_tilt(audio):
        separator = rtsep.Separator(voice)
        separator.process(np.tile(audio, 3))
        shift = voice.weights @ (separator._engine.estimates.search.talkers[0].mean[:, :257] - voice.means)
        return shift[150:230].mean() - shift[4:20].mean()

    assert measure_tilt(lfilter([1, -0.7], 1, target)) > measure_tilt(target) + 0.5


def test_a_long_conversation_does_not_degrade_the_result(voice, target, interferer, mixture):
    scene = np.concatenate([target, interferer, mixture])
    outputs = rtsep.separate(np.tile(scene, 4), 16000, voice).reshape(4, -1)[:, -len(mixture) :]
    assert compute_si_sdr(outputs[-1], target) > compute_si_sdr(outputs[0], target) - 0.5
