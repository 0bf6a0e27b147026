from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from rtsep.io.reading import read_recording
from rtsep.samples import downmix_to_mono


def read_as_float_wav(samples):
    soundfile.write("a.wav", samples, 16000, "FLOAT")
    return read_recording(Path("a.wav"))[0]


@pytest.fixture(params=[downmix_to_mono, read_as_float_wav])
def downmix(request):
    return lambda *channels: request.param(np.stack(channels, axis=1))


@pytest.mark.parametrize("gain", [0.08, 0.001])
def test_a_quiet_channel_is_kept(downmix, target, interferer, gain):
    quiet = gain * interferer[:64000]
    assert_allclose(downmix(target[:64000], quiet), target[:64000] + quiet, atol=1e-6)


def test_a_seldom_used_channel_is_kept(downmix, target, interferer):
    host = np.tile(target, 10)
    guest = np.pad(0.5 * interferer[16000:24000], (0, len(host) - 8000))
    assert_allclose(downmix(host, guest), host + guest, atol=1e-6)


def test_channels_of_similar_level_are_averaged(downmix, target, interferer):
    assert_allclose(downmix(target[:64000], interferer[:64000]), (target[:64000] + interferer[:64000]) / 2, atol=1e-6)


def test_an_inverted_copy_of_any_channel_does_not_cancel_it(downmix, target, interferer):
    first = target[:64000]
    second = interferer[:64000]
    assert_allclose(downmix(first, second, -second), (first + 2 * second) / 3, atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.2, 0.0])
def test_a_constant_or_non_finite_channel_is_ignored(downmix, target, value):
    assert_allclose(downmix(np.full_like(target, value), target), target, atol=1e-6)


def test_a_channel_of_faint_noise_is_ignored(downmix, target, rng):
    noise = (0.03 * target.std() * rng.standard_normal(len(target))).astype(np.float32)
    assert_allclose(downmix(noise, target), target, atol=1e-6)


@pytest.mark.parametrize("value", [1e4, -3e38, np.nan])
@pytest.mark.parametrize("channel_count", [1, 2])
def test_outliers_become_silence_and_change_nothing_else(target, value, channel_count):
    corrupt = np.stack([target, -target][:channel_count], axis=1)
    corrupt[1000:1200, 0] = value
    expected = target.copy()
    expected[1000:1200] *= 1 - 1 / channel_count
    assert_allclose(read_as_float_wav(corrupt), expected, atol=1e-6)


@pytest.mark.parametrize("bits", [15, 23, 31])
def test_floats_on_an_integer_scale_are_rescaled(target, bits):
    sparse_speech = np.pad(target[:32000], (0, 320000))
    assert_allclose(read_as_float_wav(sparse_speech * 2.0**bits), sparse_speech, atol=1e-6)


def test_overloaded_floats_keep_their_scale(target):
    assert_allclose(read_as_float_wav(30 * target), 30 * target, atol=1e-5)


@pytest.mark.parametrize("gain", [1e-6, 300, 1000, 1e7])
def test_the_downmix_of_an_array_does_not_depend_on_its_level(target, rng, gain):
    sparse_speech = np.pad(target, (0, 10 * len(target))) + 1e-4 * rng.standard_normal(11 * len(target))
    assert_allclose(downmix_to_mono(gain * np.stack([sparse_speech] * 2, axis=1)), gain * sparse_speech, rtol=1e-5)
