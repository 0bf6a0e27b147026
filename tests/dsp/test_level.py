import numpy as np
import pytest

from rtsep.dsp.level import LevelTracker
from training.models.trackers import track_levels

SPEECH = np.exp(3 * np.sin(np.arange(600) / 3))  # frame powers


def measure_level_change_db(*parts, vowel_share=0.5):
    """The level after SPEECH and these frame powers, against that after SPEECH alone."""
    powers = np.concatenate([SPEECH, *parts])
    vowel_shares = np.where(np.arange(len(powers)) < len(SPEECH), 0.5, vowel_share)
    track_levels(LevelTracker(), powers, vowel_shares, levels := np.empty_like(powers))
    return 10 * np.log10(levels[-1] / levels[len(SPEECH) - 1])


def test_a_transient_barely_moves_the_level():
    assert abs(measure_level_change_db(np.full(12, 1e4), SPEECH[:20])) < 3


def test_a_drop_in_gain_is_followed_within_300_ms():
    assert measure_level_change_db(SPEECH[:30] / 100) < -15
    assert measure_level_change_db(SPEECH[:100] / 100) == pytest.approx(-20, abs=3)


def test_loud_speech_restores_the_level_but_a_stressed_syllable_does_not():
    assert abs(measure_level_change_db(SPEECH[:60] / 100, SPEECH[:8])) < 1
    assert measure_level_change_db(SPEECH[:60] / 20, [3.6]) < -9


def test_reverberation_breath_and_steady_noise_are_not_drops_in_gain(rng):
    assert abs(measure_level_change_db(20 * 0.8 ** np.arange(60))) < 1
    assert abs(measure_level_change_db(SPEECH[:60] / 100, vowel_share=0.1)) < 1
    assert abs(measure_level_change_db(rng.uniform(1e-3, 2e-3, 1000))) < 1


def test_a_rooms_unsteady_rumble_is_not_a_drop_in_gain(rng):
    """It has onsets and a vowel's share of power, but stays within 12 dB of its own floor."""
    assert abs(measure_level_change_db(1e-3 * np.exp(rng.uniform(0, 2.7, 1000)))) < 1
