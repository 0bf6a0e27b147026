"""The gate decides whose speech the refiner kept and whose it removed: output = a · refined + b · residual."""

from functools import cache

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.gate.dimensions import FEATURE_COUNT, TRACKER_STAGES
from rtsep.gate.likelihood_ratios import refresh_enrolled_components
from rtsep.gate.tracker_features import SETTINGS, write_tracker_features
from rtsep.gate.tracker_stage import TrackerStage, TrackerWeights, run_tracker_stage
from rtsep.gate.voice_stage import VoiceStage, VoiceWeights, run_voice_stage, set_target_embedding
from rtsep.native.functions import scale_complex, sigmoid
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Complexes, Floats, Struct, zeros
from rtsep.nn.checkpoint import Checkpoint, open_checkpoint
from rtsep.refiner.stream import Refiner
from rtsep.tracker.frames import FrameTracker


class GateWeights(Struct):
    voice: VoiceWeights
    trackers: list[TrackerWeights]  # for each of TRACKER_STAGES

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.voice = VoiceWeights(checkpoint)
        self.trackers = [TrackerWeights(checkpoint, name) for name in TRACKER_STAGES]


@cache
def load_gate_weights() -> GateWeights:
    return GateWeights(open_checkpoint("gate.npz", "RTSEP_GATE"))


class Gate(Struct):
    weights: GateWeights
    voice_stage: VoiceStage
    tracker_stage: TrackerStage
    features: Floats  # (FEATURE_COUNT,)
    kept_share: float  # of the frame's power, by the voice stage, which has no evidence from the tracker
    outputs: Floats  # the first four elements: a, b and the two activities
    activity: Floats  # (2,): the probability that the target is audible; that something else is

    def __init__(self, voice_stage: VoiceStage, is_enrolled: bool, has_pretrained_model: bool) -> None:
        self.weights = load_gate_weights()
        self.voice_stage = voice_stage
        self.tracker_stage = TrackerStage()
        self.features = zeros(FEATURE_COUNT)
        self.features[SETTINGS:] = not is_enrolled, has_pretrained_model, not np.any(voice_stage.enrolled[0])
        self.outputs = zeros(LANES)
        self.activity = zeros(2)


@kernel
def refresh_target(gate: Gate, front_end: FrontEnd, refiner: Refiner, embedding_sum: Floats) -> None:
    """Read the voice of a target who is enrolled while the stream runs. Call for each frame."""
    set_target_embedding(gate.voice_stage, embedding_sum)
    means = refiner.adaptation.adapters[0].enrolled_mean
    refresh_enrolled_components(gate.voice_stage.features.scorer, min(front_end.bandwidth, 1), means)


@kernel
def apply_gate(
    gate: Gate,
    front_end: FrontEnd,
    refiner: Refiner,
    tracker: FrameTracker,
    frame: int,
    refined: Complexes,
    out: Complexes,
) -> None:
    """Write the target's spectrum to out (BIN_COUNT,), and set `activity`, for the front end's latest frame."""
    outputs = gate.outputs
    run_voice_stage(gate.voice_stage, gate.weights.voice, front_end, refiner, refined, gate.features)
    gate.kept_share = write_tracker_features(gate.voice_stage, front_end, tracker, frame, gate.features)
    run_tracker_stage(gate.tracker_stage, gate.weights.trackers[int(gate.features[SETTINGS])], gate.features, outputs)
    store(outputs, 0, sigmoid(load(outputs, 0)))
    for role in range(2):
        gate.activity[role] = outputs[2 + role] if front_end.power > 0 else 0.0
    for d in range(REFINER_BIN_COUNT):
        out[d] = scale_complex(refined[d], outputs[0]) + scale_complex(front_end.spectrum[d] - refined[d], outputs[1])
