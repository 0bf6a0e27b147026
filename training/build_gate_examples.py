"""Play training conversations through the real engine, and save the gate's inputs and labels. Run one per core."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsep.config import create_config
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from rtsep.dsp.frontend import HANN
from rtsep.engine import Engine, process_until_waiting
from rtsep.gate.dimensions import FEATURE_COUNT, OUTPUT_COUNT, WIDTH
from rtsep.gate.limits import NO_LIMIT
from rtsep.gate.network import GateWeights, load_gate_weights
from rtsep.nn.layers import Int8Linear
from rtsep.samples import Samples
from rtsep.speaker.cohort import load_cohort
from rtsep.speaker.dimensions import STEP_FRAMES
from rtsep.speaker.models import SpeakerModel, load_speaker_model
from rtsep.voices.voice import Voice
from training.data.conversations import Conversation
from training.options import add_conversation_arguments, create_parser
from training.simulated_model import SimulatedModel
from training.tracked_streams import generate_enrolled_conversations

PRETRAINED_SHARE = 0.5
NO_EMBEDDING_SHARE = 0.1  # of the other streams, as with a voice in format 1


def run_engine(engine: Engine, audio: Samples) -> tuple[dict[str, NDArray[np.float16]], Samples]:
    """The gate's inputs, and the refined signal lined up with `audio`."""
    assert engine.tracker_worker
    engine.idle_tracker.timeout_frames = len(audio)  # training needs every frame
    stage = engine.gate.voice_stage
    hops = np.pad(audio, (0, 3 * HOP_SAMPLES)).reshape(-1, HOP_SAMPLES)
    features, output = np.empty((len(hops), FEATURE_COUNT), np.float16), np.empty_like(hops)
    sources = []
    for frame, hop in enumerate(hops):
        engine.tracker_worker.process_segments()
        process_until_waiting(engine, hop, output[frame], 0)
        features[frame] = engine.gate.features
        if frame % STEP_FRAMES == 0:
            sources.append(stage.sources.astype(np.float16))
    enrolled = stage.enrolled.reshape(2, 2, -1).astype(np.float16)
    inputs = {"features": features[:-3], "sources": np.array(sources[:-1]), "enrolled": enrolled}
    return inputs, output.ravel()[engine.latency_samples :][: len(audio)]


@cache
def create_open_gate() -> GateWeights:
    """Constant outputs: all that the refiner kept, none of what it removed, and a target who is always present."""
    weights = deepcopy(load_gate_weights())
    bias = np.array([20, -20, 20, 0, *[-20] * OUTPUT_COUNT], np.float32)
    for tracker in weights.trackers:
        tracker.output.output = Int8Linear(np.zeros((len(bias), WIDTH), np.float32), bias)
        tracker.rise_limit = tracker.fall_limit = NO_LIMIT
    return weights


def create_example_engine(target: Voice | None, others: list[Voice], model: SpeakerModel) -> Engine:
    """The tracker and the gate's features run as usual, and the output is the refined signal."""
    engine = Engine(create_config(target, others, speaker_model=model), SAMPLE_RATE)
    engine.gate.weights = create_open_gate()
    return engine


def compute_frame_products(first: Samples, second: Samples) -> Samples:
    """The mean of first · second under each frame's window."""
    product = np.pad(first * second, (WINDOW_SAMPLES - HOP_SAMPLES, 0))
    frames = np.lib.stride_tricks.sliding_window_view(product, WINDOW_SAMPLES)[::HOP_SAMPLES]
    return np.einsum("tn,n->t", frames, (HANN**2 / (HANN**2).sum()).astype(np.float32))


def build_example(conversation: Conversation, engine: Engine) -> dict[str, Any]:
    """`products` (frames, 7) are enough to compute the error of a · refined + b · residual."""
    mixture, target = conversation.mixture, conversation.target
    inputs, refined = run_engine(engine, mixture)
    residual, other = mixture - refined, mixture - target
    pairs = [(refined, refined), (refined, residual), (residual, residual), (refined, target), (residual, target)]
    products = np.column_stack([compute_frame_products(*pair) for pair in (*pairs, (target, target), (other, other))])
    scale = np.square(conversation.gains[HOP_SAMPLES // 2 :: HOP_SAMPLES, None])
    return inputs | {"products": products / scale, "tags": sorted(conversation.tags)}


def main() -> None:
    parser = create_parser(__doc__)
    add_conversation_arguments(parser)
    parser.add_argument("output", type=Path, help="the directory for the examples; give each run its own --seed")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(arguments.seed)
    simulated_model = SimulatedModel(arguments.seed)
    load_cohort(simulated_model)
    for index, (conversation, target, others) in enumerate(generate_enrolled_conversations(arguments)):
        if random.random() < PRETRAINED_SHARE:
            voices = simulated_model.start_conversation(conversation, [target, *others] if target else [])
            engine = create_example_engine(target and voices[0], voices[1:], simulated_model)
            simulated_model.queue = engine.frame_tracker.queue
        else:
            target = replace(target, embedding=None) if target and random.random() < NO_EMBEDDING_SHARE else target
            engine = create_example_engine(target, others, load_speaker_model(None))
        np.savez(arguments.output / f"{arguments.seed}-{index:05}.npz", **build_example(conversation, engine))


if __name__ == "__main__":
    main()
