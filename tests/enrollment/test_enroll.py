from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter, resample_poly

import rtsep
from rtsep.constants import PRESETS_DIRECTORY
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.enrollment.recordings import EnrollmentAudio
from rtsep.enrollment.streams import extend_voice_from_stream
from rtsep.speaker.embedding import get_embedding_sum, pool_embeddings
from rtsep.speaker.models import load_speaker_model
from rtsep.voices.fitting import FrameSet, fit_voice

CLIP = PRESETS_DIRECTORY / "speakerA.flac"


def test_em_recovers_a_known_mixture(rng):
    means = rng.normal(0, 1, (2, 257))
    order = np.arange(4000) // 100 % 4 == 0
    voice = fit_voice(
        2, FrameSet([(means[1 * order] + rng.normal(0, 1.5, (4000, 257))).astype(np.float32)], np.ones(257))
    )
    rank = np.argsort(-voice.weights)
    assert_allclose(voice.weights[rank], [0.75, 0.25], atol=0.01)
    assert_allclose(voice.means[rank], means, atol=0.25)
    assert_allclose(voice.variances.mean(), 2.25, atol=0.05)
    assert_allclose(voice.compute_transition_probabilities()[rank, rank], [0.997, 0.99], atol=0.01)


def test_a_voice_keeps_its_level_and_frame_counts(enrollment_speech, small_voices):
    target = enrollment_speech[0]
    quiet = rtsep.enroll(target / 10, 16000)
    assert_allclose(quiet.level, small_voices[0].level / 100, rtol=1e-3)
    assert_allclose(quiet.means, small_voices[0].means, atol=0.05)
    assert_allclose(quiet.counts.sum(), len(target) / 160, atol=3)


def test_any_rate_and_channels_give_the_same_voice(enrollment_speech, small_voices):
    x = resample_poly(enrollment_speech[0], 441, 160)
    voice = rtsep.enroll(np.stack([x, -x], 1), 44100)
    spectra = [(v.weights @ v.means)[:215] for v in (voice, small_voices[0])]
    assert_allclose(*spectra, atol=0.15)


@pytest.mark.parametrize("kind", ["short", "silent", "hiss", "nan"])
def test_too_little_speech_is_refused(target, rng, kind):
    audio = {"short": target[:16000], "silent": 0 * target, "hiss": rng.normal(0, 0.1, 160000), "nan": np.nan * target}
    with pytest.raises(rtsep.RtsepError, match="too little"):
        rtsep.enroll(audio[kind], 16000)


def test_enrolling_lists_the_voice_and_never_overwrites_unasked(cli, assert_refused):
    cli("enroll", "Zoë B", CLIP)
    assert "Zoë B" in cli("voices")[0]
    assert "--force" in assert_refused("enroll", "zoë b", CLIP, "--components", 8)
    assert len(rtsep.load_voice("ZOË B").weights) == 64
    cli("enroll", "zoë b", CLIP, "--components", 8, "--force")
    assert len(rtsep.load_voice("Zoë B").weights) == 8


def test_adding_speech_moves_the_voice_and_keeps_what_it_had(cli, target):
    soundfile.write("bright.wav", lfilter([1, -0.9], 1, target), 16000)
    for name, clip in (("old", CLIP), ("new", "bright.wav"), ("both", CLIP)):
        cli("enroll", name, clip)
    cli("enroll", "both", "bright.wav", "--add")
    old, new, both = map(rtsep.load_voice, ("old", "new", "both"))
    high_band_levels = [(voice.weights @ voice.means)[150:220].mean() for voice in (old, both, new)]
    assert high_band_levels[0] + 0.5 < high_band_levels[1] < high_band_levels[2] - 0.5
    assert_allclose(both.counts.sum(), old.counts.sum() + new.counts.sum(), rtol=0.01)


def test_a_span_or_a_directory_gives_the_voice_of_that_speech(cli, target, interferer):
    Path("directory/inner").mkdir(parents=True)
    Path("directory/notes.txt").write_text("not audio")
    soundfile.write("directory/inner/ME.WAV", target[:128000], 16000, format="WAV")
    soundfile.write("interview.wav", np.concatenate([interferer[:96000], target[:128000], interferer]), 16000)
    cli("enroll", "a", "directory")
    cli("enroll", "b", "interview.wav", "--span", "0:06–0:14")
    assert_allclose(rtsep.load_voice("a").means, rtsep.load_voice("b").means, atol=0.01)


