import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.fft import dct
from scipy.signal import lfilter
from scipy.special import logsumexp

import rtsep
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.enrollment.recordings import EnrollmentAudio
from rtsep.gate.cepstral_model import (
    CepstralModel,
    ChannelEstimate,
    compute_compensated_log_likelihood,
    compute_log_likelihood,
    create_transform_layers,
)
from rtsep.native.linking import EntryCompiler
from rtsep.nn.layers import OVERWRITE, apply_linear_int8


def compute_speech_frames(audio):
    """Log powers, without the pauses."""
    enrollment = EnrollmentAudio()
    enrollment.add([audio.astype(np.float32)], 16000)
    frames = np.concatenate(enrollment.runs)
    return frames[np.exp(frames).mean(1) > 0.1]


@numba.njit(pipeline_class=EntryCompiler)
def _score_frames(model, channel, layer, frames, band_index, count):
    cepstrum = np.zeros(96, np.float32)
    scores = np.zeros((2, len(frames)))
    for index, frame in enumerate(frames):
        apply_linear_int8(layer, frame, cepstrum, OVERWRITE)
        scores[0, index] = compute_log_likelihood(model, band_index, cepstrum, count)
        scores[1, index] = compute_compensated_log_likelihood(model, band_index, cepstrum, channel, 1.0)
    return scores


def score_frames(voice, frames, band_index=0, count=96):
    """Each frame's log likelihood: plain, and with the channel removed."""
    model = CepstralModel(np.log(voice.weights), voice.means)
    return _score_frames(model, ChannelEstimate(), create_transform_layers()[band_index], frames, band_index, count)


def compute_mean_ratios(voice, audio, *arguments):
    frames = compute_speech_frames(audio)
    return (
        score_frames(voice, frames, *arguments) - score_frames(rtsep.load_voice("anyone"), frames, *arguments)
    ).mean(1)


@pytest.mark.parametrize(("components", "count"), [(64, 96), (5, 96), (64, 28)])
def test_the_likelihood_is_a_mixture_over_liftered_cepstra(target, interferer, components, count):
    voice = rtsep.enroll(target, 16000, components)
    frames = compute_speech_frames(interferer)
    lifter = np.arange(2, 98) ** 0.3
    cepstra, means = (
        dct(x[:, 3:224].astype(float), norm="ortho")[:, 1:97] * 4 * lifter / np.linalg.norm(lifter)
        for x in (frames, voice.means)
    )
    expected = logsumexp(np.log(voice.weights) - 0.5 * ((cepstra[:, None] - means)[..., :count] ** 2).sum(-1), 1)
    assert_allclose(score_frames(voice, frames, 0, count)[0], expected, rtol=0.01, atol=0.05)


def test_channel_compensation_recognizes_the_target_through_another_microphone(target, interferer):
    voice = rtsep.load_voice("speakerA")
    same, filtered, other = (
        compute_mean_ratios(voice, x) for x in (target, lfilter([1, -0.95], 1, target), interferer)
    )
    assert same[0] > max(other[0], 0)
    assert filtered[1] > max(other[1], 0)
    assert abs(filtered[1] - same[1]) < abs(filtered[0] - same[0]) / 2


def test_the_telephone_bands_ratio_ranks_the_target_above_every_other_talker(enrollment_speech, real_speech):
    voice = rtsep.enroll(apply_telephone_band(enrollment_speech[0]), 16000)
    ratios = {name: compute_mean_ratios(voice, apply_telephone_band(x), 1, 42)[0] for name, x in real_speech.items()}
    assert ratios.pop("speakerA") > max(0, *ratios.values())
