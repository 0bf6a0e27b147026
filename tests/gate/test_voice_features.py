import numpy as np
from scipy.signal import fftconvolve

import rtsep
from rtsep.gate.voice_features import REVERBERATION_FEATURE


def measure_reverberation(audio):
    separator = rtsep.Separator("speakerA")
    separator.process(audio[:80000])
    return separator._engine.gate.features[REVERBERATION_FEATURE]


def test_the_reverberation_feature_is_zero_for_dry_speech_and_high_in_a_room(target, rng):
    impulse_response = np.r_[1, 0.05 * rng.standard_normal(6400) * np.logspace(0, -3, 6400)]
    assert measure_reverberation(target) == 0
    assert measure_reverberation(fftconvolve(target, impulse_response)) > 2
