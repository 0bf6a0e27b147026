"""Train the speaker encoder's network to match two clips of one speaker."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.speaker.dimensions import ENCODER_BLOCK_COUNT, ENCODER_WIDTH
from training.data.speaker_pairs import Examples, generate_examples
from training.loop import prefetch, run_loop
from training.models.layers import load_checkpoint, save_checkpoint
from training.models.speaker_encoder import SpeakerEncoder
from training.optimizer import Optimizer, capture_graph
from training.options import DEVICE, add_data_arguments, add_training_arguments, create_parser, load_data
from training.verification import Trials

LEARNING_RATE = 2.2e-3
WEIGHT_DECAY = 0.1
LOGIT_SCALE = 18.0
MARGIN = 0.1
IGNORED_LABEL = -100
BATCHES_PER_CHUNK = 12 if DEVICE == "cuda" else 1


def compute_loss_terms(embedding: Tensor, is_dominant: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy of picking a clip's partner from the batch: from each step, and from the clip's mean embedding."""
    pooled = F.normalize((embedding * is_dominant[..., None]).sum(1) + 1e-6)
    row = torch.arange(len(classes), device=classes.device)
    partner = row ^ 1
    is_partner = row == partner[:, None]
    is_valid = is_dominant.sum(1) > 5
    has_pair = is_valid & is_valid[partner]
    bias = torch.where((classes[:, None] == classes) & ~is_partner, -1e4, 0.0)
    step_logits = LOGIT_SCALE * embedding @ pooled.T + bias[:, None]
    step_labels = torch.where((is_dominant > 0) & has_pair[:, None], partner[:, None], IGNORED_LABEL)
    clip_logits = LOGIT_SCALE * (pooled @ pooled.T - MARGIN * is_partner) + bias
    step_loss = F.cross_entropy(step_logits.flatten(0, 1), step_labels.flatten())
    return torch.stack([step_loss, F.cross_entropy(clip_logits, torch.where(has_pair, partner, IGNORED_LABEL))])


class EncoderTrainer:
    """On a GPU a step is one CUDA graph, so each batch is copied into the same tensors."""

    def __init__(self, encoder: SpeakerEncoder, examples: Examples, batch_size: int) -> None:
        self.encoder = encoder.train()
        self.optimizer = Optimizer(encoder, WEIGHT_DECAY, DEVICE)
        self.totals = torch.zeros(2, device=DEVICE)
        self.batch = Examples(*(x[:batch_size].clone() for x in examples))
        self.states = torch.zeros(batch_size, ENCODER_BLOCK_COUNT, ENCODER_WIDTH, device=DEVICE)
        self._forward = torch.compile(self._compute_terms, dynamic=False, disable=DEVICE != "cuda")
        self.take_step = capture_graph(self._take_step) if DEVICE == "cuda" else self._take_step

    def _compute_terms(self) -> tuple[Tensor, Tensor]:
        embedding, final_states = self.encoder(self.batch.mel_power, self.states)
        return compute_loss_terms(embedding, self.batch.is_dominant, self.batch.classes), final_states

    def _take_step(self) -> None:
        self.encoder.zero_grad()
        terms, final_states = self._forward()
        terms.sum().backward()
        self.optimizer.step()
        with torch.no_grad():  # half the clips start in another speaker's state. Unshuffled, it would reveal the pairs
            is_carried = torch.rand(len(self.states), 1, 1, device=DEVICE) < 0.5
            rows = torch.rand(len(self.states), device=DEVICE).argsort()
            self.states.copy_((final_states.nan_to_num(0, 0, 0) * is_carried)[rows])
            self.totals.add_(terms)

    def _generate_steps(self, chunks: Iterator[Examples]) -> Iterator[None]:
        for chunk in prefetch(chunks):
            for batch in zip(*(x.split(len(self.states)) for x in chunk), strict=True):
                torch._foreach_copy_(list(self.batch), batch)
                self.take_step()
                yield

    def train(self, chunks: Iterator[Examples], trials: Trials | None, path: Path, seconds: float, rate: float) -> None:
        def save_and_validate() -> None:
            save_checkpoint(self.encoder, path)
            if trials:
                print(trials.describe_errors(self.encoder.eval()), flush=True)
                self.encoder.train()

        steps = self._generate_steps(chunks)
        run_loop(steps, self.optimizer, rate, time.time() + seconds, self.totals, save_and_validate)


def main() -> None:
    parser = create_parser(__doc__)
    add_data_arguments(parser)
    add_training_arguments(parser, LEARNING_RATE, None)
    parser.add_argument("--batch-size", type=int, default=512, help="clips per step; an even number")
    arguments = parser.parse_args()
    corpus, held_out, augmenter = load_data(arguments, DEVICE)
    encoder = (load_checkpoint(SpeakerEncoder(), arguments.start) if arguments.start else SpeakerEncoder()).to(DEVICE)
    chunks = generate_examples(corpus, augmenter, encoder.mel_matrix, BATCHES_PER_CHUNK * arguments.batch_size)
    trainer = EncoderTrainer(encoder, next(chunks), arguments.batch_size)
    trials = Trials(held_out, augmenter) if held_out else None
    trainer.train(chunks, trials, arguments.output, arguments.seconds, arguments.learning_rate)


if __name__ == "__main__":
    main()
