"""One stream's whole state, and the path of a frame through it. Microphone, file and API all use this engine."""

import math
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types

from rtsep.config import Config, validate_stream_config
from rtsep.constants import BIN_COUNT, HOP_SAMPLES, METHODS, REFINER_BIN_COUNT, SAMPLE_RATE, TEMPER
from rtsep.dsp.frontend import FrontEnd, analyze_frame, buffer_samples, count_missing_samples
from rtsep.dsp.idle import IdleTracker, apply_idle_fade, track_idle_state
from rtsep.dsp.speech_flag import SpeechFlag, update_speech_flag
from rtsep.dsp.synthesis import (
    Synthesis,
    compute_latency_samples,
    compute_output_sample,
    overlap_add_frame,
    track_high_band_scale,
)
from rtsep.gate.network import Gate, apply_gate, refresh_target
from rtsep.gate.voice_features import VoiceFeatures
from rtsep.gate.voice_stage import VoiceStage, clear_voice_stage
from rtsep.inference.estimates import Estimates, compute_estimates
from rtsep.inference.gains import MAX_VQ, MMSE, REFINED, apply_paper_gains
from rtsep.inference.max_vq import compute_max_vq_mask
from rtsep.inference.search import Search
from rtsep.inference.talker import TalkerModel, compute_stream_transitions, pool_voices
from rtsep.native.calls import call_c_function
from rtsep.native.jit import c_function, entry, kernel
from rtsep.native.structs import Complexes, Floats, Ints, Struct, zeros
from rtsep.refiner.band_edge import extrapolate_band_edge
from rtsep.refiner.stream import Refiner, append_past_spectrum, refine_frame
from rtsep.refiner.stream_enrollment import StreamEnrollment, enroll_frame, follow_caller
from rtsep.speaker.embedding import pool_embeddings
from rtsep.speaker.encoder import SpeakerEncoder, encode_frame
from rtsep.tracker.frames import FrameTracker, append_frame, score_frame
from rtsep.tracker.segments import get_applied_segment, is_result_due
from rtsep.tracker.tracker import Tracker
from rtsep.tracker.verifier import is_narrowband_voice
from rtsep.tracker.worker import TrackerWorker
from rtsep.voices.background import is_background_voice, load_background_voice

CROWD_LEVEL_EXPONENT = 1.5  # each of n other talkers is modelled at n^-1.5 of the mixture's power
CROWD_TOP_N_FACTOR = 8  # with several others, the posterior spreads over more combinations


