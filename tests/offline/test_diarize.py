import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import rtsep
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.evaluation.measures import compute_si_sdr
from rtsep.offline.speakers.clustering import cluster_windows
from rtsep.offline.speakers.similarity import Thresholds
from rtsep.offline.turns import Turn, find_solo_turn
from rtsep.speaker.embedding import normalize_embedding

THRESHOLDS = Thresholds(window_distance=0.7, same_speaker=0.52, mismatch=0, match=1)


def annotate(turns):
    annotation = Annotation()
    for index, (start, end, speaker) in enumerate(turns):
        annotation[Segment(start, end), index] = speaker
    return annotation


def test_three_speakers_are_found_with_their_turns(conversation, mixture, target, speaker_model):
    turns, voices = rtsep.diarize(conversation.sum(0), 16000, speaker_model=speaker_model)
    assert list(voices) == ["speaker-1", "speaker-2", "speaker-3"]
    reference = [(4 * index, 4 * index + 4, index % 3) for index in range(6)]
    details = DiarizationErrorRate(0.25)(
        annotate(reference), annotate(turns), uem=Timeline([Segment(0, 24)]), detailed=True
    )
    assert details["confusion"] + details["false alarm"] < 0.5
    assert details["missed detection"] < 4  # the reference includes the pauses
    assert [turn.speaker for turn in turns if turn.start_seconds < 3] == ["speaker-1"]
    assert compute_si_sdr(rtsep.separate(mixture, 16000, voices["speaker-1"], speaker_model=speaker_model), target) > 6


def test_overlap_gets_a_turn_for_each_speaker(target, interferer):
    audio = np.pad(target[:128000], (0, 96000)) + np.pad(interferer[:128000], (96000, 0))
    turns = rtsep.diarize(audio, 16000, speakers=2).turns
    overlap = annotate(turns).get_overlap()
    assert overlap.duration() > 1.2
    assert overlap.extent() in Segment(5.8, 8.2)


def test_one_speaker_is_not_divided(target):
    assert list(rtsep.diarize(target, 16000).voices) == ["speaker-1"]


def test_a_target_names_its_speaker_and_an_absent_one_has_no_turns(target, colleague, speaker_model):
    audio = np.concatenate([colleague[:96000], target[:96000]])
    turns, voices = rtsep.diarize(
        audio, 16000, targets={"Ann": "speakerA", "Bob": "speakerB"}, speaker_model=speaker_model
    )
    assert list(voices) == ["speaker-1", "Ann", "Bob"]
    assert {(turn.speaker, turn.start_seconds > 5.8) for turn in turns} == {("speaker-1", False), ("Ann", True)}


def test_an_absent_target_takes_nothing_from_the_only_speaker(colleague, pretrained_model, caplog):
    expected = rtsep.diarize(colleague, 16000, speaker_model=pretrained_model).turns
    assert (
        rtsep.diarize(colleague, 16000, targets={"Ann": "speakerA"}, speaker_model=pretrained_model).turns == expected
    )
    assert "Ann matches no speaker" in caplog.text


def test_two_women_are_separate_speakers_in_the_telephone_band(target, colleague, pretrained_model):
    audio = apply_telephone_band(np.concatenate([target, colleague]))
    assert len(rtsep.diarize(audio, 16000, speaker_model=pretrained_model).voices) == 2


@pytest.mark.parametrize("speaker_count", [1, 2, 5])
def test_clustering_finds_the_count_or_obeys_it(rng, speaker_count):
    embeddings = rng.standard_normal((speaker_count, 128)).repeat(900, 0)
    embeddings = normalize_embedding(embeddings + rng.standard_normal(embeddings.shape)).astype(np.float32)
    seconds = np.ones(len(embeddings), np.float32)
    assert len(cluster_windows(embeddings, seconds, THRESHOLDS, None)) == speaker_count
    assert len(cluster_windows(embeddings, seconds, THRESHOLDS, 3)) == 3


def test_a_given_count_divides_two_similar_voices(rng):
    embeddings = (2 * rng.standard_normal(128) + 1.5 * rng.standard_normal((2, 128))).repeat(20, 0)
    embeddings = normalize_embedding(embeddings + 2 * rng.standard_normal(embeddings.shape)).astype(np.float32)
    seconds = np.ones(len(embeddings), np.float32)
    assert len(cluster_windows(embeddings, seconds, THRESHOLDS, None)) == 1
    labels = (embeddings @ cluster_windows(embeddings, seconds, THRESHOLDS, 2).T).argmax(1)
    assert np.flatnonzero(np.diff(labels)).tolist() == [19]


def test_a_solo_turn_excludes_overlap():
    turns = [Turn(0, 10, "a"), Turn(1, 3, "b"), Turn(9, 11, "b"), Turn(4, 4.5, "c")]
    assert [find_solo_turn(turns, name) for name in "abc"] == [Turn(4.5, 9, "a"), Turn(10, 11, "b"), None]


@pytest.mark.parametrize("seconds", [0, 0.01, 10])
@pytest.mark.parametrize("noise_level", [0, 0.1])
def test_audio_without_speech_is_refused(rng, seconds, noise_level):
    with pytest.raises(rtsep.RtsepError, match="Found no speaker"):
        rtsep.diarize(noise_level * rng.standard_normal(int(16000 * seconds)), 16000)


@pytest.mark.parametrize("options", [{"speakers": 0}, {"speakers": 17}, {"speakers": 2.5}, {"targets": ["speakerA"]}])
def test_a_bad_option_is_named(target, options):
    with pytest.raises(rtsep.RtsepError, match=next(iter(options))):
        rtsep.diarize(target, 16000, **options)
