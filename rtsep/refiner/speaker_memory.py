"""Running means of the target's and the interferer's frame embeddings, and the scores against them."""

import math

from rtsep.constants import EMBEDDING_SIZE
from rtsep.native.functions import compute_dot, sigmoid
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Floats, Floats2, Struct, copy_aligned, zeros
from rtsep.refiner.dimensions import MEMORY_NORM_OFFSET, MEMORY_RATE, SCORE_GAIN


class SpeakerMemory(Struct):
    """The axis of length 2 is the target, then the interferer."""

    enrolled: Floats2  # (2, EMBEDDING_SIZE): of unit length, or zero for a role that is not enrolled
    means: Floats2  # (2, EMBEDDING_SIZE)
    write_logits: Floats  # input: the first two elements
    scores: Floats  # output: the first SCORE_COUNT elements

    def __init__(self, enrolled: Floats2) -> None:
        self.enrolled = copy_aligned(enrolled)
        self.means = zeros(2, EMBEDDING_SIZE)
        self.write_logits = zeros(LANES)
        self.scores = zeros(LANES)


@kernel
def update_speaker_memory(memory: SpeakerMemory, embedding: Floats) -> None:
    """Move each mean towards embedding (EMBEDDING_SIZE,) by its write weight, then set `scores`."""
    scores = memory.scores
    store(scores, 0, MEMORY_RATE * sigmoid(load(memory.write_logits, 0)))
    pair_scale = SCORE_GAIN
    rates = scores[0], scores[1]
    for role in range(2):
        mean = memory.means[role]
        for i in range(0, EMBEDDING_SIZE, LANES):
            store(mean, i, load(mean, i) + rates[role] * (load(embedding, i) - load(mean, i)))
        norm = math.sqrt(compute_dot(mean, mean) + 1e-8)
        scale = SCORE_GAIN / (norm + MEMORY_NORM_OFFSET)
        pair_scale /= norm + MEMORY_NORM_OFFSET
        scores[role] = scale * compute_dot(mean, embedding)
        scores[2 + role] = scale * compute_dot(mean, memory.enrolled[0])
        scores[6 + role] = SCORE_GAIN * norm
    scores[4] = scale * compute_dot(memory.means[1], memory.enrolled[1])
    scores[5] = pair_scale * compute_dot(memory.means[0], memory.means[1])