class Engine(Struct):
    frame_function_address: int
    method: int  # an index into METHODS
    front_end: FrontEnd
    estimates: Estimates
    idle_tracker: IdleTracker  # this and the next two: for REFINED only
    speaker_encoder: SpeakerEncoder
    refiner: Refiner
    uses_tracker: int
    frame_tracker: FrameTracker  # this and the next two: only if uses_tracker
    refined_spectrum: Complexes  # (REFINER_BIN_COUNT,)
    gate: Gate
    waits_for_tracker: int  # its results then apply at fixed frames
    is_enrolling: int  # no target was given
    enrollment: StreamEnrollment  # only if is_enrolling
    target_spectrum: Complexes  # (BIN_COUNT,)
    synthesis: Synthesis
    presence: float  # the probability that the target is audible in the latest frame
    frame_count: int
    speech_flag: SpeechFlag
    latency_samples: int

    def __init__(self, config: Config, sample_rate: int) -> None:
        validate_stream_config(config)
        self.frame_function_address = _compile_frame_function().address
        self.method = METHODS.index(config.method)
        self.is_enrolling = is_background_voice(config.target)
        fixed_level = (config.target.level or 1.0) if config.paper else 0.0
        talkers = [_create_talker(config, index, fixed_level) for index in range(1 + len(config.others))]
        top_n = config.top_n * (CROWD_TOP_N_FACTOR if len(talkers) > 2 and self.method != REFINED else 1)
        self.front_end = FrontEnd(sample_rate, fixed_level)
        search = Search(talkers, 1.0 if config.paper else TEMPER, top_n)
        self.estimates = Estimates(search, is_exact=config.paper, with_mmse=self.method == MMSE)
        self.tracker_worker: TrackerWorker | None = None
        if self.method == REFINED:
            self.idle_tracker = IdleTracker()
            self.speaker_encoder = SpeakerEncoder()
            is_enrolled = not self.is_enrolling, not is_background_voice(config.others[0])
            self.refiner = Refiner(talkers, is_enrolled)
            self.uses_tracker = config.uses_tracker
        if self.uses_tracker:
            self.refined_spectrum = zeros(REFINER_BIN_COUNT, dtype=np.complex128)
            self.frame_tracker = FrameTracker()
            tracker = Tracker(None if self.is_enrolling else config.target, config.others, config.speaker_model)
            self.tracker_worker = TrackerWorker(tracker, self.frame_tracker.queue)
            self.waits_for_tracker = not config.is_realtime
            embeddings = np.stack([pool_embeddings([config.target]), pool_embeddings(config.others)])
            features = VoiceFeatures(talkers, self.speaker_encoder, is_narrowband_voice(config.target))
            self.gate = Gate(VoiceStage(features, embeddings), not self.is_enrolling, tracker.model.is_pretrained)
        if self.is_enrolling:
            self.enrollment = StreamEnrollment()
        self.speech_flag = SpeechFlag()
        self.target_spectrum = zeros(BIN_COUNT, dtype=np.complex128)
        self.synthesis = Synthesis(sample_rate, config.strength)
        self.latency_samples = compute_latency_samples(self.front_end, self.synthesis)

    def __getstate__(self) -> dict[str, Any]:
        if self.tracker_worker:
            self.tracker_worker.process_segments()  # it then has nothing to change until the engine runs again
        return super().__getstate__() | {"tracker_worker": self.tracker_worker}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"frame_function_address": _compile_frame_function().address})

    @property
    def speaker_model_name(self) -> str | None:
        return self.tracker_worker.tracker.model.name if self.tracker_worker else None

    def continue_stream(self, previous: Engine) -> None:
        """Take over the signal from an engine of the same rate. The overlap-add crossfades their outputs."""
        previous.front_end.fixed_level = self.front_end.fixed_level
        self.front_end = previous.front_end
        self.synthesis = previous.synthesis
        self.frame_count = previous.frame_count
        self.speech_flag = previous.speech_flag

    def set_sample_rate(self, sample_rate: int) -> None:
        """Restart the signal at another rate. The level and the voices are kept; the delayed tail is not."""
        tracker = self.front_end.tracker
        self.front_end = FrontEnd(sample_rate, self.front_end.fixed_level)
        self.front_end.tracker = tracker
        self.synthesis = Synthesis(sample_rate, self.synthesis.strength)
        self.latency_samples = compute_latency_samples(self.front_end, self.synthesis)


@kernel
def _run_networks(engine: Engine) -> None:
    """Set target_spectrum and presence from the posterior."""
    front_end = engine.front_end
    encoder = engine.speaker_encoder
    refiner = engine.refiner
    if not engine.uses_tracker:
        refine_frame(refiner, front_end, engine.estimates, encoder.embedding, 0.0, engine.target_spectrum)
        engine.presence = front_end.power > 0
        return
    tracker = engine.frame_tracker
    gate = engine.gate
    refined = engine.refined_spectrum
    encode_frame(encoder, front_end.log_power)
    refine_frame(refiner, front_end, engine.estimates, encoder.embedding, tracker.log_odds, refined)
    apply_gate(gate, front_end, refiner, tracker, engine.frame_count, refined, engine.target_spectrum)
    engine.presence = gate.activity[0]
    if engine.is_enrolling:
        evidence = get_applied_segment(tracker.queue).evidence
        if follow_caller(engine.enrollment, refiner, evidence.caller_number, evidence.caller_power):
            clear_voice_stage(gate.voice_stage)
        is_caller = evidence.is_caller != 0 and tracker.is_same_run != 0 and tracker.log_odds > 0
        enroll_frame(engine.enrollment, refiner, front_end, encoder.embedding, is_caller)
        refresh_target(gate, front_end, refiner, engine.enrollment.voice.embedding_sum)
    append_frame(tracker, front_end, encoder, gate.kept_share, engine.frame_count)


def _separate_frame(engine: Engine) -> None:
    """The path of a frame: analysis, the posterior, the refiner and the gate or the paper's gains, and overlap-add."""
    front_end = engine.front_end
    estimates = engine.estimates
    analyze_frame(front_end)
    estimates.search.bandwidth = front_end.bandwidth
    is_skipped = engine.method == REFINED and track_idle_state(engine.idle_tracker, front_end, engine.presence)
    if engine.method == MAX_VQ:
        compute_max_vq_mask(estimates, front_end.log_power)
    elif not is_skipped:
        compute_estimates(estimates, front_end.log_power)
    if engine.uses_tracker:
        score_frame(engine.frame_tracker, front_end, engine.frame_count)
    if engine.method == REFINED:
        if not is_skipped:
            _run_networks(engine)
        append_past_spectrum(engine.refiner, front_end.spectrum)
        apply_idle_fade(engine.idle_tracker, engine.target_spectrum)
    else:
        engine.presence = apply_paper_gains(engine.method, front_end, estimates, engine.target_spectrum)
    high_band_scale = 1.0
    if engine.uses_tracker:
        high_band_scale = track_high_band_scale(engine.synthesis, engine.gate.activity[0], engine.gate.activity[1])
    overlap_add_frame(engine.synthesis, front_end, engine.target_spectrum, high_band_scale)
    engine.frame_count += 1
    update_speech_flag(engine.speech_flag, engine.frame_count * HOP_SAMPLES / SAMPLE_RATE, engine.presence)


