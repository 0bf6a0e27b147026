"""Learn a voice from what a stream has heard."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from rtsep.constants import (
    BIN_COUNT,
    MAP_RELEVANCE_FRAMES,
    REFINER_BIN_COUNT,
)
from rtsep.dsp.bandwidth import BANDWIDTH_MASKS
from rtsep.engine import Engine
from rtsep.errors import RtsepError
from rtsep.inference.gains import REFINED
from rtsep.speaker.embedding import extend_embedding, normalize_embedding, pool_embeddings
from rtsep.tracker.segments import SEGMENT_FRAMES
from rtsep.tracker.tracker import Tracker
from rtsep.voices.fitting import MIN_COMPONENT_COUNT, FrameSet, adapt_voice
from rtsep.voices.voice import Embedding, Voice

MIN_CALLER_FRAMES = 40  # of the loud part of a caller's speech, for their voice to be exported
RUNNING_VOICE_WEIGHT = 0.2  # of its frames in an exported voice, which sees most of them again
MIN_STREAM_FRAMES = 300  # of the target alone, for a stream to extend a voice
MIN_STREAM_SIMILARITY = 0.75  # of their embedding to the voice. Those frames are the ones most like it

_logger = logging.getLogger(__name__)


def _read_tracker(engine: Engine) -> Tracker:
    assert engine.tracker_worker
    engine.tracker_worker.process_segments()
    return engine.tracker_worker.tracker


def _extend_pretrained_embeddings(voice: Voice | None, engine: Engine) -> list[Embedding]:
    """The voice's, with the speech that the engine's tracker has lately confirmed."""
    tracker = _read_tracker(engine)
    if tracker.model.is_pretrained and len(records := tracker.select_confirmed_records()):
        return tracker.model.extend_embeddings(voice, SEGMENT_FRAMES * records["embedding"].sum(0))
    return voice.pretrained_embeddings if voice else []


def export_caller_voice(engine: Engine) -> Voice:
    """The voice that an engine with no target has enrolled so far."""
    enrollment = engine.enrollment
    if enrollment.speech_frame_count < MIN_CALLER_FRAMES:
        raise RtsepError("The stream has too little of the caller's speech to export. Try again after 2 s of it.")
    adapter = engine.refiner.adaptation.adapters[0]
    tracker = _read_tracker(engine)
    records = tracker.select_confirmed_records()
    add_nyquist_bin = partial(np.pad, pad_width=((0, 0), (0, BIN_COUNT - REFINER_BIN_COUNT)), mode="edge")
    voice = Voice(
        np.exp(adapter.talker.log_weight),
        add_nyquist_bin(adapter.enrolled_mean),
        add_nyquist_bin(adapter.talker.inverse_std[:, :REFINER_BIN_COUNT] ** -2),
        counts=RUNNING_VOICE_WEIGHT * enrollment.voice.counts,
    )
    # The running voice has only the loud frames and the pauses, each assigned once. EM adds the rest.
    offset = np.float32(np.log(enrollment.power / enrollment.level))
    runs = [add_nyquist_bin(x + offset) for number, x in tracker.caller_frames.items() if number in records["number"]]
    if runs:
        voice = adapt_voice(voice, FrameSet([np.concatenate(runs)], BANDWIDTH_MASKS[engine.front_end.bandwidth]))
    return replace(
        voice,
        level=enrollment.level,
        counts=enrollment.voice.counts,
        transitions=None,
        embedding=extend_embedding(None, SEGMENT_FRAMES * records["encoder_embedding"].sum(0)),
        pretrained_embeddings=_extend_pretrained_embeddings(None, engine),
    )


def extend_voice_from_stream(voice: Voice, engine: Engine) -> Voice | None:
    """`voice` with a stopped engine's latest confirmed frames added, or None if they are few or do not match.

    `voice` is the engine's target, or a later version of it.
    """
    if engine.method != REFINED:
        return None
    adapter = engine.refiner.adaptation.adapters[0]
    counts = adapter.counts[: len(adapter.enrolled_mean)]
    similarity = normalize_embedding(adapter.embedding_sum) @ pool_embeddings([voice])
    _logger.debug("The stream has %.0f target frames, with similarity %.2f", counts.sum(), similarity)
    if len(counts) != len(voice.weights) or counts.sum() < MIN_STREAM_FRAMES or similarity < MIN_STREAM_SIMILARITY:
        return None
    means = voice.means.copy()
    deviation_sum = adapter.deviation_sum + counts[:, None] * (adapter.enrolled_mean - means[:, :REFINER_BIN_COUNT])
    total_counts = voice.counts + counts
    means[:, :REFINER_BIN_COUNT] += deviation_sum / (total_counts + MAP_RELEVANCE_FRAMES)[:, None]
    weights = voice.weights * (voice.counts.sum() + MIN_COMPONENT_COUNT) + counts
    return replace(
        voice,
        weights=weights,
        means=means,
        counts=total_counts,
        embedding=extend_embedding(voice, adapter.embedding_sum),
        pretrained_embeddings=_extend_pretrained_embeddings(voice, engine),
    )
