import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rtsep
from rtsep.evaluation.measures import compute_si_sdr, compute_snr, mix_at_ratio
from rtsep.offline import pipeline
from rtsep.offline.tracks import separation


def test_offline_beats_streaming_against_a_talker_of_the_same_sex(target, colleague):
    mixture = mix_at_ratio(target, colleague)
    streaming, offline = (rtsep.separate(mixture, 16000, "speakerA", offline=flag) for flag in (False, True))
    assert compute_si_sdr(offline, target) > compute_si_sdr(streaming, target) + 0.5


def test_a_lone_target_is_kept_across_chunks_by_any_number_of_workers(target, monkeypatch):
    monkeypatch.setattr(separation, "CHUNK_SECONDS", 3)
    outputs = []
    for worker_count in (1, 2):
        monkeypatch.setattr(pipeline, "MAX_WORKERS", worker_count)
        outputs.append(rtsep.separate(target, 16000, "speakerA", offline=True))
    assert_array_equal(*outputs)
    assert compute_snr(outputs[0], target) > 20


def test_without_a_target_the_first_speaker_is_kept(colleague, interferer):
    output = rtsep.separate(np.concatenate([interferer, colleague]), 16000, None, offline=True)
    assert compute_snr(output, np.concatenate([interferer, 0 * colleague])) > 15


@pytest.mark.parametrize("length", [0, 1, 700, 20000])
@pytest.mark.parametrize("value", [0, np.nan])
def test_short_silence_gives_silence(length, value):
    assert_array_equal(rtsep.separate(np.full(length, value), 22050, "speakerA", offline=True), np.zeros(length))


def test_offline_keeps_the_type_and_applies_the_strength(mixture):
    samples = (mixture[:16000] * 32767).astype(np.int16)
    full, half = (rtsep.separate(samples, 16000, "speakerA", offline=True, strength=s) for s in (1, 0.5))
    assert half.dtype == np.int16
    assert_allclose(half, samples / 2 + full / 2, atol=1)
