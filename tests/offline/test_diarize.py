import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import rtsep
from rtsep.evaluation.measures import compute_si_sdr
from rtsep.offline.speakers.clustering import cluster_windows


def annotate(turns):
    annotation = Annotation()
    for index, (start, end, speaker) in enumerate(turns):
        annotation[Segment(start, end), index] = speaker
    return annotation


def test_three_speakers_are_found_with_their_turns(conversation, mixture, target):
    turns, voices = rtsep.diarize(conversation.sum(0), 16000)
    assert list(voices) == ["speaker-1", "speaker-2", "speaker-3"]
    reference = [(4 * index, 4 * index + 4, index % 3) for index in range(6)]
    details = DiarizationErrorRate(0.25)(
        annotate(reference), annotate(turns), uem=Timeline([Segment(0, 24)]), detailed=True
    )
    assert details["confusion"] + details["false alarm"] < 0.5
    assert details["missed detection"] < 4  # the reference includes the pauses
    assert [turn.speaker for turn in turns if turn.start_seconds < 3] == ["speaker-1"]
    assert compute_si_sdr(rtsep.separate(mixture, 16000, voices["speaker-1"]), target) > 6


def test_overlap_gets_a_turn_for_each_speaker(target, interferer):
    audio = np.pad(target[:128000], (0, 96000)) + np.pad(interferer[:128000], (96000, 0))
    turns = rtsep.diarize(audio, 16000, speakers=2).turns
    overlap = annotate(turns).get_overlap()
    assert overlap.duration() > 1.2
    assert overlap.extent() in Segment(5.8, 8.2)


def test_one_speaker_is_not_divided(target):
    assert list(rtsep.diarize(target, 16000).voices) == ["speaker-1"]


def test_a_target_names_its_speaker_and_an_absent_one_has_no_turns(target, colleague):
    audio = np.concatenate([colleague[:96000], target[:96000]])
    turns, voices = rtsep.diarize(audio, 16000, targets={"Ann": "speakerA", "Bob": "speakerB"})
    assert list(voices) == ["speaker-1", "Ann", "Bob"]
    assert {(turn.speaker, turn.start_seconds > 5.8) for turn in turns} == {("speaker-1", False), ("Ann", True)}


@pytest.mark.parametrize("speaker_count", [1, 2, 5])
def test_clustering_finds_the_count_or_obeys_it(rng, speaker_count):
    embeddings = rng.standard_normal((speaker_count, 128)).repeat(900, 0)
    embeddings = (embeddings + rng.standard_normal(embeddings.shape)).astype(np.float32)
    assert len(cluster_windows(embeddings, None)) == speaker_count
    assert len(cluster_windows(embeddings, 3)) == 3


@pytest.mark.parametrize("seconds", [0, 0.01, 10])
@pytest.mark.parametrize("noise_level", [0, 0.1])
def test_audio_without_speech_is_refused(rng, seconds, noise_level):
    with pytest.raises(rtsep.RtsepError, match="Found no speaker"):
        rtsep.diarize(noise_level * rng.standard_normal(int(16000 * seconds)), 16000)


@pytest.mark.parametrize("options", [{"speakers": 0}, {"speakers": 17}, {"speakers": 2.5}, {"targets": ["speakerA"]}])
def test_a_bad_option_is_named(target, options):
    with pytest.raises(rtsep.RtsepError, match=next(iter(options))):
        rtsep.diarize(target, 16000, **options)
