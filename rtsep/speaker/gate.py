"""The gate decides whose speech the refiner kept and whose it removed: output = a · refined + b · residual.

Its first block decides what to write to two speaker memories, the target's and the interferer's. Later blocks also
read each signal's similarity to those memories.
"""

import math
from collections.abc import Sequence

from rtsep.constants import EMBEDDING_PART_SIZE, REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import add_scaled, compute_dot, copy, exp, scale_complex, scale_in_place, sigmoid
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Complexes, Floats, Floats2, Struct, allocate_on_stack, copy_aligned, zeros
from rtsep.nn.layers import ACCUMULATE, OVERWRITE, add_recurrence, apply_linear_int8, apply_mlp, apply_rms_norm
from rtsep.refiner.stream import Refiner
from rtsep.speaker.dimensions import (
    GATE_BLOCK_COUNT,
    GATE_MEMORY_NORM_OFFSET,
    GATE_MEMORY_RATE,
    GATE_WIDTH,
    SIGNAL_COUNT,
    SOURCE_COUNT,
    STEP_FRAMES,
)
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.encoder import SpeakerEncoder
from rtsep.speaker.gate_features import GateFeatures, update_gate_features
from rtsep.speaker.weights import GateWeights, load_gate_weights


class Gate(Struct):
    """The roles are the target, then the interferer. An axis of length 4 is each role's two embedding parts."""

    weights: GateWeights
    features: GateFeatures
    sources: Floats2  # (SOURCE_COUNT, EMBEDDING_PART_SIZE), as of the latest step
    enrolled: Floats2  # (4, EMBEDDING_PART_SIZE): of unit length, or zero for a role that has no embedding
    memories: Floats2  # (4, EMBEDDING_PART_SIZE)
    enrolled_scores: Floats  # these two are held between the encoder's steps
    memory_scores: Floats
    states: Floats2  # (GATE_BLOCK_COUNT, GATE_WIDTH)
    outputs: Floats  # the first four elements: a, b and the two activities
    activity: Floats  # (2,): the probability that the target is audible; that something else is

    def __init__(self, talkers: Sequence[TalkerModel], enrolled: Floats2, mixture_encoder: SpeakerEncoder) -> None:
        """enrolled: (2, EMBEDDING_SIZE)."""
        self.weights = load_gate_weights()
        self.features = GateFeatures(talkers, mixture_encoder)
        self.sources = zeros(SOURCE_COUNT, EMBEDDING_PART_SIZE)
        self.enrolled = copy_aligned(normalize_embedding(enrolled.reshape(4, EMBEDDING_PART_SIZE)))
        self.memories = zeros(4, EMBEDDING_PART_SIZE)
        self.enrolled_scores, self.memory_scores, self.outputs = (zeros(LANES) for _ in range(3))
        self.states = zeros(GATE_BLOCK_COUNT, GATE_WIDTH)
        self.activity = zeros(2)


@kernel
def _update_enrolled_scores(gate: Gate) -> None:
    """Each source against each enrolled role; each source's norm; the refined signal against the other two."""
    sources = gate.sources
    scores = gate.enrolled_scores
    copy(gate.features.mixture_encoder.network_part, sources[0])
    for signal in range(SIGNAL_COUNT):
        copy(gate.features.encoders[signal].embedding, sources[1 + signal])
    for source in range(SOURCE_COUNT):
        for role in range(2):
            scores[2 * source + role] = 4 * compute_dot(sources[source], gate.enrolled[2 * role + min(source, 1)])
        scores[8 + source] = 4 * math.sqrt(compute_dot(sources[source], sources[source])) - 3
    for index in range(2):
        scores[12 + index] = 2 * compute_dot(sources[2], sources[1 + 2 * index])
        scores[14 + index] = compute_dot(gate.enrolled[2 * index], gate.enrolled[2 * index])  # 1 if it is enrolled


@kernel
def _update_memory(gate: Gate, role: int, part: int, odds: Floats) -> float:
    """Write the part's sources to a memory, by a softmax over them and none, and score them. Returns 1 / its norm."""
    scores = gate.memory_scores
    memory = gate.memories[2 * role + part]
    end_source = SOURCE_COUNT if part else 1
    odds_sum = 0.0
    for source in range(part, end_source):
        odds_sum += odds[SOURCE_COUNT * role + source]
    rate = GATE_MEMORY_RATE / (1 + odds_sum)
    scale_in_place(memory, 1 - rate * odds_sum)
    for source in range(part, end_source):
        add_scaled(memory, rate * odds[SOURCE_COUNT * role + source], gate.sources, source)
    norm = math.sqrt(compute_dot(memory, memory) + 1e-8)
    scale = 1 / (norm + GATE_MEMORY_NORM_OFFSET)
    for source in range(part, end_source):
        scores[2 * source + role] = 4 * scale * compute_dot(memory, gate.sources[source])
    scores[8 + 2 * part + role] = 4 * scale * compute_dot(memory, gate.enrolled[part])
    if part == 0:
        scores[14 + role] = 3 * norm
    return scale


@kernel
def _update_memories(gate: Gate, normed: Floats) -> None:
    odds = allocate_on_stack(LANES)
    apply_linear_int8(gate.weights.write_output, normed, odds, OVERWRITE)
    store(odds, 0, exp(load(odds, 0)))
    for part in range(2):
        scale = 3 * _update_memory(gate, 0, part, odds) * _update_memory(gate, 1, part, odds)
        gate.memory_scores[12 + part] = scale * compute_dot(gate.memories[part], gate.memories[2 + part])


@kernel
def apply_gate(gate: Gate, front_end: FrontEnd, refiner: Refiner, refined: Complexes, out: Complexes) -> None:
    """Write the target's spectrum to out (BIN_COUNT,), and set `activity`, for the front end's latest frame."""
    weights = gate.weights
    x = allocate_on_stack(GATE_WIDTH)
    normed = allocate_on_stack(GATE_WIDTH)
    update_gate_features(gate.features, front_end, refiner, refined)
    has_ended_step = gate.features.mixture_encoder.frame_count % STEP_FRAMES == 1
    if has_ended_step:
        _update_enrolled_scores(gate)
    apply_linear_int8(weights.feature_input, gate.features.values, x, OVERWRITE)
    apply_linear_int8(weights.enrolled_input, gate.enrolled_scores, x, ACCUMULATE)
    for index in range(GATE_BLOCK_COUNT):
        if index == 1:
            if has_ended_step:
                apply_rms_norm(x, GATE_WIDTH, normed)
                _update_memories(gate, normed)
            apply_linear_int8(weights.memory_input, gate.memory_scores, x, ACCUMULATE)
        apply_rms_norm(x, GATE_WIDTH, normed)
        apply_mlp(weights.blocks[index].mlp, normed, x, ACCUMULATE)
        apply_rms_norm(x, GATE_WIDTH, normed)
        add_recurrence(weights.blocks[index].recurrence, normed, gate.states[index], x)
    apply_rms_norm(x, GATE_WIDTH, normed)
    outputs = gate.outputs
    apply_mlp(weights.output, normed, outputs, OVERWRITE)
    store(outputs, 0, sigmoid(load(outputs, 0)))
    for role in range(2):
        gate.activity[role] = outputs[2 + role] if front_end.power > 0 else 0.0
    for d in range(REFINER_BIN_COUNT):
        out[d] = scale_complex(refined[d], outputs[0]) + scale_complex(front_end.spectrum[d] - refined[d], outputs[1])
