"""`rtsep separate` for editors: a track for each speaker, and the input's channels and room tone."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import butter, resample_poly, sosfiltfilt

import rtsep
from rtsep.evaluation.measures import compute_snr


def read_tracks(directory):
    return {path.stem: soundfile.read(path)[0] for path in sorted(Path(directory).iterdir())}


def test_each_word_is_on_one_track_in_every_band_and_the_tracks_sum_to_the_input(cli, conversation):
    sources = resample_poly(conversation, 3, 1, axis=1)
    sources += 0.3 * sources * (-1) ** np.arange(sources.shape[1])  # a copy of the speech at 16 to 24 kHz
    soundfile.write("talk.wav", sources.sum(0), 48000, "FLOAT")
    options = "--rest", "rest.wav", "--rttm", "-", "--labels", "turns.txt", "--plot", "plot.png", "-o", "first.wav"
    rttm = cli("separate", "talk.wav", "--split", "tracks", *options)[0]
    tracks = read_tracks("tracks")
    assert list(tracks) == ["speaker-1", "speaker-2", "speaker-3"]
    assert (
        {line.split()[7] for line in rttm.splitlines()}
        == set(tracks)
        == set(Path("turns.txt").read_text().split()[2::3])
    )
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert_array_equal(soundfile.read("first.wav")[0], tracks["speaker-1"])
    assert_allclose(sum(tracks.values()) + soundfile.read("rest.wav")[0], sources.sum(0), atol=1e-6)
    for band in (butter(6, 8000, "low", fs=48000, output="sos"), butter(6, 12000, "high", fs=48000, output="sos")):
        energies = np.square(sosfiltfilt(band, list(tracks.values()))).reshape(3, 2, 3, -1).sum((1, 3))
        expected = np.square(sosfiltfilt(band, sources)).sum(1)
        assert (energies.diagonal() > 0.85 * expected).all()
        assert energies.sum() - energies.trace() < 0.03 * expected.sum()


def test_a_pipe_is_split_as_a_file_is_and_a_target_names_its_track(cli, shell, conversation):
    soundfile.write("talk.flac", conversation[:2].sum(0)[:128000], 16000)
    stderr = cli("separate", "talk.flac", "--split", "file", "--speakers", 2, "--target", "speakerB")[1]
    assert re.findall(r"(\S+) +talks for", stderr) == ["speaker-1", "speakerB"]
    shell("cat talk.flac | rtsep separate - --split pipe --speakers 2 --target speakerB")
    tracks = read_tracks("file")
    assert list(tracks) == ["speaker-1", "speakerB"]
    assert compute_snr(tracks["speakerB"], conversation[1, :128000]) > 15
    assert_array_equal(list(read_tracks("pipe").values()), list(tracks.values()))


def test_the_summary_names_each_speaker_and_the_removed_ones(cli, conversation):
    soundfile.write("talk.wav", conversation.sum(0)[:128000], 16000)
    stderr = cli("separate", "talk.wav", "--speakers", 2, "-o", "out.wav")[1]
    rows = re.findall(r"speaker-(\d)  talks for 00:0(\d), alone from 00:0(\d) to 00:0(\d)", stderr)
    assert_allclose(np.array(rows, int), [[1, 4, 0, 4], [2, 4, 4, 8]], atol=1)
    assert "out.wav keeps speaker-1; removed speaker-2." in stderr


def test_saved_voices_name_the_tracks_of_another_recording(
    cli, assert_refused, enrollment_speech, conversation, speaker_model
):
    soundfile.write("episode 1.wav", np.concatenate([speech[:112000] for speech in enrollment_speech[::-1]]), 16000)
    soundfile.write("episode 2.wav", conversation.sum(0)[:192000], 16000)
    options = "--speaker-model", speaker_model
    cli("separate", "episode 1.wav", "--save-voices", *options)
    assert "--force" in assert_refused("separate", "episode 1.wav", "--save-voices", *options)
    cli("voices", "rename", "episode-1-speaker-1", "Bob")
    cli("voices", "rename", "episode-1-speaker-2", "Ann")
    cli("separate", "episode 2.wav", "--split", "tracks", "--target", "Ann", "--target", "Bob", *options)
    tracks = read_tracks("tracks")
    assert list(tracks) == ["Ann", "Bob", "speaker-1"]
    for track, source in zip(tracks.values(), conversation, strict=True):
        assert compute_snr(track, source[:192000]) > 10


def test_too_high_a_speaker_count_loses_no_speech(cli, target, interferer, speaker_model):
    speech = np.concatenate([target, interferer])
    soundfile.write("talk.wav", speech, 16000)
    cli("separate", "talk.wav", "--split", "tracks", "--speakers", 5, "--speaker-model", speaker_model)
    assert compute_snr(sum(read_tracks("tracks").values()), speech) > 20


def test_a_musical_intro_is_on_no_track_and_in_no_turn(cli, target, rng):
    times = np.arange(8000) / 16000
    chords = 110 * 2 ** ((rng.integers(0, 12, (10, 1)) + np.array([0, 12, 16, 19])) / 12)
    harmonics = np.arange(1, 9)[:, None, None, None]
    music = (
        (np.sin(2 * np.pi * harmonics * chords[..., None] * times) / harmonics).sum((0, 2)) * np.exp(-4 * times)
    ).ravel()
    soundfile.write("talk.wav", np.concatenate([music * target.std() / music.std(), target]), 16000)
    labels = cli("separate", "talk.wav", "--split", "tracks", "--labels", "-")[0]
    (track,) = read_tracks("tracks").values()
    assert track[:80000].std() < 0.1 * target.std()
    assert compute_snr(track[80000:], target) > 15
    assert float(labels.split()[0]) > 4.7


THIRD_TALKER_XFAIL = pytest.mark.xfail(strict=True, reason="the engine takes the third talker for speakerB")


@pytest.mark.parametrize("talker_count", [2, pytest.param(3, marks=THIRD_TALKER_XFAIL)])
def test_two_targets_claim_only_their_own_turns(cli, conversation, talker_count):
    soundfile.write("talk.wav", conversation.sum(0)[: 64000 * talker_count], 16000)
    labels = cli("separate", "talk.wav", "--target", "speakerA", "--target", "speakerB", "--labels", "-")[0]
    turns = [line.split() for line in labels.splitlines()]
    assert {name for _, _, name in turns} == {"speakerA", "speakerB"}
    for start, end, name in turns:
        first_second = 4 * (name == "speakerB")
        assert first_second - 0.2 < float(start) < float(end) < first_second + 4.2


def test_offline_matches_the_python_api(cli, mixture):
    soundfile.write("a.wav", mixture[:64000], 16000, "FLOAT")
    cli("separate", "a.wav", "--target", "speakerA", "--offline", "-o", "out.wav")
    assert_allclose(
        soundfile.read("out.wav")[0], rtsep.separate(mixture[:64000], 16000, "speakerA", offline=True), atol=1e-6
    )


def test_without_a_target_the_stream_keeps_the_first_talker(cli, conversation):
    audio = conversation.sum(0)[:128000]
    soundfile.write("a.wav", audio, 16000, "FLOAT")
    labels = cli("separate", "a.wav", "-o", "out.wav", "--labels", "-")[0]
    assert set(labels.split()[2::3]) == {"speaker-1"}
    assert_array_equal(
        soundfile.read("out.wav")[0], rtsep.Separator(None).process(np.append(audio, [np.nan] * 399))[399:]
    )


@pytest.mark.parametrize("options", [["--target", "anyone", "--split", "tracks"], ["--method", "mmse", "-o", "a.wav"]])
def test_options_that_need_an_enrolled_target_are_refused(assert_refused, mixture_file, options):
    assert "target" in assert_refused("separate", mixture_file, *options)
    assert os.listdir() == [mixture_file]


def test_an_existing_track_needs_force(assert_refused, mixture_file):
    Path("tracks").mkdir()
    Path("tracks/speaker-1.wav").write_text("existing")
    assert "--force" in assert_refused("separate", mixture_file, "--split", "tracks", "--rest", "rest.wav")
    assert (Path("tracks/speaker-1.wav").read_text(), sorted(os.listdir())) == ("existing", ["mixture.wav", "tracks"])


def test_an_interrupted_split_leaves_no_file(conversation):
    soundfile.write("a.wav", np.tile(conversation.sum(0), 8), 16000)
    with subprocess.Popen([sys.executable, "-m", "rtsep", "separate", "a.wav", "--split", "tracks"]) as process:
        while process.poll() is None and not any(Path().glob("tracks/.rtsep*")):
            time.sleep(0.02)
        time.sleep(0.5)
        process.terminate()
    assert (process.returncode, os.listdir("tracks")) == (130, [])


def test_a_recording_without_speech_leaves_no_file(assert_refused):
    soundfile.write("a.wav", np.zeros(80000), 16000)
    assert "no speaker" in assert_refused("separate", "a.wav", "--split", "tracks", "--rest", "rest.wav")
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["a.wav"]


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_kept_channels_keep_the_stereo_image(cli, mixture, suffix):
    soundfile.write("a.wav", np.outer(mixture[:48000], [1, 0.4]), 16000, "PCM_24")
    cli("separate", "a.wav", "--target", "speakerA", "--keep-channels", "-o", f"out.{suffix}", "--rest", "rest.wav")
    cli("separate", "a.wav", "--target", "speakerA", "-o", "mono.wav")
    output = soundfile.read(f"out.{suffix}")[0]
    assert compute_snr(output[:, 1], 0.4 * output[:, 0]) > 50
    assert compute_snr(output.mean(1), soundfile.read("mono.wav")[0]) > 20
    assert_allclose(output + soundfile.read("rest.wav")[0], soundfile.read("a.wav")[0], atol=1e-6)


def test_too_many_channels_for_the_format_are_refused(assert_refused, mixture):
    soundfile.write("a.wav", np.outer(mixture[:8000], np.ones(6)), 16000)
    assert "2 channels" in assert_refused(
        "separate", "a.wav", "--target", "speakerA", "--keep-channels", "-o", "out.mp3"
    )


def test_room_tone_is_steady_through_pauses_and_other_speakers(cli, target, colleague, rng):
    speech = np.concatenate([target[:48000], np.zeros(16000), colleague[:48000], np.zeros(16000)])
    noise = sosfiltfilt(butter(1, 1500, fs=16000, output="sos"), 0.004 * rng.standard_normal(len(speech)))
    soundfile.write("a.wav", speech + noise, 16000, "FLOAT")
    cli("separate", "a.wav", "--target", "speakerA", "--offline", "--room-tone", "-o", "out.wav", "--rest", "rest.wav")
    output = soundfile.read("out.wav")[0]
    levels_db = 20 * np.log10(output[52000:124000].reshape(-1, 4000).std(1) / noise.std())
    assert abs(levels_db).max() < 3
    assert_allclose(output + soundfile.read("rest.wav")[0], speech + noise, atol=1e-6)


def test_a_lone_unknown_talker_is_given_to_neither_of_two_targets(
    cli, real_speech, interferer, pretrained_model, monkeypatch
):
    monkeypatch.setenv("RTSEP_SPEAKER_MODEL", pretrained_model)
    for name in ("speakerC", "speakerD"):
        rtsep.enroll(real_speech[name], 16000).save(f"{name}.voice")
    soundfile.write("talk.wav", interferer[:96000], 16000)
    cli("separate", "talk.wav", "--target", "speakerC.voice", "--target", "speakerD.voice", "-o", "out.wav")
    assert soundfile.read("out.wav")[0].std() < 0.1 * interferer.std()


@pytest.mark.xfail(
    strict=True, reason="both speaker models score speakerC as high against speakerA as a target in a room"
)
def test_a_lone_unknown_talker_of_one_targets_sex_is_given_to_neither(cli, colleague):
    soundfile.write("talk.wav", colleague, 16000)
    cli("separate", "talk.wav", "--target", "speakerA", "--target", "speakerB", "-o", "out.wav")
    assert soundfile.read("out.wav")[0].std() < 0.1 * colleague.std()
