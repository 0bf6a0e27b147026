"""The gate's first stage compares the mixture, the refined signal and the residual with the enrolled voices.

Its first block decides what to write to two speaker memories, the target's and the interferer's. Later blocks also
read each signal's similarity to those memories.
"""

import math

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.dsp.frontend import FrontEnd
from rtsep.gate.dimensions import (
    BLOCK_COUNT,
    ENROLLED_SCORE_COUNT,
    MEMORY_NORM_OFFSET,
    MEMORY_RATE,
    MEMORY_SCORE_COUNT,
    OUTPUT_COUNT,
    SIGNAL_COUNT,
    SOURCE_COUNT,
    VOICE_FEATURE_COUNT,
    VOICE_OUTPUT_SCALE,
    WIDTH,
)
from rtsep.gate.voice_features import VoiceFeatures, write_voice_features
from rtsep.native.functions import add_scaled, compute_dot, copy, exp, fill, scale_in_place
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Complexes, Floats, Floats2, Struct, allocate_on_stack, copy_aligned, zeros
from rtsep.nn.checkpoint import Checkpoint
from rtsep.nn.layers import (
    ACCUMULATE,
    OVERWRITE,
    Int8Linear,
    Mlp,
    add_recurrence,
    apply_linear_int8,
    apply_mlp,
    apply_rms_norm,
)
from rtsep.refiner.stream import Refiner
from rtsep.speaker.dimensions import STEP_FRAMES
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.weights import BlockWeights


class VoiceWeights(Struct):
    feature_input: Int8Linear
    enrolled_input: Int8Linear
    write_output: Int8Linear
    memory_input: Int8Linear
    blocks: list[BlockWeights]
    output: Mlp

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.feature_input = Int8Linear(*checkpoint.get_linear("voice.feature_input", VOICE_FEATURE_COUNT, WIDTH))
        self.enrolled_input = Int8Linear(*checkpoint.get_linear("voice.enrolled_input", ENROLLED_SCORE_COUNT, WIDTH))
        self.write_output = Int8Linear(*checkpoint.get_linear("voice.write_output", WIDTH, 2 * SOURCE_COUNT))
        self.memory_input = Int8Linear(*checkpoint.get_linear("voice.memory_input", MEMORY_SCORE_COUNT, WIDTH))
        self.blocks = [BlockWeights(checkpoint, f"voice.blocks.{index}", WIDTH, WIDTH) for index in range(BLOCK_COUNT)]
        self.output = Mlp(checkpoint, "voice.output", (WIDTH, WIDTH, OUTPUT_COUNT), VOICE_OUTPUT_SCALE)


class VoiceStage(Struct):
    """The roles are the target, then the interferer. An axis of length 4 is each role's two embedding parts."""

    features: VoiceFeatures
    sources: Floats2  # (SOURCE_COUNT, EMBEDDING_PART_SIZE), as of the latest step
    enrolled: Floats2  # (4, EMBEDDING_PART_SIZE): of unit length, or zero for a role that has no embedding
    memories: Floats2  # (4, EMBEDDING_PART_SIZE)
    enrolled_scores: Floats  # these two are held between the encoder's steps
    memory_scores: Floats
    states: Floats2  # (BLOCK_COUNT, WIDTH)
    logits: Floats  # the first OUTPUT_COUNT elements

    def __init__(self, features: VoiceFeatures, enrolled: Floats2) -> None:
        """enrolled: (2, EMBEDDING_SIZE)."""
        self.features = features
        self.sources = zeros(SOURCE_COUNT, EMBEDDING_PART_SIZE)
        self.enrolled = copy_aligned(normalize_embedding(enrolled.reshape(4, EMBEDDING_PART_SIZE)))
        self.memories = zeros(4, EMBEDDING_PART_SIZE)
        self.enrolled_scores, self.memory_scores, self.logits = (zeros(LANES) for _ in range(3))
        self.states = zeros(BLOCK_COUNT, WIDTH)


