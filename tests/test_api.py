import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.signal import butter, resample_poly, sosfilt

import rtsep
from rtsep.constants import METHODS
from rtsep.evaluation.measures import compute_si_sdr, compute_snr, estimate_delay

RATES = [8000, 11025, 16000, 22050, 44100, 48000, 96000, 192000]


def resample_to(samples, rate):
    return resample_poly(samples, rate, 16000).astype(np.float32)


def separate_target(samples, rate=16000, **options):
    return rtsep.separate(samples, rate, "speakerA", **options)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_separates(mixture, target, method):
    min_gain_db = {"refined": 7, "maxvq": 0.3}.get(method, 1.5)
    assert (
        compute_si_sdr(separate_target(mixture, others=["speakerB"], method=method), target)
        > compute_si_sdr(mixture, target) + min_gain_db
    )


@given(
    cuts=st.lists(st.integers(0, 6000), max_size=12),
    rate=st.sampled_from(RATES),
    method=st.sampled_from(["refined", "soft-mask"]),
)
def test_output_does_not_depend_on_the_blocks(mixture, small_voices, cuts, rate, method):
    samples = mixture[20000:26000]
    separator = rtsep.Separator(small_voices[0], sample_rate=rate, method=method)
    expected = separator.process(samples)
    separator.reset()
    assert_array_equal(np.concatenate([separator.process(part) for part in np.split(samples, sorted(cuts))]), expected)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
def test_single_samples_give_what_separate_gives(mixture, rate):
    samples = resample_to(mixture[20000:23000], rate)
    separator = rtsep.Separator("speakerA", sample_rate=rate)
    streamed = np.concatenate([*map(separator.process, samples[:, None]), separator.flush()])
    assert_array_equal(streamed[separator.latency_samples :], separate_target(samples, rate))


@pytest.mark.parametrize("rate", RATES)
def test_the_delay_is_as_stated_and_resampling_adds_under_3_ms(target, rate):
    samples = resample_to(target[:32000], rate)
    separator = rtsep.Separator("speakerA", sample_rate=rate)
    assert estimate_delay(separator.process(samples), samples)[0] == separator.latency_samples
    assert separator.latency_samples / rate <= (0.025 if rate == 16000 else 0.028)


@pytest.mark.parametrize("rate", [22050, 44100, 48000, 96000])
def test_every_rate_separates_as_well_as_16_khz(mixture, target, rate):
    expected = compute_si_sdr(separate_target(mixture[:64000]), target[:64000])
    assert (
        compute_si_sdr(separate_target(resample_to(mixture[:64000], rate), rate), resample_to(target[:64000], rate))
        > expected - 0.5
    )


@pytest.mark.parametrize("rate", [44100, 48000])
def test_the_band_above_8_khz_follows_its_talker(target, colleague, rate):
    high_pass = butter(10, 9000, "high", fs=rate, output="sos")

    def measure_change_db(speech):
        samples = resample_to(speech, rate)
        hiss = sosfilt(butter(6, 4000, "high", fs=rate, output="sos"), samples)
        samples += sosfilt(
            high_pass, hiss * np.cos(2 * np.pi * 7000 * np.arange(len(samples)) / rate)
        )  # sibilants, moved up
        return 20 * np.log10(
            sosfilt(high_pass, separate_target(samples, rate)).std() / sosfilt(high_pass, samples).std()
        )

    assert abs(measure_change_db(target)) < 2
    assert measure_change_db(colleague) < -10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("gain", [1e-6, 32768])
def test_output_does_not_depend_on_level(mixture, method, gain):
    samples = mixture[:32000]
    assert (
        compute_snr(separate_target(gain * samples, method=method) / gain, separate_target(samples, method=method)) > 40
    )


def test_a_dc_offset_changes_nothing(mixture):
    assert compute_snr(separate_target(mixture[:32000] + 0.3), separate_target(mixture[:32000])) > 35


@pytest.mark.parametrize("rate", [16000, 44100])
def test_strength_runs_from_the_input_to_the_full_effect(mixture, rate):
    samples = mixture[:16000]
    assert_array_equal(separate_target(samples, rate, strength=0), samples)
    assert (
        compute_snr(
            separate_target(samples, rate, strength=0.25), 0.75 * samples + 0.25 * separate_target(samples, rate)
        )
        > 100
    )


def test_changing_the_strength_does_not_click():
    samples = (0.3 * np.sin(2 * np.pi * 100 * np.arange(32000) / 16000)).astype(np.float32)
    separator = rtsep.Separator("speakerA", method="soft-mask")
    parts = []
    for i, block in enumerate(np.array_split(samples, 17)):
        separator.strength = i % 2
        parts.append(separator.process(block))
    assert abs(np.diff(np.concatenate(parts)[1000:])).max() < 1.5 * abs(np.diff(samples)).max()


@pytest.mark.parametrize("method", ["refined", "soft-mask", "mmse"])
@pytest.mark.parametrize("invalid_value", [0.0, np.nan, np.inf, -3e38])
def test_silence_and_non_finite_samples_do_not_affect_later_output(mixture, target, method, invalid_value):
    output = separate_target(
        np.concatenate([mixture[:16000], np.full(8000, invalid_value, np.float32), mixture]), method=method
    )
    assert np.isfinite(output).all()
    assert abs(output[17000:23000]).max() < 1e-6
    assert (
        compute_si_sdr(output[24000:], target) > compute_si_sdr(separate_target(mixture, method=method), target) - 1.5
    )


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_output_has_the_blocks_type_and_shape(mixture, dtype, shape):
    scale = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    block = (mixture[:16000] * scale).astype(dtype).reshape(shape)
    separator = rtsep.Separator("speakerA")
    block.flags.writeable = False  # as from np.frombuffer
    output = separator.process(block)
    tail = separator.flush()
    assert (output.dtype, output.shape, tail.dtype, tail.ndim) == (dtype, block.shape, dtype, block.ndim)
    assert compute_snr(output.ravel() / scale, rtsep.Separator("speakerA").process(mixture[:16000])) > 30


