"""The gate decides whose speech the refiner kept and whose it removed: output = a · refined + b · residual.

It is a linear layer, an LSTM, and an MLP that reads both.
"""

from functools import cache

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.gate.features import FEATURE_COUNT
from rtsep.native.functions import scale_complex, sigmoid
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import LANES, Vector, load, store
from rtsep.native.structs import Complexes, Floats, Struct, allocate_on_stack, zeros
from rtsep.nn.checkpoint import Checkpoint, open_checkpoint
from rtsep.nn.layers import OVERWRITE, Int8Linear, Mlp, apply_linear_int8, apply_mlp, apply_silu

WIDTH = 48
OUTPUT_COUNT = 4
OUTPUT_SCALE = 2.0
_LSTM_GATE_COUNT = 4 * WIDTH


class GateWeights(Struct):
    input: Int8Linear
    lstm: Int8Linear  # of its input and its previous output
    output: Mlp

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.input = Int8Linear(*checkpoint.get_linear("input", FEATURE_COUNT, WIDTH))
        weights = [checkpoint.get_array(f"lstm.weight_{name}_l0", _LSTM_GATE_COUNT, WIDTH) for name in ("ih", "hh")]
        biases = [checkpoint.get_array(f"lstm.bias_{name}_l0", _LSTM_GATE_COUNT) for name in ("ih", "hh")]
        self.lstm = Int8Linear(np.hstack(weights), biases[0] + biases[1])
        self.output = Mlp(checkpoint, "output", (2 * WIDTH, WIDTH, OUTPUT_COUNT), OUTPUT_SCALE)


@cache
def load_gate_weights() -> GateWeights:
    return GateWeights(open_checkpoint("gate.npz", "RTSEP_GATE"))


class Gate(Struct):
    weights: GateWeights
    hidden: Floats  # (2 · WIDTH,): the linear layer's output, then the LSTM's
    cell: Floats
    outputs: Floats  # the first four elements: a, b and the two activities
    activity: Floats  # (2,): the probability that the target is audible; that something else is

    def __init__(self) -> None:
        self.weights = load_gate_weights()
        self.hidden = zeros(2 * WIDTH)
        self.cell = zeros(WIDTH)
        self.outputs = zeros(LANES)
        self.activity = zeros(2)


@inline
def _tanh(x: Vector) -> Vector:
    return 2.0 * sigmoid(2.0 * x) - 1.0


@kernel
def apply_gate(gate: Gate, features: Floats, front_end: FrontEnd, refined: Complexes, out: Complexes) -> None:
    """Write the target's spectrum to out (BIN_COUNT,), and set `activity`, for the front end's latest frame."""
    hidden = gate.hidden
    outputs = gate.outputs
    gates = allocate_on_stack(_LSTM_GATE_COUNT)  # input, forget, value, output
    apply_linear_int8(gate.weights.input, features, hidden, OVERWRITE)
    apply_silu(hidden, WIDTH)
    apply_linear_int8(gate.weights.lstm, hidden, gates, OVERWRITE)
    for i in range(0, WIDTH, LANES):
        update = sigmoid(load(gates, i)) * _tanh(load(gates, 2 * WIDTH + i))
        cell = sigmoid(load(gates, WIDTH + i)) * load(gate.cell, i) + update + 1e-20  # the offset prevents denormals
        store(gate.cell, i, cell)
        store(hidden, WIDTH + i, sigmoid(load(gates, 3 * WIDTH + i)) * _tanh(cell))
    apply_mlp(gate.weights.output, hidden, outputs, OVERWRITE)
    store(outputs, 0, sigmoid(load(outputs, 0)))
    for role in range(2):
        gate.activity[role] = outputs[2 + role] if front_end.power > 0 else 0.0
    for d in range(REFINER_BIN_COUNT):
        out[d] = scale_complex(refined[d], outputs[0]) + scale_complex(front_end.spectrum[d] - refined[d], outputs[1])
