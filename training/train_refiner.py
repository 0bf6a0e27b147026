"""Train the refiner."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from rtsep.constants import PRESETS_DIRECTORY
from training.data.mixer import Labels, Mixer
from training.loop import prefetch, run_loop
from training.loss import TERM_NAMES, compute_loss_terms
from training.models import features
from training.models.layers import load_checkpoint, save_checkpoint
from training.models.refiner import Refiner
from training.models.stream import Frames, Setup, create_state, run_segment
from training.optimizer import Optimizer, capture_graph
from training.options import DEVICE, add_data_arguments, add_training_arguments, create_parser, create_talker_factory

LEARNING_RATE = 1.1e-3
WEIGHT_DECAY = 0.06
SEGMENT_COUNT = 4  # per stream. Gradients stay within a segment; state and adaptation carry over
GROUPS_PER_CHUNK = 64 if DEVICE == "cuda" else 2

type Streams = tuple[Frames, Setup, Labels]


def generate_batches(chunks: Iterator[Streams], cohort_size: int, segment_frames: int) -> Iterator[list[Streams]]:
    """One segment from each of SEGMENT_COUNT cohorts of streams, newest first. Each batch starts one new cohort."""
    cohorts: deque[Streams] = deque(maxlen=SEGMENT_COUNT)
    for chunk in chunks:
        for first in range(0, len(chunk[0].log_power) - cohort_size + 1, cohort_size):
            cohorts.appendleft(tree_map(lambda x, first=first: x[first : first + cohort_size], chunk))
            if len(cohorts) == SEGMENT_COUNT:
                yield [
                    _get_segment(cohort, index * segment_frames, segment_frames) for index, cohort in enumerate(cohorts)
                ]


def _get_segment(streams: Streams, start: int, frame_count: int) -> Streams:
    frames, setup, labels = streams
    end = start + frame_count
    return frames.get_segment(start, end), setup, Labels(*(x[:, start:end] for x in labels))


def _compile_modules(refiner: Refiner) -> None:
    for module in (refiner.band_input, *refiner.blocks):
        module.compile(dynamic=False)
    for owner, name in ((refiner, "apply_filter"), (features, "compute_tables"), (features, "average_pairs")):
        setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False))


class RefinerTrainer:
    """On a GPU a step is one CUDA graph, so each batch is copied into the same tensors."""

    def __init__(self, refiner: Refiner, chunks: Iterator[Streams], cohort_size: int, segment_frames: int) -> None:
        self.refiner = refiner.train()
        self.cohort_size = cohort_size
        self.segment_frames = segment_frames
        self.optimizer = Optimizer(refiner, WEIGHT_DECAY, DEVICE)
        self.totals = torch.zeros(len(TERM_NAMES), device=DEVICE)
        self.state = create_state(SEGMENT_COUNT * cohort_size, DEVICE)
        segments = next(generate_batches(chunks, cohort_size, segment_frames))
        self.batch: Streams = tree_map(lambda *rows: torch.cat(rows), *segments)
        if DEVICE == "cuda":
            _compile_modules(refiner)
        self.take_step = capture_graph(self._take_step) if DEVICE == "cuda" else self._take_step

    def _take_step(self) -> None:
        frames, setup, labels = self.batch
        self.refiner.zero_grad()
        outputs, next_state = run_segment(self.refiner, frames, setup, self.state)
        terms = compute_loss_terms(outputs, frames, setup, labels)
        terms.sum().backward()
        self.optimizer.step()
        with torch.no_grad():
            for state, value in zip(self.state, next_state, strict=True):  # the first rows stay zero for a new cohort
                state[self.cohort_size :] = value[: -self.cohort_size].nan_to_num(0, 0, 0)
            self.totals.add_(terms)

    def _generate_steps(self, chunks: Iterator[Streams]) -> Iterator[None]:
        destinations: list[Tensor] = tree_leaves(self.batch)
        for segments in generate_batches(prefetch(chunks), self.cohort_size, self.segment_frames):
            for destination, *rows in zip(destinations, *map(tree_leaves, segments), strict=True):
                torch.cat(rows, out=destination)
            self.take_step()
            yield

    def train(self, chunks: Iterator[Streams], path: Path, seconds: float, rate: float) -> None:
        print("loss terms:", *TERM_NAMES, flush=True)
        steps = self._generate_steps(chunks)
        run_loop(
            steps, self.optimizer, rate, time.time() + seconds, self.totals, lambda: save_checkpoint(self.refiner, path)
        )


def main() -> None:
    parser = create_parser(__doc__)
    add_data_arguments(parser)
    add_training_arguments(parser, LEARNING_RATE, PRESETS_DIRECTORY / "refiner.npz")
    parser.add_argument("--cohort-size", type=int, default=8, choices=range(1, 9), help="new streams per step")
    parser.add_argument("--segment-frames", type=int, default=400, help="a multiple of 5")
    arguments = parser.parse_args()
    mixer = Mixer(create_talker_factory(arguments, DEVICE), SEGMENT_COUNT * arguments.segment_frames)
    chunks = mixer.generate_streams(GROUPS_PER_CHUNK)
    refiner = load_checkpoint(Refiner(), arguments.start).to(DEVICE)
    trainer = RefinerTrainer(refiner, chunks, arguments.cohort_size, arguments.segment_frames)
    trainer.train(chunks, arguments.output, arguments.seconds, arguments.learning_rate)


if __name__ == "__main__":
    main()