@cache
def _compile_frame_function() -> Any:
    """`process` and the live callback both call it by its address, so that it is compiled once."""
    return c_function(_separate_frame, types.void, Engine._numba_type_)


@kernel
def consume_samples(engine: Engine, samples: Floats, offset: int) -> int:
    """Buffer samples[offset:] up to the end of the next frame, and separate that frame. Returns the next offset."""
    next_offset = buffer_samples(engine.front_end, samples, offset)
    if count_missing_samples(engine.front_end) == 0:
        call_c_function(engine.frame_function_address, (engine,))
    return next_offset


@kernel
def _is_waiting(engine: Engine) -> bool:
    """Whether the next frame needs a result that the tracker's worker has not delivered."""
    if not engine.waits_for_tracker:
        return False
    queue = engine.frame_tracker.queue
    return is_result_due(queue, queue.processed_count, engine.frame_count)


@entry
def process_until_waiting(engine: Engine, samples: Floats, out: Floats, offset: int) -> int:
    """Continue `process` from `offset`, and return the offset that it has reached."""
    position = engine.front_end.input_sample_count - engine.latency_samples - offset
    while offset < len(samples) and not _is_waiting(engine):
        next_offset = consume_samples(engine, samples, offset)
        for i in range(offset, next_offset):
            out[i] = compute_output_sample(engine.synthesis, engine.front_end, position + i)
        offset = next_offset
    return offset


def process(engine: Engine, samples: Floats, out: Floats, offset: int = 0) -> None:
    """out = the target in `samples`, delayed by engine.latency_samples."""
    worker = engine.tracker_worker
    while (offset := process_until_waiting(engine, samples, out, offset)) < len(samples) and worker:
        worker.process_segments()
    if worker:
        worker.wake()


class Batch(Struct):
    engines: list[Engine]
    starts: Ints  # (engines + 1,): of each engine's block
    offsets: Ints  # that each has reached within its block

    def __init__(self, engines: list[Engine], block_lengths: list[int]) -> None:
        self.engines = engines
        self.starts = np.cumsum([0, *block_lengths])
        self.offsets = np.zeros(len(engines), np.int64)


@entry
def _process_blocks_until_waiting(batch: Batch, samples: Floats, out: Floats) -> None:
    for index in range(len(batch.offsets)):
        start = batch.starts[index]
        end = batch.starts[index + 1]
        batch.offsets[index] = process_until_waiting(batch.engines[index], samples[start:end], out[start:end], 0)


def process_blocks(batch: Batch, samples: Floats, out: Floats) -> None:
    """`process` for each engine. samples and out hold their blocks in sequence."""
    _process_blocks_until_waiting(batch, samples, out)
    for engine, (start, end), offset in zip(batch.engines, pairwise(batch.starts), batch.offsets.tolist(), strict=True):
        if start + offset < end:
            process(engine, samples[start:end], out[start:end], offset)
        elif engine.tracker_worker:
            engine.tracker_worker.wake()


def _create_talker(config: Config, index: int, fixed_level: float) -> TalkerModel:
    """The target's model at index 0, then the others'. The refiner is trained without transitions."""
    voice = (config.target, *config.others)[index]
    if config.paper:
        return TalkerModel(voice, log_power_offset=math.log((voice.level or fixed_level) / fixed_level))
    log_power_offset = -CROWD_LEVEL_EXPONENT * math.log(len(config.others)) if index else 0.0
    if config.method == "refined":
        # With only named talkers to choose from, the refiner would take an unknown talker for the target.
        adds_unknown_talkers = (
            index == 1 and config.expects_unknown_talkers and not any(map(is_background_voice, config.others))
        )
        gaussians = pool_voices([voice, load_background_voice()] if adds_unknown_talkers else [voice])
        extrapolate_band_edge(gaussians.means, gaussians.variances)
        return TalkerModel(gaussians, REFINER_BIN_COUNT, log_power_offset)
    has_transitions = voice.transitions is not None and config.method != "maxvq"
    transitions = compute_stream_transitions(voice, is_target=index == 0) if has_transitions else None
    return TalkerModel(voice, BIN_COUNT, log_power_offset, transitions)
