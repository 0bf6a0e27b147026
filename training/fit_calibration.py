"""Fit the logistic regressions that turn one speaker model's scores into log odds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import rtsep
from rtsep.config import resolve_speaker_model
from rtsep.constants import HOP_SAMPLES
from rtsep.nn.checkpoint import open_checkpoint
from rtsep.speaker.models import SpeakerModel
from rtsep.tracker.calibration import get_calibration_name
from rtsep.tracker.history import SEGMENT_SECONDS, Records
from rtsep.tracker.segments import SEGMENT_FRAMES
from rtsep.tracker.talkers import VOICE_FIELDS, compare_stretches
from rtsep.tracker.verifier import Verifier
from rtsep.voices.voice import Voice
from training.checkpoints import write_checkpoint
from training.data.conversations import TARGET, Conversation
from training.options import add_conversation_arguments, create_parser
from training.tracked_streams import compute_hop_powers, generate_enrolled_conversations

RIDGE = 0.005  # on the standardised terms
MAX_OTHER_SHARE, MIN_TARGET_SHARE = 0.2, 0.6  # of a window's power. Windows between the two are left out
MIN_SOLO_SHARE = 0.8
PAIRS_PER_STREAM = 60
# Overruling the voice stage can mute a target whose sound has changed. A target's window that it kept whole counts
# this many nats more, with the bundled model and with a pretrained one.
KEPT_TARGET_NATS = (1.6, 0.6)

type Example = tuple[NDArray[np.floating], bool, float]  # the terms, the label and the weight


class Stream(NamedTuple):
    records: Records
    shares: NDArray[np.float64]  # (windows, sources): of each window's power. The target's two sources are added
    target: Voice | None
    others: list[Voice]


def compute_window_shares(records: Records, segment_powers: NDArray[np.float64]) -> NDArray[np.float64]:
    numbers = records["number"]
    powers = ((records["first_number"][:, None] <= numbers) & (numbers <= numbers[:, None])) @ segment_powers + 1e-20
    powers[:, TARGET] += powers[:, 3]
    powers[:, 3] = 0
    return powers / powers.sum(1, keepdims=True)


def record_stream(conversation: Conversation, target: Voice | None, others: list[Voice], model: SpeakerModel) -> Stream:
    separator = rtsep.Separator(target, others, speaker_model=model.name)
    worker = separator._engine.tracker_worker
    assert worker
    hop_powers = compute_hop_powers(conversation.sources)
    records = [worker.tracker.records]
    segment_powers: list[NDArray[np.float32]] = []
    for frame, hop in enumerate(conversation.mixture.reshape(-1, HOP_SAMPLES)):
        separator.process(hop)
        if separator._engine.frame_tracker.queue.written_count > len(segment_powers):
            worker.process_segments()
            records.append(worker.tracker.records[-1:].copy())
            segment_powers.append(hop_powers[:, max(frame - SEGMENT_FRAMES, 0) : frame].sum(1))
    joined = np.concatenate(records)
    return Stream(
        joined, compute_window_shares(joined, np.reshape(segment_powers, (-1, len(hop_powers)))), target, others
    )


def list_verifier_examples(stream: Stream, target: Voice, model: SpeakerModel) -> Iterator[Example]:
    """Each window as it is judged when it ends."""
    verifier = Verifier(target, stream.others, model)
    for index, share in enumerate(stream.shares[:, TARGET]):
        if not MAX_OTHER_SHARE < share < MIN_TARGET_SHARE:
            is_target = share > MAX_OTHER_SHARE
            weight = np.exp(is_target * KEPT_TARGET_NATS[model.is_pretrained] * stream.records["kept_share"][index])
            yield verifier.compute_terms(stream.records[: index + 1])[-1], is_target, weight


def _pool_windows(records: Records) -> Records:
    pooled = records[:1].copy()
    pooled["seconds"] += (len(records) - 1) * SEGMENT_SECONDS
    for field in VOICE_FIELDS:
        pooled[field] = records[field].mean(0)
    return pooled


def list_pair_examples(stream: Stream, random: np.random.Generator) -> Iterator[Example]:
    """Two stretches of the stream, each of one talker's windows."""
    groups = [group for shares in stream.shares.T[:3] if len(group := stream.records[shares > MIN_SOLO_SHARE])]
    for _ in range(PAIRS_PER_STREAM if groups else 0):
        indices = random.integers(len(groups), size=2)
        first, second = (
            groups[index][random.integers(len(groups[index])) :][: random.choice([1, 1, 2, 4, 8, 16, 32])]
            for index in indices
        )
        if first["number"][-1] < second["first_number"][0]:
            yield compare_stretches(*map(_pool_windows, (first, second)))[0, 0], bool(indices[0] == indices[1]), 1.0


def fit_regression(examples: Sequence[Example]) -> NDArray[np.float64]:
    """By Newton's method, as if the two classes were equally common."""
    terms, labels, weights = map(np.array, zip(*examples, strict=True))
    weights = 0.5 * weights / np.where(labels, labels.sum(), (~labels).sum())
    penalty = RIDGE * terms.var(0) + 1e-7
    coefficients = np.zeros(terms.shape[1])
    for _ in range(20):
        probabilities = expit(terms @ coefficients)
        hessian = terms.T * (weights * probabilities * (1 - probabilities)) @ terms + np.diag(penalty)
        coefficients -= np.linalg.solve(
            hessian, terms.T @ (weights * (probabilities - labels)) + penalty * coefficients
        )
    print(f"{len(labels)} examples; error {weights @ ((terms @ coefficients > 0) != labels) / weights.sum():.1%}")
    return coefficients


def fit_calibrations(streams: Sequence[Stream], model: SpeakerModel) -> dict[str, NDArray[np.float64]]:
    random = np.random.default_rng(0)
    examples = {"pair": [example for stream in streams for example in list_pair_examples(stream, random)]}
    for stream in streams:
        if target := stream.target:
            examples.setdefault("enrolled", []).extend(list_verifier_examples(stream, target, model))
            if not model.is_pretrained:
                examples.setdefault("spectral", []).extend(
                    list_verifier_examples(stream, replace(target, embedding=None), model)
                )
    return {get_calibration_name(model, kind): fit_regression(rows) for kind, rows in examples.items()}


def main() -> None:
    parser = create_parser(__doc__)
    add_conversation_arguments(parser)
    parser.add_argument("output", type=Path, help="the .npz file to write; it keeps the other model's weights")
    parser.add_argument("--speaker-model", required=True, help="an ONNX file, or bundled")
    arguments = parser.parse_args()
    model = resolve_speaker_model(arguments.speaker_model)
    streams = [record_stream(*item, model) for item in generate_enrolled_conversations(arguments, model.name)]
    previous = open_checkpoint("calibration.npz", "RTSEP_CALIBRATION").arrays
    write_checkpoint(arguments.output, previous | fit_calibrations(streams, model))


if __name__ == "__main__":
    main()
