"""The tracker within the engine: what it learns from a stream, and how its worker keeps out of the audio thread."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import fftconvolve

import rtsep
from rtsep.evaluation.measures import compute_snr
from rtsep.speaker.models import BundledModel
from rtsep.tracker.discriminant import RIDGE, SpeechCovariance
from rtsep.tracker.history import create_record_type
from rtsep.tracker.labels import smooth_log_odds
from rtsep.tracker.segments import QUEUE_LENGTH
from rtsep.tracker.tracker import MAX_RECORDS
from tests.live.rig import wait_until

RATE = 16000


@pytest.fixture(scope="module")
def turns(target, colleague):
    """(8, samples): two women at their own positions in a room, in turns of 2 s and a short pause, the target first."""
    random = np.random.default_rng(0)
    tracks = []
    for speech, gain in ((target, 1.0), (colleague, 0.5)):
        response = np.r_[1, 0.04 * random.standard_normal(2400) * np.exp(-np.arange(2400) / 500)]
        dry = np.pad(speech[: 8 * RATE].reshape(4, -1), ((0, 0), (0, 6400)))
        tracks.append(gain * fftconvolve(dry, response[None])[:, : dry.shape[1]])
    return np.stack(tracks, 1).reshape(8, -1).astype(np.float32)


def get_tracker(separator):
    worker = separator._engine.tracker_worker
    worker.process_segments()
    return worker.tracker


def test_the_discriminant_matches_a_direct_solution(rng):
    frames = (rng.standard_normal((500, 20)) @ rng.standard_normal((20, 256)) + rng.normal(-9, 2, (500, 256))).astype(
        "f4"
    )
    weights = rng.random(500).astype("f4")
    covariance = SpeechCovariance()
    for rows, row_weights in zip(np.split(frames, 20), np.split(weights, 20), strict=True):
        covariance.add_frames(rows, row_weights, row_weights @ rows / row_weights.sum())
    difference, solution = rng.standard_normal(256).astype("f4"), np.zeros(256, "f4")
    for _ in range(6):
        result = covariance.fit_weights(difference, solution)
    matrix = np.cov(frames.T, aweights=weights, bias=True)
    expected = np.linalg.solve(matrix + RIDGE * matrix.trace() / 256 * np.eye(256), difference)
    assert_allclose(result, expected / (expected @ difference), atol=1e-5)


def test_labels_bridge_one_wrong_window_but_not_a_pause():
    records = np.zeros(12, create_record_type(1))
    records["number"] = [*range(1, 9), *range(10, 14)]
    records["first_number"] = np.maximum(records["number"] - 3, np.where(records["number"] < 9, 1, 10))
    records["log_odds"] = [2, 3, 4, 4, -2, 4, 4, 4, -2, -3, -4, -4]
    assert_array_equal(smooth_log_odds(records) > 0, records["number"] < 9)


def test_the_discriminant_tells_two_talkers_apart_within_a_tenth_of_a_second(turns, speaker_model):
    separator = rtsep.Separator("speakerA", speaker_model=speaker_model)
    separator.process(turns[:4].ravel())
    tracker = separator._engine.frame_tracker
    for index, turn in enumerate(turns[4:]):
        scores = []
        for hop in turn.reshape(-1, 160):
            separator.process(hop)
            scores += [tracker.contrast_score] * tracker.is_active
        means = np.convolve(scores, np.full(10, 0.1), "valid")
        assert np.mean((means > 0) == (index % 2 == 0)) > 0.85


def test_a_known_colleague_is_removed_and_the_target_kept_in_quick_turns(turns, speaker_model):
    outputs = rtsep.separate(turns.ravel(), RATE, "speakerA", speaker_model=speaker_model).reshape(turns.shape)
    powers, output_powers = (x[3::2, : 2 * RATE].reshape(-1, 4000).var(1) for x in (turns, outputs))
    assert np.mean(output_powers > 10**-1.5 * powers) < 0.25  # the share of quarter-seconds that leak
    assert compute_snr(outputs[::2].ravel(), turns[::2].ravel()) > 15


def test_block_sizes_a_pickle_and_a_batch_give_the_same_samples(turns, speaker_model, rng):
    audio = turns[:3].ravel()
    expected = rtsep.Separator("speakerA", speaker_model=speaker_model).process(audio)
    separator = rtsep.Separator("speakerA", speaker_model=speaker_model)
    outputs = []
    for index, block in enumerate(np.split(audio, np.sort(rng.integers(len(audio), size=90)))):
        outputs.append(rtsep.process_batch({separator: block})[separator] if index % 2 else separator.process(block))
        separator = pickle.loads(pickle.dumps(separator)) if index % 40 == 39 else separator
    assert_array_equal(np.concatenate(outputs), expected)


def test_a_realtime_separator_never_waits_for_its_model_and_catches_up(target):
    release_event = threading.Event()
    threads = set()

    class BlockedModel(BundledModel):
        def embed_window(self, window):
            if len(window.log_powers) % 25 == 0:  # a stream's window, not the cohort's
                threads.add(threading.current_thread())
                release_event.wait(60)
            return super().embed_window(window)

    separator = rtsep.Separator("speakerA", speaker_model=BlockedModel(), realtime=True)
    queue = separator._engine.frame_tracker.queue
    try:
        output = np.concatenate([separator.process(block) for block in target[: 6 * RATE].reshape(-1, 320)])
        assert (queue.written_count, queue.processed_count) == (QUEUE_LENGTH - 1, 0)
    finally:
        release_event.set()
    assert compute_snr(output[399:], target[: len(output) - 399]) > 15
    wait_until(lambda: queue.processed_count == QUEUE_LENGTH - 1)
    separator.process(target[6 * RATE : 7 * RATE])
    assert queue.applied_count >= QUEUE_LENGTH - 1 and queue.written_count >= QUEUE_LENGTH
    assert threading.current_thread() not in threads


def test_memory_is_bounded(target, colleague):
    separator = rtsep.Separator("speakerA")
    separator.process(np.concatenate([target[: 5 * RATE], *[colleague] * 4]))
    size = len(pickle.dumps(separator))
    separator.process(np.tile(colleague, 2))
    assert len(get_tracker(separator).records) == MAX_RECORDS
    assert len(pickle.dumps(separator)) == pytest.approx(size, abs=2000)


def test_a_long_turn_is_removed_and_does_not_erase_the_target(target, colleague, pretrained_model):
    """The bundled model takes this talker, who follows with no pause, for the target on another microphone."""
    separator = rtsep.Separator("speakerA", speaker_model=pretrained_model)
    separator.process(np.concatenate([target[: 5 * RATE], *[colleague] * 5]))
    assert separator.process(colleague).std() < 0.1 * colleague.std()
    records = get_tracker(separator).records
    assert (records["label"][:12] > 0).all() and (records["label"][-48:] < 0).all()


def test_a_voice_that_the_model_has_not_enrolled_uses_the_bundled_one(small_voices, target, pretrained_model):
    voice = small_voices[0]
    separator = rtsep.Separator(voice, speaker_model=pretrained_model)
    assert separator.speaker_model == "bundled"
    assert_array_equal(separator.process(target[:32000]), rtsep.Separator(voice).process(target[:32000]))
    extended = rtsep.enroll(target, RATE, extend=replace(voice, embedding=None), speaker_model=pretrained_model)
    assert rtsep.Separator(extended, speaker_model=pretrained_model).speaker_model == pretrained_model


def test_an_exported_caller_has_the_pretrained_models_embedding(target, colleague, pretrained_model):
    separator = rtsep.Separator(None, speaker_model=pretrained_model)
    separator.process(np.concatenate([target[: 6 * RATE], 0.25 * colleague[: 4 * RATE]]))
    sums = [
        voice.pretrained_embeddings[0].frame_sum
        for voice in (
            separator.export_voice(),
            *(rtsep.enroll(audio, RATE, speaker_model=pretrained_model) for audio in (target[6 * RATE :], colleague)),
        )
    ]
    exported, *references = (frame_sum / np.linalg.norm(frame_sum) for frame_sum in sums)
    assert exported @ references[0] > exported @ references[1] + 0.3
