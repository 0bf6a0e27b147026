"""Train one stage of the gate on the examples of `build_gate_examples`, on a CPU."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from rtsep.constants import PRESETS_DIRECTORY
from rtsep.gate.dimensions import FEATURE_COUNT, TRACKER_STAGES, VOICE_FEATURE_COUNT
from rtsep.gate.tracker_features import ENROLLED_SCORE, FRAME_SCORES, SETTINGS, VOICE_LOGITS
from rtsep.gate.voice_features import BAND_FEATURES, EVIDENCE_FEATURES, SELF_RATIO_FEATURE
from training.gate_loss import TERM_NAMES, LossWeights, compute_loss_terms, exempt_accepted_talkers
from training.loop import run_loop
from training.models.gate import Gate, TrackerStage, limit_gains
from training.models.layers import load_checkpoint, save_checkpoint
from training.optimizer import Optimizer
from training.options import add_training_arguments, create_parser

LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.3
DROPOUT = 0.1
START_SHARE = 0.3  # of the crops begin with their stream, where nothing is known yet
VALIDATION_INTERVAL = 12  # one run of RUN_LENGTH streams in this many is held out
RUN_LENGTH = 16  # consecutive streams share their speakers
AVERAGE_DECAY = 0.99  # per step
# Of an offset to each feature that holds for a whole crop. Without it the gate recognises single streams.
OFFSET_DEVIATIONS = torch.full((FEATURE_COUNT,), 0.04)
OFFSET_DEVIATIONS[BAND_FEATURES] = OFFSET_DEVIATIONS[SELF_RATIO_FEATURE] = 0.3
OFFSET_DEVIATIONS[EVIDENCE_FEATURES] = OFFSET_DEVIATIONS[ENROLLED_SCORE] = 0.12
OFFSET_DEVIATIONS[VOICE_LOGITS:FRAME_SCORES] = 0.0

type Examples = list[Tensor]  # a stage's arrays, each with a leading axis of streams


class Stage(NamedTuple):
    batch_size: int
    crop_frames: int = 0  # 0 is whole streams
    array_names: tuple[str, ...] = ("features", "products")
    is_unenrolled: bool = False  # whether it learns from the streams with no target, or from the others
    loss_weights: LossWeights = LossWeights()


STAGES = {
    "voice": Stage(6, array_names=("features", "products", "sources", "enrolled")),  # its memories need whole streams
    "enrolled": Stage(16, 600),
    "unenrolled": Stage(
        10,
        1200,  # a crop must span a greeting and the caller's reply
        is_unenrolled=True,
        loss_weights=LossWeights(muting=1.7, new_muting=0.0, overlap_keeping=2.5, activity=2.0),
    ),
}


def load_examples(directory: Path, stage: str) -> tuple[Examples, Examples]:
    """The stage's training streams and validation streams."""
    settings = STAGES[stage]
    paths = [
        path
        for path in sorted(directory.glob("*.npz"))
        if np.load(path)["features"][0, SETTINGS] == settings.is_unenrolled
    ]
    if not paths:
        raise SystemExit(
            f"{directory} holds no examples for {stage!r}. Make them with `python -m training.build_gate_examples`."
        )
    columns = [
        pad_sequence([torch.from_numpy(np.load(path)[name]) for path in paths], True) for name in settings.array_names
    ]
    if settings.is_unenrolled:
        columns[1] = exempt_accepted_talkers(*columns)
    is_validation = torch.tensor([int(p.stem.split("-")[1]) // RUN_LENGTH % VALIDATION_INTERVAL == 1 for p in paths])
    return [x[~is_validation] for x in columns], [x[is_validation] for x in columns]


class GateTrainer:
    def __init__(self, gate: Gate, stage: str, examples: Examples, muting_weight: float | None = None) -> None:
        weights = STAGES[stage].loss_weights
        self.loss_weights = weights._replace(muting=muting_weight or weights.muting)
        self.gate = gate
        self.stage = stage
        self.average = AveragedModel(gate, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
        self.examples = examples
        self._frame_counts = examples[0].any(-1).sum(1)  # shorter streams are padded with zeros
        self.optimizer = Optimizer(gate.get_submodule(stage), WEIGHT_DECAY, "cpu")
        self.totals = torch.zeros(len(TERM_NAMES))

    def _compute_terms(self, examples: Examples, is_training: bool) -> Tensor:
        features, products, *embeddings = (x.float() for x in examples)
        inputs = features + is_training * OFFSET_DEVIATIONS * torch.randn_like(features[:, :1])
        if self.stage == "voice":
            logits = unlimited_logits = self.gate.voice(inputs[..., :VOICE_FEATURE_COUNT], *embeddings)
        else:
            unlimited_logits = self.gate.get_submodule(self.stage)(inputs, is_training * DROPOUT)
            logits = limit_gains(unlimited_logits, features, self.stage)
        return compute_loss_terms(logits, unlimited_logits, features, products, self.loss_weights)

    def _draw_batch(self) -> Examples:
        crop_count, crop_frames, *_ = STAGES[self.stage]
        rows = torch.randint(len(self._frame_counts), (crop_count, 1))
        if not crop_frames:
            return [x[rows[:, 0]] for x in self.examples]
        starts = (torch.rand(crop_count, 1) * (self._frame_counts[rows] - crop_frames)).long()
        starts *= torch.rand(crop_count, 1) > START_SHARE
        return [x[rows, starts + torch.arange(crop_frames)] for x in self.examples]

    def take_step(self) -> None:
        terms = self._compute_terms(self._draw_batch(), is_training=True)
        self.gate.zero_grad()
        terms.sum().backward()
        self.optimizer.step()
        self.average.update_parameters(self.gate)
        self.totals.add_(terms.detach())

    @torch.no_grad()
    def validate(self, examples: Examples) -> Tensor:
        """The loss terms on whole streams."""
        return self._compute_terms(examples, is_training=False)

    def train(self, validation: Examples, path: Path, seconds: float, rate: float) -> None:
        def generate_steps() -> Iterator[None]:
            while True:
                self.take_step()
                yield

        def save_and_validate() -> None:
            save_checkpoint(self.average.module, path)
            if len(validation[0]):
                terms = self.validate(validation)
                print(f"{'validation':>31}", *(f"{term:7.3f}" for term in (*terms, terms.sum())), flush=True)

        print(len(self.examples[0]), "streams; loss terms:", *TERM_NAMES, flush=True)
        run_loop(generate_steps(), self.optimizer, rate, time.time() + seconds, self.totals, save_and_validate)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("examples", type=Path, help="the output directory of build_gate_examples")
    add_training_arguments(parser, LEARNING_RATE, None)
    parser.add_argument("--muting-weight", type=float, help="higher mutes less and leaks more; by default, the stage's")
    parser.add_argument("--stage", choices=STAGES, required=True, help="the others stay as they are")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    gate = load_checkpoint(Gate(), arguments.start or PRESETS_DIRECTORY / "gate.npz")
    if arguments.stage in TRACKER_STAGES and not arguments.start:
        gate.set_submodule(arguments.stage, TrackerStage())
    training, validation = load_examples(arguments.examples, arguments.stage)
    trainer = GateTrainer(gate, arguments.stage, training, arguments.muting_weight)
    trainer.train(validation, arguments.output, arguments.seconds, arguments.learning_rate)


if __name__ == "__main__":
    main()
