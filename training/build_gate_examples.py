"""Play training streams through the real engine, and save the gate's inputs and labels. Run one per core."""

import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

import rtsep
from rtsep.constants import HOP_SAMPLES, REFINER_BIN_COUNT
from rtsep.speaker.dimensions import GATE_FEATURE_COUNT, STEP_FRAMES
from rtsep.voices.background import load_background_voice
from training.data.mixer import GATE_SHARES, LONG_GATE_SHARES, Labels, Mixer
from training.models.frontend import compute_istft, compute_stft
from training.models.gmm import create_voice
from training.models.stream import Frames, Setup
from training.options import add_data_arguments, create_parser, create_talker_factory

STREAM_FRAMES = 1400
LONG_STREAM_FRAMES = 2800  # enough for both voices' adaptation to converge


class GateExamples(NamedTuple):
    """B streams of T frames."""

    features: Tensor  # (B, T, GATE_FEATURE_COUNT)
    sources: Tensor  # (B, T / STEP_FRAMES, SOURCE_COUNT, EMBEDDING_PART_SIZE)
    enrolled: Tensor  # (B, role, part, EMBEDDING_PART_SIZE): of unit length, or zero for a role that is not enrolled
    products: Tensor  # (B, T, 6): enough to compute the error of a · refined + b · residual
    activity: Tensor  # (B, T, 2)
    is_onset: Tensor  # (B, T)


def record_gate_inputs(separator: rtsep.Separator, audio: NDArray[np.float32]) -> list[Tensor]:
    """The gate's features (T, …), its sources (steps, …), and the mixture's and the refined spectra (T, D)."""
    engine = separator._engine
    engine.idle_tracker.timeout_frames = len(audio)  # training needs every frame
    arrays = (
        engine.gate.features.values[:GATE_FEATURE_COUNT],
        engine.front_end.spectrum[:REFINER_BIN_COUNT],
        engine.refined_spectrum,
    )
    rows = []
    sources = []
    for frame, hop in enumerate(audio.reshape(-1, HOP_SAMPLES)):
        separator.process(hop)
        rows.append([array.copy() for array in arrays])
        if frame % STEP_FRAMES == 0:
            sources.append(engine.gate.sources.copy())
    values, mixture, refined = (torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True))
    return [values, torch.from_numpy(np.array(sources)), mixture, refined]


def _compute_inner_products(refined: Tensor, residual: Tensor, reference: Tensor) -> Tensor:
    pairs = [(refined, refined), (residual, residual), (refined, residual)]
    pairs += [(refined, reference), (residual, reference), (reference, reference)]
    return torch.stack([(x * y.conj()).real.mean(-1) for x, y in pairs], -1).float()


def create_examples(frames: Frames, setup: Setup, labels: Labels) -> GateExamples:
    rows = []
    for row, audio in enumerate(compute_istft(frames.spectrum[:, 2:]).numpy()):
        other = create_voice(setup.get_gmm(1), row) if setup.is_enrolled[row, 1] else load_background_voice()
        separator = rtsep.Separator(create_voice(setup.get_gmm(0), row), other)
        features, sources, mixture, refined = record_gate_inputs(separator, audio)
        # The refiner's frames hold components that cancel in overlap-add. The loss must not count those.
        refined = compute_stft(compute_istft(refined[None].to(torch.complex64)))[0]
        products = _compute_inner_products(refined, mixture - refined, labels.reference[row])
        rows.append((features.half(), sources.half(), products * labels.scale[row, :, None] ** 2))
    features, sources, products = (torch.stack(column) for column in zip(*rows, strict=True))
    enrolled = F.normalize((setup.embedding * setup.is_enrolled[..., None]).unflatten(-1, (2, -1)), dim=-1)
    return GateExamples(features, sources, enrolled, products, labels.activity.bool(), labels.is_onset.bool())


def write_examples(mixer: Mixer, output_directory: Path, seconds: float, seed: int) -> None:
    deadline = time.time() + seconds
    output_directory.mkdir(parents=True, exist_ok=True)
    streams = mixer.generate_streams(2)
    for index in count():
        path = output_directory / f"{index:05}-{seed}.part"
        torch.save(tuple(create_examples(*next(streams))), path)
        path.replace(path.with_suffix(".pt"))
        if time.time() >= deadline:
            return


def main() -> None:
    parser = create_parser(__doc__)
    add_data_arguments(parser)
    parser.add_argument("output", type=Path, help="the directory for the examples; give each run its own --seed")
    parser.add_argument("--long", action="store_true", help="streams of twice the length, mostly with turns")
    arguments = parser.parse_args()
    frame_count, shares = (LONG_STREAM_FRAMES, LONG_GATE_SHARES) if arguments.long else (STREAM_FRAMES, GATE_SHARES)
    mixer = Mixer(create_talker_factory(arguments, "cpu"), frame_count, shares)
    write_examples(mixer, arguments.output, arguments.seconds, arguments.seed)


if __name__ == "__main__":
    main()
