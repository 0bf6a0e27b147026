import numpy as np
import pytest

from rtsep.evaluation.measures import compute_si_sdr, compute_snr, count_dropouts, estimate_delay, mix_at_ratio


def test_snr_and_si_sdr_of_orthogonal_tones():
    phase = 2 * np.pi * np.arange(1000) / 100
    estimate = np.sin(phase) + 0.1 * np.cos(phase)
    assert compute_snr(estimate, np.sin(phase)) == pytest.approx(20)
    assert compute_si_sdr(5 * estimate, np.sin(phase)) == pytest.approx(20)


@pytest.mark.parametrize("ratio_db", [-12, 0, 7])
def test_a_mixture_has_the_requested_ratio(target, interferer, ratio_db):
    assert compute_snr(mix_at_ratio(target, interferer[:20000], ratio_db), target) == pytest.approx(ratio_db, abs=1e-3)


@pytest.mark.parametrize("delay_samples", [0, 1, 4321])
def test_the_delay_of_an_inverted_copy_is_exact(target, delay_samples):
    delayed = np.pad(-0.5 * target, (delay_samples, 50))
    assert estimate_delay(delayed, target) == (delay_samples, pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize("rate", [16000, 44100])
def test_only_gaps_of_50_to_200_ms_are_dropouts(rng, rate):
    reference = rng.standard_normal(5 * rate)
    estimate = reference.copy()
    for start, seconds in enumerate((0.02, 0.07, 0.18, 0.4)):
        estimate[start * rate : int((start + seconds) * rate)] *= 0.2
    assert count_dropouts(estimate, reference, rate) == 2
