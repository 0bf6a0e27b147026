"""A running rtsep follows changes to its voice's file."""

import pytest
import soundfile
from scipy.signal import resample_poly


def measure_gain(server, speech):
    speech = resample_poly(speech[:48000], 3, 1)
    output = server.play_and_record(speech, "rtsep")
    return (output @ output / (speech @ speech)) ** 0.5


@pytest.mark.parametrize("options", [[], ["--on-demand", "--learn"]], ids=["running", "idle"])
def test_a_re_enrolled_voice_is_kept_without_a_command(pulse, cli, voice_path, colleague, options):
    live = pulse.start_live("--virtual-mic", *options, target="me")
    assert measure_gain(pulse, colleague) < 0.3
    soundfile.write("new.wav", colleague, 16000)
    cli("enroll", "me", "new.wav", "--force")
    with pulse.record("rtsep"):
        live.wait_for_message("Reloaded me")
        assert measure_gain(pulse, colleague) > 0.7
    assert "".join(live.messages).count("Reloaded") == 1


def test_a_damaged_or_removed_file_leaves_the_loaded_voice_in_use(pulse, voice_path, target):
    live = pulse.start_live("--virtual-mic", target="me")
    saved_path = voice_path.rename("saved.voice")
    assert measure_gain(pulse, target) > 0.7
    voice_path.write_text("not a voice")
    live.wait_for_message("Cannot reload me")
    assert measure_gain(pulse, target) > 0.7
    saved_path.replace(voice_path)
    live.wait_for_message("Reloaded me")