@kernel
def _update_enrolled_scores(stage: VoiceStage) -> None:
    """Each source against each enrolled role; each source's norm; the refined signal against the other two."""
    sources = stage.sources
    scores = stage.enrolled_scores
    copy(stage.features.mixture_encoder.network_part, sources[0])
    for signal in range(SIGNAL_COUNT):
        copy(stage.features.encoders[signal].embedding, sources[1 + signal])
    for source in range(SOURCE_COUNT):
        for role in range(2):
            scores[2 * source + role] = 4 * compute_dot(sources[source], stage.enrolled[2 * role + min(source, 1)])
        scores[8 + source] = 4 * math.sqrt(compute_dot(sources[source], sources[source])) - 3
    for index in range(2):
        scores[12 + index] = 2 * compute_dot(sources[2], sources[1 + 2 * index])
        scores[14 + index] = compute_dot(stage.enrolled[2 * index], stage.enrolled[2 * index])  # 1 if it is enrolled


@kernel
def _update_memory(stage: VoiceStage, role: int, part: int, odds: Floats) -> float:
    """Write the part's sources to a memory, by a softmax over them and none, and score them. Returns 1 / its norm."""
    scores = stage.memory_scores
    memory = stage.memories[2 * role + part]
    end_source = SOURCE_COUNT if part else 1
    odds_sum = 0.0
    for source in range(part, end_source):
        odds_sum += odds[SOURCE_COUNT * role + source]
    rate = MEMORY_RATE / (1 + odds_sum)
    scale_in_place(memory, 1 - rate * odds_sum)
    for source in range(part, end_source):
        add_scaled(memory, rate * odds[SOURCE_COUNT * role + source], stage.sources, source)
    norm = math.sqrt(compute_dot(memory, memory) + 1e-8)
    scale = 1 / (norm + MEMORY_NORM_OFFSET)
    for source in range(part, end_source):
        scores[2 * source + role] = 4 * scale * compute_dot(memory, stage.sources[source])
    scores[8 + 2 * part + role] = 4 * scale * compute_dot(memory, stage.enrolled[part])
    if part == 0:
        scores[14 + role] = 3 * norm
    return scale


@kernel
def _update_memories(stage: VoiceStage, weights: VoiceWeights, normed: Floats) -> None:
    odds = allocate_on_stack(LANES)
    apply_linear_int8(weights.write_output, normed, odds, OVERWRITE)
    store(odds, 0, exp(load(odds, 0)))
    for part in range(2):
        scale = 3 * _update_memory(stage, 0, part, odds) * _update_memory(stage, 1, part, odds)
        stage.memory_scores[12 + part] = scale * compute_dot(stage.memories[part], stage.memories[2 + part])


@kernel
def run_voice_stage(
    stage: VoiceStage, weights: VoiceWeights, front_end: FrontEnd, refiner: Refiner, refined: Complexes, values: Floats
) -> None:
    """Set `logits` and values[:VOICE_FEATURE_COUNT] for the front end's latest frame."""
    x = allocate_on_stack(WIDTH)
    normed = allocate_on_stack(WIDTH)
    write_voice_features(stage.features, front_end, refiner, refined, values)
    has_ended_step = stage.features.mixture_encoder.frame_count % STEP_FRAMES == 1
    if has_ended_step:
        _update_enrolled_scores(stage)
    apply_linear_int8(weights.feature_input, values, x, OVERWRITE)
    apply_linear_int8(weights.enrolled_input, stage.enrolled_scores, x, ACCUMULATE)
    for index in range(BLOCK_COUNT):
        if index == 1:
            if has_ended_step:
                apply_rms_norm(x, WIDTH, normed)
                _update_memories(stage, weights, normed)
            apply_linear_int8(weights.memory_input, stage.memory_scores, x, ACCUMULATE)
        apply_rms_norm(x, WIDTH, normed)
        apply_mlp(weights.blocks[index].mlp, normed, x, ACCUMULATE)
        apply_rms_norm(x, WIDTH, normed)
        add_recurrence(weights.blocks[index].recurrence, normed, stage.states[index], x)
    apply_rms_norm(x, WIDTH, normed)
    apply_mlp(weights.output, normed, stage.logits, OVERWRITE)


@kernel
def set_target_embedding(stage: VoiceStage, embedding_sum: Floats) -> None:
    for part in range(2):
        enrolled = stage.enrolled[part]
        copy(embedding_sum[part * EMBEDDING_PART_SIZE :], enrolled)
        scale_in_place(enrolled, 1 / math.sqrt(compute_dot(enrolled, enrolled) + 1e-12))


@kernel
def clear_voice_stage(stage: VoiceStage) -> None:
    for index in range(len(stage.memories)):
        fill(stage.memories[index], 0.0)
    for index in range(len(stage.states)):
        fill(stage.states[index], 0.0)
