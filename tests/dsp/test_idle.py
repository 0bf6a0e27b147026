import numpy as np
import pytest

import rtsep
from rtsep.evaluation.measures import compute_snr


def separate_with_timeout(voice, audio, timeout_frames=None):
    """The output, and the number of frames that the networks ran on."""
    separator = rtsep.Separator(voice)
    if timeout_frames:
        separator._engine.idle_tracker.timeout_frames = timeout_frames
    output = np.concatenate([separator.process(audio), separator.flush()])[separator.latency_samples :]
    return output, separator._engine.speaker_encoder.frame_count


@pytest.mark.parametrize("noise_level", [0, 3e-4, 1e-2])
def test_a_steady_room_skips_most_frames_and_keeps_the_next_onset(small_voices, target, rng, noise_level):
    pause = slice(32000, 32000 + 192000)
    speech = target[32000:][np.argmax(abs(target[32000:]) > 0.05) :][:16000]
    clean = np.concatenate([target[:32000], np.zeros(192000), speech])
    audio = (clean + noise_level * rng.standard_normal(len(clean))).astype(np.float32)
    output, frame_count = separate_with_timeout(small_voices[0], audio)
    reference, total_frame_count = separate_with_timeout(small_voices[0], audio, 10**6)
    assert total_frame_count - frame_count > 600
    assert output[pause].std() <= 1.5 * reference[pause].std() + 1e-9
    onset = slice(pause.stop, pause.stop + 1600)
    assert output[onset] @ clean[onset] > 0.9 * (reference[onset] @ clean[onset])
    assert compute_snr(output[pause.stop :], speech) > min(compute_snr(reference[pause.stop :], speech) - 1, 25)


def test_no_frame_of_quiet_speech_in_noise_is_skipped(small_voices, target, rng):
    audio = (target + target.std() * rng.standard_normal(len(target))).astype(np.float32)
    assert separate_with_timeout(small_voices[0], audio)[1] >= len(audio) // 160