@pytest.mark.parametrize("block_type", [bytes, bytearray])
def test_pcm_bytes_give_what_an_int16_array_gives(mixture, block_type):
    samples = (mixture[:16000] * 32767).astype("<i2")
    separator = rtsep.Separator("speakerA")
    outputs = [*(separator.process(block_type(block)) for block in np.split(samples, [0, 1, 320])), separator.flush()]
    assert {type(output) for output in outputs} == {bytes}
    separator.reset()
    assert b"".join(outputs) == separator.process(samples).tobytes() + separator.flush().tobytes()


def test_one_huge_sample_in_a_mono_array_counts_as_silence(mixture):
    corrupt = mixture[:48000].copy()
    corrupt[20000] = 0
    expected = separate_target(corrupt)
    corrupt[20000] = 1e4
    assert_array_equal(separate_target(corrupt), expected)


def test_int16_overload_clips_and_never_wraps(target):
    loud = (target * 40).clip(-1, 1)
    assert (
        abs(separate_target((loud * 32767).astype(np.int16)) / 32768 - separate_target(loud).clip(-1, 1)).max() < 0.05
    )


@pytest.mark.parametrize("length", [0, 1, 399])
def test_short_input_keeps_its_length(length):
    assert separate_target(np.full(length, 0.1)).shape == (length,)


def measure_mean_presence(samples):
    separator = rtsep.Separator("speakerA")
    return np.mean([(separator.process(block), separator.presence)[1] for block in np.array_split(samples, 400)])


def test_presence_is_high_for_the_target_and_zero_in_silence(target):
    assert measure_mean_presence(target) > 0.6
    assert measure_mean_presence(np.zeros(8000)) == 0


@pytest.mark.xfail(strict=True, reason="with the bundled model, it is about 0.2 for a talker from the target's studio")
def test_presence_is_low_for_an_unknown_talker(colleague):
    assert measure_mean_presence(colleague) < 0.15


def test_separators_on_threads_are_independent(mixture):
    clips = np.array_split(mixture, 6)
    with ThreadPoolExecutor(6) as pool:
        for threaded, clip in zip(pool.map(separate_target, clips), clips, strict=True):
            assert_array_equal(threaded, separate_target(clip))


def test_concurrent_calls_on_one_separator_run_in_sequence(mixture):
    block = mixture[20000:20640]
    reference = rtsep.Separator("speakerA")
    expected = [reference.process(block).tobytes() for _ in range(300)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(rtsep.Separator("speakerA").process, [block] * 300)
        assert sorted(output.tobytes() for output in outputs) == sorted(expected)


def copy_out_of_band(separator, convert_buffer):
    buffers = []
    data = pickle.dumps(separator, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[convert_buffer(buffer.raw()) for buffer in buffers])


def copy_through_read_only_memory_map(separator):
    joblib.dump(separator, "separator.joblib")
    return joblib.load("separator.joblib", mmap_mode="r")


@pytest.mark.parametrize(
    "clone",
    [
        copy.copy,
        copy.deepcopy,
        lambda separator: copy_out_of_band(separator, memoryview),
        lambda separator: copy_out_of_band(separator, memoryview.toreadonly),
        copy_through_read_only_memory_map,
    ],
)
def test_a_copy_continues_independently(mixture, clone):
    separator = rtsep.Separator("speakerA")
    separator.process(mixture[:8000])
    duplicate = clone(separator)
    expected = separator.process(mixture[8000:16000])
    del separator
    assert_array_equal(duplicate.process(mixture[8000:16000]), expected)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"target": "nobody"}, "speakerA"),
        ({"target": 3}, "Voice"),
        ({"others": ["speakerB"] * 16}, "At most"),
        ({"others": 8000}, "others.*sample_rate="),
        ({"others": 0}, "others"),
        ({"others": [8000]}, "others"),
        ({"paper": "no"}, "paper"),
        ({"sample_rate": 16}, "sample rate"),
        ({"method": "magic"}, "soft-mask"),
        ({"method": "refined", "paper": True}, "paper"),
        ({"strength": 2}, "strength"),
        ({"hangover_ms": -1}, "hangover_ms"),
        ({"target": "anyone"}, "leave out --target, or pass None"),
        ({"target": None, "method": "mmse"}, "needs an enrolled target"),
        ({"target": None, "others": ["speakerB"]}, "beside an enrolled target"),
    ],
)
def test_an_invalid_parameter_is_named(options, expected_message):
    with pytest.raises(rtsep.RtsepError, match=expected_message):
        rtsep.Separator(**{"target": "speakerA"} | options)


@pytest.mark.parametrize(
    ("block", "expected_message"), [(np.zeros((160, 2)), "shape"), (b"\0\0\0", "even number"), (["a"], "floats")]
)
def test_an_invalid_block_is_described(block, expected_message):
    with pytest.raises(rtsep.RtsepError, match=expected_message):
        rtsep.Separator("speakerA").process(block)