@pytest.mark.parametrize("name", ["../escape", "/tmp/escape", "a\\b", "..", "", "line\nbreak", "x" * 300])
def test_a_name_cannot_leave_the_directory(assert_refused, tmp_path, name):
    assert "cannot name a voice" in assert_refused("enroll", name, CLIP)
    assert not list(tmp_path.rglob("*"))


def test_the_voice_does_not_depend_on_the_block_size(enrollment_speech):
    audio = np.tile(enrollment_speech[0], 2)
    enrollment = EnrollmentAudio()
    enrollment.add(np.array_split(audio, 77), 16000)
    voice = enrollment.fit_voice(load_speaker_model(None))
    expected = rtsep.enroll(audio, 16000)
    assert_array_equal(voice.means, expected.means)
    assert_array_equal(voice.embedding.frame_sum, expected.embedding.frame_sum)


def test_adding_speech_adds_to_the_embedding_and_gives_a_format_1_voice_one(small_voices, target):
    voice = small_voices[0]
    added_sum = rtsep.enroll(target, 16000).embedding.frame_sum
    assert_allclose(
        rtsep.enroll(target, 16000, extend=voice).embedding.frame_sum, voice.embedding.frame_sum + added_sum
    )
    assert_allclose(rtsep.enroll(target, 16000, extend=replace(voice, embedding=None)).embedding.frame_sum, added_sum)


@pytest.mark.parametrize("name", ["speakerA", "speakerB"])
def test_a_bundled_voices_embedding_is_current_and_nearest_to_its_own_talker(real_speech, name):
    voice = rtsep.load_voice(name)
    assert get_embedding_sum(voice) is not None
    scores = {
        key: pool_embeddings([rtsep.enroll(x, 16000)]) @ pool_embeddings([voice]) for key, x in real_speech.items()
    }
    assert max(scores, key=scores.get) == name


def extend_from_audio(voice, audio):
    separator = rtsep.Separator(voice)
    separator.process(audio)
    return extend_voice_from_stream(voice, separator._engine)


def test_a_stream_of_the_target_moves_the_voice_towards_its_microphone(small_voices, target):
    voice = small_voices[0]
    plain, filtered = (extend_from_audio(voice, audio) for audio in (target, lfilter([1, -0.7], 1, target)))
    assert plain.counts.sum() > voice.counts.sum() + 300
    plain_spectrum, filtered_spectrum = (v.weights @ v.means for v in (plain, filtered))
    assert filtered_spectrum[150:220].mean() > plain_spectrum[150:220].mean() + 0.3


@pytest.mark.parametrize("name", ["speakerB", "speakerC", "speakerD"])
def test_a_stream_of_another_talker_leaves_the_voice_unchanged(small_voices, real_speech, name):
    assert extend_from_audio(small_voices[0], np.tile(real_speech[name], 3)) is None


def test_noise_with_the_rhythm_of_speech_is_refused(rng):
    envelope = np.sin(np.arange(160000) / 1500) ** 4 + 0.01
    with pytest.raises(rtsep.RtsepError, match="does not sound like speech"):
        rtsep.enroll(0.05 * envelope * lfilter([1], [1, -0.8], rng.standard_normal(160000)), 16000)


def test_three_dissimilar_talkers_are_refused(real_speech):
    """As recorded, in one kind of studio, these three are too similar for the encoder. One is slowed, one filtered."""
    talkers = [resample_poly(real_speech["speakerB"], 3, 2), apply_telephone_band(real_speech["speakerD"])]
    with pytest.raises(rtsep.RtsepError, match="different people"):
        rtsep.enroll(np.concatenate([real_speech["speakerC"], *talkers]), 16000)


def test_one_person_on_two_microphones_is_accepted(enrollment_speech, target):
    audio = np.concatenate([enrollment_speech[0], apply_telephone_band(target)])
    assert rtsep.enroll(audio, 16000).counts.sum() == pytest.approx(len(audio) / 160, abs=3)
