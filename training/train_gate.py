"""Train the gate on the examples of `build_gate_examples`, on a CPU."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from rtsep.gate.features import BAND_EDGES, BANDS, ENROLLED_SCORES, FEATURE_COUNT, IS_UNENROLLED, REFINER_LOGITS
from training.data.refiner_errors import add_refiner_errors
from training.gate_loss import MUTING_WEIGHT, TERM_NAMES, compute_loss_terms
from training.loop import run_loop
from training.models.gate import Gate
from training.models.layers import load_checkpoint, save_checkpoint
from training.optimizer import Optimizer
from training.options import add_training_arguments, create_parser

LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.1
DROPOUT = 0.0
BATCH_SIZE = 32
CROP_FRAMES = 600
START_SHARE = 0.3  # of the crops begin with their stream, where nothing is known yet
VALIDATION_INTERVAL = 12  # one run of RUN_LENGTH streams in this many is held out
RUN_LENGTH = 16  # consecutive streams share their speakers
AVERAGE_DECAY = 0.99  # per step
# Of an offset to each feature that holds for a whole crop. Without it the gate recognises single streams.
OFFSET_DEVIATIONS = torch.full((FEATURE_COUNT,), 0.04)
OFFSET_DEVIATIONS[BANDS : BANDS + len(BAND_EDGES) - 1] = 0.3
OFFSET_DEVIATIONS[REFINER_LOGITS + 3 : ENROLLED_SCORES] = 0.12
OFFSET_DEVIATIONS[ENROLLED_SCORES : ENROLLED_SCORES + 2] = 0.12


class Examples(NamedTuple):
    features: Tensor  # (streams, frames, FEATURE_COUNT)
    products: Tensor  # (streams, frames, 7)


def load_examples(directory: Path) -> tuple[Examples, Examples]:
    """The training and the validation streams."""
    paths = sorted(directory.glob("*.npz"))
    if not paths:
        raise SystemExit(f"{directory} holds no examples. Make them with `python -m training.build_gate_examples`.")
    columns = [
        pad_sequence([torch.from_numpy(np.load(path)[name]) for path in paths], True) for name in Examples._fields
    ]
    is_validation = torch.tensor([int(p.stem.split("-")[1]) // RUN_LENGTH % VALIDATION_INTERVAL == 1 for p in paths])
    return Examples(*(x[~is_validation] for x in columns)), Examples(*(x[is_validation] for x in columns))


class GateTrainer:
    def __init__(self, gate: Gate, examples: Examples, muting_weight: float = MUTING_WEIGHT) -> None:
        self.muting_weight = muting_weight
        self.gate = gate
        self.average = AveragedModel(gate, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
        self.examples = examples
        self._frame_counts = examples.features.any(-1).sum(1)  # shorter streams are padded with zeros
        self.optimizer = Optimizer(gate, WEIGHT_DECAY, "cpu")
        self.totals = torch.zeros(len(TERM_NAMES))

    def _compute_terms(self, features: Tensor, products: Tensor, dropout: float = 0.0) -> Tensor:
        is_unenrolled = features[:, :1, IS_UNENROLLED] > 0.5
        return compute_loss_terms(self.gate(features, dropout), products, is_unenrolled, self.muting_weight)

    def take_step(self) -> None:
        rows = torch.randint(len(self._frame_counts), (BATCH_SIZE, 1))
        starts = (torch.rand(BATCH_SIZE, 1) * (self._frame_counts[rows] - CROP_FRAMES)).long()
        starts *= torch.rand(BATCH_SIZE, 1) > START_SHARE
        features, products = (x[rows, starts + torch.arange(CROP_FRAMES)].float() for x in self.examples)
        features, products = add_refiner_errors(features, products)
        features += OFFSET_DEVIATIONS * torch.randn(BATCH_SIZE, 1, FEATURE_COUNT)
        terms = self._compute_terms(features, products, DROPOUT)
        self.gate.zero_grad()
        terms.sum().backward()
        self.optimizer.step()
        self.average.update_parameters(self.gate)
        self.totals.add_(terms.detach())

    @torch.no_grad()
    def validate(self, examples: Examples) -> Tensor:
        """The loss terms on whole streams."""
        return self._compute_terms(examples.features.float(), examples.products)

    def train(self, validation: Examples, path: Path, seconds: float, rate: float) -> None:
        def generate_steps() -> Iterator[None]:
            while True:
                self.take_step()
                yield

        def save_and_validate() -> None:
            save_checkpoint(self.average.module, path)
            if len(validation.features):
                terms = self.validate(validation)
                print(f"{'validation':>31}", *(f"{term:7.3f}" for term in (*terms, terms.sum())), flush=True)

        print(len(self.examples.features), "streams; loss terms:", *TERM_NAMES, flush=True)
        run_loop(generate_steps(), self.optimizer, rate, time.time() + seconds, self.totals, save_and_validate)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("examples", type=Path, help="the output directory of build_gate_examples")
    add_training_arguments(parser, LEARNING_RATE, None)
    parser.add_argument("--muting-weight", type=float, default=MUTING_WEIGHT, help="higher mutes less and leaks more")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    gate = load_checkpoint(Gate(), arguments.start) if arguments.start else Gate()
    training, validation = load_examples(arguments.examples)
    trainer = GateTrainer(gate, training, arguments.muting_weight)
    trainer.train(validation, arguments.output, arguments.seconds, arguments.learning_rate)


if __name__ == "__main__":
    main()
