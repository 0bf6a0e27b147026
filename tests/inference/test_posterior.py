from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rtsep
from rtsep.evaluation.measures import compute_si_sdr, compute_snr, mix_at_ratio
from tests.inference import reference


def select_components(voice, count, start=0):
    indices = np.argsort(-voice.weights)[start : start + count]
    return rtsep.Voice(voice.weights[indices], voice.means[indices], voice.variances[indices], voice.level)


def assert_exact(log_power, voices, temper=1.0):
    result = rtsep.posterior(log_power, voices[0], voices[1:], temper=temper)
    mask, mmse = np.moveaxis(
        [reference.compute_posterior(frame.astype(np.float32), voices, temper) for frame in log_power], 1, 0
    )
    assert_allclose(result.mask, mask, atol=1e-3)
    assert_allclose(result.mmse, mmse, atol=1e-2)


@pytest.fixture(scope="module")
def frames(mixture, small_voices):
    return reference.compute_log_power(mixture, small_voices[0].level)[::29]


@pytest.mark.parametrize("temper", [1.0, 0.1])
def test_matches_the_equations_on_real_speech(frames, small_voices, temper):
    assert_exact(frames, small_voices, temper)


def test_matches_the_equations_with_256_components(frames):
    assert_exact(frames[5:8], [rtsep.load_voice("speakerA"), rtsep.load_voice("speakerB")])


@pytest.mark.parametrize("shift", [-25, 25])
def test_stays_exact_far_from_every_component(frames, small_voices, shift):
    assert_exact(frames[:6] + shift, [select_components(voice, 9) for voice in small_voices])


def test_three_talkers_match_the_exact_sum(frames, small_voices):
    assert_exact(
        frames,
        [
            select_components(small_voices[0], 7),
            select_components(small_voices[1], 5),
            select_components(small_voices[1], 6, start=5),
        ],
    )


@given(seed=st.integers(0, 2**32 - 1), sizes=st.lists(st.integers(1, 19), min_size=2, max_size=2))
def test_matches_the_equations_for_any_voices(seed, sizes):
    rng = np.random.default_rng(seed)
    voices = [
        rtsep.Voice(rng.uniform(0.1, 1, k), rng.normal(0, 1, (k, 257)), rng.uniform(0.5, 4, (k, 257))) for k in sizes
    ]
    assert_exact(rng.normal(1, 2, (2, 257)), voices)


@pytest.mark.parametrize("talkers", [2, 3])
def test_pruning_stays_near_the_exact_sum(frames, small_voices, talkers):
    voices = (
        small_voices
        if talkers == 2
        else [select_components(small_voices[0], 24), *(select_components(small_voices[1], 20, s) for s in (0, 20))]
    )
    exact, pruned = (rtsep.posterior(frames, voices[0], voices[1:], top_n=n).mask for n in (0, 32))
    assert abs(exact - pruned).mean() < 0.01 * talkers


def test_pruning_costs_little_at_256_components(mixture, target):
    exact, pruned = (rtsep.separate(mixture, 16000, "speakerA", ["speakerB"], "soft-mask", n) for n in (0, 32))
    assert compute_si_sdr(pruned, target) > compute_si_sdr(exact, target) - 0.6


@pytest.mark.parametrize("method", ["soft-mask", "log-soft-mask", "mmse", "maxvq"])
def test_the_papers_setting_matches_the_reference_from_end_to_end(mixture, small_voices, method):
    target, other = (replace(select_components(voice, 12), level=small_voices[0].level) for voice in small_voices)
    x = mixture[16000:24000]
    out = rtsep.separate(x, 16000, target, [other], method, paper=True)
    assert compute_snr(out, reference.separate(x, target, other, method)) > 55


def test_the_papers_setting_takes_each_talker_at_their_enrolled_level(target, interferer):
    quiet = 0.1 * interferer
    target_voice, matched, too_loud = (rtsep.enroll(x, 16000) for x in (target, quiet, interferer))
    x = mix_at_ratio(target, interferer, 20)
    scores = [
        compute_snr(rtsep.separate(x, 16000, target_voice, [other], paper=True), target)
        for other in (matched, too_loud)
    ]
    assert scores[0] > scores[1] + 3


def test_transitions_help_and_are_optional(mixture, target):
    voices = [rtsep.load_voice(name) for name in ("speakerA", "speakerB")]
    voices_without_transitions = [replace(voice, transitions=None) for voice in voices]
    with_transitions, without = (
        rtsep.separate(mixture, 16000, v[0], v[1:], "soft-mask") for v in (voices, voices_without_transitions)
    )
    assert compute_si_sdr(with_transitions, target) > compute_si_sdr(without, target) > 1


@pytest.mark.parametrize(
    ("log_power", "options", "message"),
    [
        (np.zeros((3, 256)), {}, "shape"),
        (np.full((1, 257), -np.inf), {}, "finite"),
        (np.zeros((1, 257)), {"temper": 0}, "temper"),
        (np.zeros((1, 257)), {"top_n": -1}, "top_n"),
    ],
)
def test_bad_arguments_are_named(log_power, options, message):
    with pytest.raises(rtsep.RtsepError, match=message):
        rtsep.posterior(log_power, "speakerA", "speakerB", **options)


def test_an_exact_sum_too_large_to_do_is_refused():
    with pytest.raises(rtsep.RtsepError, match="too many combinations"):
        rtsep.Separator("speakerA", ["speakerB"] * 3, top_n=0)
