"""Train the gate on the examples of `build_gate_examples`, on a CPU."""

import time
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from rtsep.speaker.gate_features import MISMATCH_FEATURE
from training.build_gate_examples import LONG_STREAM_FRAMES, GateExamples
from training.data.gate_augment import add_shared_offset, extend_stream, move_towards_interferer, perturb_features
from training.data.talkers import GROUP_SIZE, degrade_embeddings
from training.gate_loss import TERM_NAMES, compute_loss_terms
from training.loop import run_loop
from training.models.gate import Gate
from training.models.layers import load_checkpoint, save_checkpoint
from training.optimizer import Optimizer
from training.options import add_training_arguments, create_parser

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
BATCH_SIZE = 12
VALIDATION_INTERVAL = 25  # one set of talkers in this many is held out
NO_EMBEDDING_SHARE = 0.15  # of streams, as with a voice in format 1
UNCERTAIN_MUTING_FACTOR = 6.0  # for those and for bandwidth mismatches, where real targets score lower than simulated
MISMATCH_NOISE_FACTOR = 5.0  # a wideband enrolment's embedding says little about the talker by telephone
MUTING_WEIGHT = 40.0
MISMATCH_LEAK_WEIGHT = 0.2  # a larger one mutes wideband-enrolled targets by telephone
AVERAGE_DECAY = 0.998  # per step. The weights of single steps differ widely on single voices


def load_examples(directory: Path) -> tuple[list[GateExamples], list[GateExamples]]:
    """The training and the validation streams, one per item. Consecutive files share talkers, so they stay together."""
    splits: tuple[list[GateExamples], list[GateExamples]] = [], []
    for path in sorted(directory.glob("*.pt")):
        talker_set_index = int(path.stem.split("-")[0]) // (GROUP_SIZE - 1)
        is_validation = talker_set_index % VALIDATION_INTERVAL == 1
        splits[is_validation].extend(GateExamples(*row) for row in zip(*torch.load(path), strict=True))
    if not splits[0]:
        raise SystemExit(f"{directory} holds no examples. Make them with `python -m training.build_gate_examples`.")
    return splits


class GateTrainer:
    def __init__(self, gate: Gate, streams: list[GateExamples], muting_weight: float = MUTING_WEIGHT) -> None:
        self.muting_weight = muting_weight
        self.gate = gate
        self.average = AveragedModel(gate, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
        self.streams = streams
        self.optimizer = Optimizer(gate, WEIGHT_DECAY, "cpu")
        self.totals = torch.zeros(len(TERM_NAMES))
        self._frame_counts = torch.tensor([float(len(stream.features)) for stream in streams])
        self._embedding_pool = torch.stack([stream.enrolled[0] for stream in streams])

    def _compute_terms(self, streams: Sequence[GateExamples]) -> Tensor:
        streams = [extend_stream(stream, LONG_STREAM_FRAMES) for stream in streams]
        batch = GateExamples(*(torch.stack(rows).float() for rows in zip(*streams, strict=True)))
        has_embedding = torch.rand(len(streams), 1, 1) > NO_EMBEDDING_SHARE
        is_mismatched = batch.features[..., MISMATCH_FEATURE].mean(1, keepdim=True) > 0.5
        noise_factor = torch.where(is_mismatched, MISMATCH_NOISE_FACTOR, 1.0)[..., None]
        pool = self._embedding_pool
        enrolled = move_towards_interferer(batch.enrolled, batch.sources, batch.activity)
        degraded = degrade_embeddings(enrolled.flatten(2) / 2**0.5, pool.flatten(1), noise_factor) * has_embedding
        enrolled = F.normalize(degraded.view_as(batch.enrolled), dim=-1)
        features, sources, enrolled = add_shared_offset(batch.features, batch.sources, enrolled, pool)
        logits = self.gate(perturb_features(features), sources, enrolled)
        is_certain = has_embedding[:, 0] & ~is_mismatched
        muting_weight = self.muting_weight * torch.where(is_certain, 1.0, UNCERTAIN_MUTING_FACTOR)
        leak_weight = torch.where(is_mismatched, MISMATCH_LEAK_WEIGHT, 1.0)
        return compute_loss_terms(logits, batch, muting_weight, leak_weight)

    def take_step(self) -> None:
        self.gate.zero_grad()
        terms = self._compute_terms([self.streams[index] for index in self._frame_counts.multinomial(BATCH_SIZE, True)])
        terms.sum().backward()
        self.optimizer.step()
        self.average.update_parameters(self.gate)
        self.totals.add_(terms.detach())

    @torch.no_grad()
    def validate(self, streams: list[GateExamples]) -> Tensor:
        """The mean loss terms, with the same random draws on each call."""
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            with torch.compiler.set_stance("force_eager"):
                return torch.stack(
                    [self._compute_terms(batch) for batch in batched(streams, BATCH_SIZE, strict=False)]
                ).mean(0)

    def train(self, validation_streams: list[GateExamples], path: Path, seconds: float, rate: float) -> None:
        def generate_steps() -> Iterator[None]:
            while True:
                self.take_step()
                yield

        def save_and_validate() -> None:
            save_checkpoint(self.average.module, path)
            if validation_streams:
                terms = self.validate(validation_streams)
                print(f"{'validation':>31}", *(f"{term:7.3f}" for term in (*terms, terms.sum())), flush=True)

        print(len(self.streams), "streams; loss terms:", *TERM_NAMES, flush=True)
        run_loop(generate_steps(), self.optimizer, rate, time.time() + seconds, self.totals, save_and_validate)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("examples", type=Path, help="the output directory of build_gate_examples")
    add_training_arguments(parser, LEARNING_RATE, None)
    parser.add_argument("--muting-weight", type=float, default=MUTING_WEIGHT, help="higher mutes less and leaks more")
    parser.add_argument("--compile", action="store_true", help="faster steps; needs a C++ compiler")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    gate = load_checkpoint(Gate(), arguments.start) if arguments.start else Gate()
    training_streams, validation_streams = load_examples(arguments.examples)
    trainer = GateTrainer(gate, training_streams, arguments.muting_weight)
    if arguments.compile:
        gate.compile(dynamic=False)
        trainer.take_step()
    trainer.train(validation_streams, arguments.output, arguments.seconds, arguments.learning_rate)


if __name__ == "__main__":
    main()
