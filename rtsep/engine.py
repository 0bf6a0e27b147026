"""One stream's whole state, and the path of a frame through it. Microphone, file and API all use this engine."""

import math
from functools import cache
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
from rtsep.speaker.embedding import pool_embeddings
from rtsep.speaker.encoder import SpeakerEncoder, encode_frame
from rtsep.speaker.gate import Gate, apply_gate
from rtsep.speaker.stream_enrollment import StreamEnrollment, enroll_frame, pass_uncertain_input
from rtsep.voices.background import is_background_voice, load_background_voice

CROWD_LEVEL_EXPONENT = 1.5  # each of n other talkers is modelled at n^-1.5 of the mixture's power
CROWD_TOP_N_FACTOR = 8  # with several others, the posterior spreads over more combinations


class Engine(Struct):
    frame_function_address: int
    method: int  # an index into METHODS
    front_end: FrontEnd
    estimates: Estimates
    idle_tracker: IdleTracker  # this and the next four: for REFINED only
    speaker_encoder: SpeakerEncoder
    refiner: Refiner
    refined_spectrum: Complexes  # (REFINER_BIN_COUNT,)
    gate: Gate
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
        if self.method == REFINED:
            self.idle_tracker = IdleTracker()
            self.speaker_encoder = SpeakerEncoder()
            embeddings = np.stack([pool_embeddings([config.target]), pool_embeddings(config.others)])
            is_enrolled = not self.is_enrolling, not is_background_voice(config.others[0])
            self.refiner = Refiner(talkers, is_enrolled, embeddings)
            self.refined_spectrum = zeros(REFINER_BIN_COUNT, dtype=np.complex128)
            self.gate = Gate(talkers, embeddings, self.speaker_encoder)
        if self.is_enrolling:
            self.enrollment = StreamEnrollment()
        self.speech_flag = SpeechFlag()
        self.target_spectrum = zeros(BIN_COUNT, dtype=np.complex128)
        self.synthesis = Synthesis(sample_rate, config.strength)
        self.latency_samples = compute_latency_samples(self.front_end, self.synthesis)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"frame_function_address": _compile_frame_function().address})

    def continue_stream(self, previous: Engine) -> None:
        """Take over the signal from an engine of the same rate. The overlap-add crossfades their outputs."""
        previous.front_end.fixed_level = self.front_end.fixed_level
        self.front_end = previous.front_end
        self.synthesis = previous.synthesis
        self.frame_count = previous.frame_count
        self.speech_flag = previous.speech_flag

    def set_sample_rate(self, sample_rate: int) -> None:
        """Restart the signal at another rate. The level and the voices are kept; the delayed tail is not."""
        if self.is_enrolling and self.front_end.sample_rate < min(sample_rate, SAMPLE_RATE):
            self.enrollment.selection.frame_count = 0  # the voice lacks the new band, so the input passes again
        tracker = self.front_end.tracker
        self.front_end = FrontEnd(sample_rate, self.front_end.fixed_level)
        self.front_end.tracker = tracker
        self.synthesis = Synthesis(sample_rate, self.synthesis.strength)
        self.latency_samples = compute_latency_samples(self.front_end, self.synthesis)


@kernel
def _run_networks(engine: Engine) -> None:
    """Set target_spectrum and presence from the posterior."""
    front_end = engine.front_end
    embedding = engine.speaker_encoder.embedding
    encode_frame(engine.speaker_encoder, front_end.log_power)
    refine_frame(engine.refiner, front_end, engine.estimates, embedding, engine.refined_spectrum)
    apply_gate(engine.gate, front_end, engine.refiner, engine.refined_spectrum, engine.target_spectrum)
    engine.presence = engine.gate.activity[0]
    if engine.is_enrolling:
        enroll_frame(engine.enrollment, front_end, embedding, engine.target_spectrum, engine.refiner, engine.gate)
        input_presence = pass_uncertain_input(engine.enrollment, front_end, embedding, engine.target_spectrum)
        engine.presence = max(engine.presence, input_presence)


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
    high_band_scale = 1.0
    if engine.method == REFINED:
        if not is_skipped:
            _run_networks(engine)
        append_past_spectrum(engine.refiner, front_end.spectrum)
        apply_idle_fade(engine.idle_tracker, engine.target_spectrum)
        high_band_scale = track_high_band_scale(engine.synthesis, engine.gate.activity[0], engine.gate.activity[1])
        if engine.is_enrolling:
            high_band_scale = max(high_band_scale, engine.enrollment.input_share)
    else:
        engine.presence = apply_paper_gains(engine.method, front_end, estimates, engine.target_spectrum)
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


@entry
def process(engine: Engine, samples: Floats, out: Floats) -> None:
    """out = the target in `samples`, delayed by engine.latency_samples."""
    position = engine.front_end.input_sample_count - engine.latency_samples
    offset = 0
    while offset < len(samples):
        next_offset = consume_samples(engine, samples, offset)
        for i in range(offset, next_offset):
            out[i] = compute_output_sample(engine.synthesis, engine.front_end, position + i)
        offset = next_offset


class Batch(Struct):
    engines: list[Engine]
    offsets: Ints  # (engines + 1,): where each engine's block starts

    def __init__(self, engines: list[Engine], block_lengths: list[int]) -> None:
        self.engines = engines
        self.offsets = np.cumsum([0, *block_lengths])


@entry
def process_blocks(batch: Batch, samples: Floats, out: Floats) -> None:
    """`process` for each engine. samples and out hold their blocks in sequence."""
    for index in range(len(batch.offsets) - 1):
        start = batch.offsets[index]
        end = batch.offsets[index + 1]
        process(batch.engines[index], samples[start:end], out[start:end])


def _create_talker(config: Config, index: int, fixed_level: float) -> TalkerModel:
    """The target's model at index 0, then the others'. The refiner is trained without transitions."""
    voice = (config.target, *config.others)[index]
    if config.paper:
        return TalkerModel(voice, log_power_offset=math.log((voice.level or fixed_level) / fixed_level))
    log_power_offset = -CROWD_LEVEL_EXPONENT * math.log(len(config.others)) if index else 0.0
    if config.method == "refined":
        # With only named talkers to choose from, the refiner would take a stranger for the target.
        adds_unknown_talkers = (
            index == 1 and config.expects_unknown_talkers and not any(map(is_background_voice, config.others))
        )
        gaussians = pool_voices([voice, load_background_voice()] if adds_unknown_talkers else [voice])
        extrapolate_band_edge(gaussians.means, gaussians.variances)
        return TalkerModel(gaussians, REFINER_BIN_COUNT, log_power_offset)
    has_transitions = voice.transitions is not None and config.method != "maxvq"
    transitions = compute_stream_transitions(voice, is_target=index == 0) if has_transitions else None
    return TalkerModel(voice, BIN_COUNT, log_power_offset, transitions)
