"""`rtsep live --learn`."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import rtsep


def count_enrolled_frames():
    return rtsep.load_voice("me").counts.sum()


def run_on_file(cli, samples):
    soundfile.write("in.wav", samples, 16000)
    return cli("live", "--target", "me", "--input", "in.wav", "-o", "out.wav", "--learn")[1]


def test_the_speech_of_the_target_extends_the_voice(cli, voice_path, target):
    initial_count = count_enrolled_frames()
    assert "Added this run's speech to me" in run_on_file(cli, target)
    assert 300 < count_enrolled_frames() - initial_count < len(target) / 160
    assert list(voice_path.parent.iterdir()) == [voice_path]


def test_the_speech_of_another_talker_changes_nothing(cli, voice_path, interferer):
    expected_bytes = voice_path.read_bytes()
    assert "me is unchanged" in run_on_file(cli, interferer)
    assert voice_path.read_bytes() == expected_bytes


@pytest.mark.parametrize("ending", ["unplugged", "new target"])
def test_nothing_learnt_is_lost_when_the_engine_is_replaced(pulse, voice_path, target, ending):
    initial_count = count_enrolled_frames()
    live = pulse.start_live("--virtual-mic", "--learn", target="me")
    pulse.play(resample_poly(target, 3, 1)).wait()
    if ending == "unplugged":
        pulse.unplug_microphone()
        live.wait_for_message("Lost")
    else:
        pulse.run_control("target", "speakerB")
    live.interrupt()
    assert count_enrolled_frames() > initial_count + 300


def test_a_voice_removed_meanwhile_stays_removed(no_server, cli, voice_path, target):
    soundfile.write("in.wav", np.tile(target, 10), 16000)
    live = no_server.start_live("--input", "in.wav", "-o", "out.wav", "--learn", target="me")
    cli("voices", "remove", "me")
    live.interrupt()
    assert "me is unchanged: No voice" in live.messages[-1]
    assert not voice_path.exists()


def test_a_bundled_voice_or_another_method_is_refused(assert_refused, voice_path):
    assert "bundled" in assert_refused("live", "--target", "speakerA", "--learn")
    assert "refined" in assert_refused("live", "--target", "me", "--learn", "--method", "mmse")


def test_a_voice_without_an_embedding_is_unchanged_and_the_remedy_is_named(cli, voice_path, small_voices, target):
    replace(small_voices[0], embedding=None).save(voice_path)
    expected_bytes = voice_path.read_bytes()
    assert "rtsep enroll --add" in run_on_file(cli, target[:16000])
    assert voice_path.read_bytes() == expected_bytes
