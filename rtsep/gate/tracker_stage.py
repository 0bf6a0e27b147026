"""The gate's second stage corrects the voice stage's logits by the tracker's evidence.

It is a linear layer, an LSTM, and an MLP that reads both. The MLP gives an offset and a weight for each logit.
"""

import numpy as np

from rtsep.gate.dimensions import FEATURE_COUNT, LOGIT_SCALE, OUTPUT_COUNT, TRACKER_OUTPUT_SCALE, WIDTH
from rtsep.gate.limits import LIMITS, Limit, compute_limit
from rtsep.gate.tracker_features import VOICE_LOGITS
from rtsep.native.functions import sigmoid
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import LANES, Vector, load, store
from rtsep.native.structs import Floats, Struct, allocate_on_stack, zeros
from rtsep.nn.checkpoint import Checkpoint
from rtsep.nn.layers import OVERWRITE, Int8Linear, Mlp, apply_linear_int8, apply_mlp, apply_silu

_LSTM_GATE_COUNT = 4 * WIDTH


class TrackerWeights(Struct):
    input: Int8Linear
    lstm: Int8Linear  # of its input and its previous output
    output: Mlp
    rise_limit: Limit
    fall_limit: Limit

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self.input = Int8Linear(*checkpoint.get_linear(f"{name}.input", FEATURE_COUNT, WIDTH))
        suffixes = "ih_l0", "hh_l0"
        weights = [checkpoint.get_array(f"{name}.lstm.weight_{x}", _LSTM_GATE_COUNT, WIDTH) for x in suffixes]
        biases = [checkpoint.get_array(f"{name}.lstm.bias_{x}", _LSTM_GATE_COUNT) for x in suffixes]
        self.lstm = Int8Linear(np.hstack(weights), biases[0] + biases[1])
        self.output = Mlp(checkpoint, f"{name}.output", (2 * WIDTH, WIDTH, 2 * OUTPUT_COUNT), TRACKER_OUTPUT_SCALE)
        self.rise_limit, self.fall_limit = LIMITS[name]


class TrackerStage(Struct):
    hidden: Floats  # (2 · WIDTH,): the linear layer's output, then the LSTM's
    cell: Floats

    def __init__(self) -> None:
        self.hidden = zeros(2 * WIDTH)
        self.cell = zeros(WIDTH)


@inline
def _tanh(x: Vector) -> Vector:
    return 2.0 * sigmoid(2.0 * x) - 1.0


@kernel
def run_tracker_stage(stage: TrackerStage, weights: TrackerWeights, features: Floats, logits: Floats) -> None:
    """Write the first OUTPUT_COUNT elements of logits (LANES,)."""
    hidden = stage.hidden
    gates = allocate_on_stack(_LSTM_GATE_COUNT)  # input, forget, value, output
    apply_linear_int8(weights.input, features, hidden, OVERWRITE)
    apply_silu(hidden, WIDTH)
    apply_linear_int8(weights.lstm, hidden, gates, OVERWRITE)
    for i in range(0, WIDTH, LANES):
        update = sigmoid(load(gates, i)) * _tanh(load(gates, 2 * WIDTH + i))
        cell = sigmoid(load(gates, WIDTH + i)) * load(stage.cell, i) + update + 1e-20  # the offset prevents denormals
        store(stage.cell, i, cell)
        store(hidden, WIDTH + i, sigmoid(load(gates, 3 * WIDTH + i)) * _tanh(cell))
    apply_mlp(weights.output, hidden, logits, OVERWRITE)
    store(gates, 0, sigmoid(load(logits, 0)))
    for index in range(OUTPUT_COUNT):
        logits[index] += gates[OUTPUT_COUNT + index] * LOGIT_SCALE * features[VOICE_LOGITS + index]
    rise = compute_limit(weights.rise_limit, features)
    fall = compute_limit(weights.fall_limit, features)
    for index in range(2):
        voice_logit = LOGIT_SCALE * features[VOICE_LOGITS + index]
        logits[index] = min(max(logits[index], voice_logit - fall), voice_logit + rise)
    logits[2] = min(logits[2], max(logits[0], logits[1]))  # speech that is removed is not reported as the target's
