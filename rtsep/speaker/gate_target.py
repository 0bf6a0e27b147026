"""Keep the gate's copies of the target in step with a voice that is enrolled while the stream runs."""

import math

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.native.functions import compute_dot, copy, fill, scale_in_place
from rtsep.native.jit import kernel
from rtsep.native.structs import Floats
from rtsep.nn.layers import OVERWRITE, apply_linear_int8
from rtsep.speaker.cepstral_model import CEPSTRUM_SIZE
from rtsep.speaker.gate import Gate
from rtsep.speaker.likelihood_ratios import compute_enrolled_ratio


@kernel
def update_gate_component(gate: Gate, k: int, mean: Floats, embedding: Floats) -> None:
    """Copy the target's component k, whose enrolled mean is `mean`, and the target's embedding."""
    scorer = gate.features.scorer
    for part in range(2):
        enrolled = gate.enrolled[part]
        copy(embedding[part * EMBEDDING_PART_SIZE :], enrolled)
        scale_in_place(enrolled, 1 / math.sqrt(compute_dot(enrolled, enrolled) + 1e-12))
    scorer.enrolled.log_weight[k] = scorer.adapted[0].log_weight[k] = scorer.talkers[0].log_weight[k]
    for band_index in range(2):
        apply_linear_int8(scorer.transforms[band_index], mean, scorer.cepstrum, OVERWRITE)
        for c in range(CEPSTRUM_SIZE):
            scorer.enrolled.cepstra[band_index, c, k] = scorer.cepstrum[c]


@kernel
def update_gate_self_ratios(gate: Gate, k: int, mean: Floats, sums: Floats) -> None:
    """Call for each component in order, once all are copied. sums (2,) holds the partial result between calls."""
    scorer = gate.features.scorer
    weight = math.exp(scorer.enrolled.log_weight[k])
    for band_index in range(2):
        sums[band_index] = (sums[band_index] if k else 0.0) + weight * compute_enrolled_ratio(scorer, band_index, mean)
        if k + 1 == len(scorer.talkers[0].mean):
            scorer.self_ratios[band_index] = sums[band_index]


@kernel
def clear_gate_state(gate: Gate) -> None:
    for index in range(len(gate.memories)):
        fill(gate.memories[index], 0.0)
    for index in range(len(gate.states)):
        fill(gate.states[index], 0.0)
