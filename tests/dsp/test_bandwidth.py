import numpy as np
import pytest
from scipy.signal import resample_poly

import rtsep
from rtsep.dsp.bandwidth import NARROWBAND, TELEPHONE_BAND, WIDEBAND
from rtsep.dsp.frontend import FrontEnd, analyze_block
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.gate.voice_features import MISMATCH_FEATURE


def track_bandwidths(audio, sample_rate):
    frame_count = len(audio) * 100 // sample_rate + 2
    outputs = np.empty((frame_count, 257), np.float32), np.empty(frame_count), np.empty(frame_count, np.int64)
    return outputs[2][: analyze_block(FrontEnd(sample_rate), audio.astype(np.float32), *outputs)]


@pytest.mark.parametrize(
    ("channel", "sample_rate", "expected"),
    [
        (lambda audio: audio, 16000, WIDEBAND),
        (lambda audio: resample_poly(audio, 1, 2), 8000, NARROWBAND),
        (apply_telephone_band, 16000, TELEPHONE_BAND),
        (lambda audio: resample_poly(apply_telephone_band(audio), 3, 1), 48000, TELEPHONE_BAND),
    ],
)
def test_the_bandwidth_is_found_within_a_second(interferer, channel, sample_rate, expected):
    assert set(track_bandwidths(channel(interferer), sample_rate)[100:]) == {expected}


@pytest.mark.parametrize("is_enrolled_by_telephone", [False, True])
@pytest.mark.parametrize("is_heard_by_telephone", [False, True])
def test_the_gate_is_told_of_a_bandwidth_mismatch(target, is_enrolled_by_telephone, is_heard_by_telephone):
    versions = target, apply_telephone_band(target)
    separator = rtsep.Separator(rtsep.enroll(versions[is_enrolled_by_telephone], 16000))
    separator.process(versions[is_heard_by_telephone][:32000])
    is_mismatched = separator._engine.gate.features[MISMATCH_FEATURE]
    assert is_mismatched == (is_enrolled_by_telephone != is_heard_by_telephone)


def test_a_telephone_enrollment_spreads_over_as_many_components_as_a_wideband_one(target):
    def compute_perplexity(audio):
        weights = rtsep.enroll(audio, 16000).weights
        return np.exp(-weights @ np.log(weights))

    assert compute_perplexity(apply_telephone_band(target)) > 0.7 * compute_perplexity(target)


def test_the_posterior_separates_telephone_speech(target, interferer):
    target, interferer = (apply_telephone_band(audio[: len(target)]) for audio in (target, np.tile(interferer, 2)))
    voices = [rtsep.enroll(audio[:96000], 16000) for audio in (target, interferer)]
    output = rtsep.separate(interferer[96000:], 16000, voices[0], method="soft-mask")
    assert output.std() < 0.7 * interferer[96000:].std()
