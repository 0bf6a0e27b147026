"""The command-line options that the training programs share, and the data that they name."""

import argparse
from pathlib import Path

import torch

from rtsep.voices.background import load_background_voice
from training.data.audio_files import is_held_out
from training.data.augment import Augmenter
from training.data.corpus import Corpus, read_speakers
from training.data.talkers import GROUP_SIZE, TalkerFactory
from training.models.gmm import convert_voice

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seconds", type=float, required=True, help="running time, after loading and compilation")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("speakers", type=Path, help="a directory with one subdirectory of recordings per speaker")
    parser.add_argument("noises", type=Path, help="a directory of noise recordings")
    parser.add_argument("rooms", type=Path, help="a directory of impulse responses")


def add_conversation_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--short", action="store_true", help="12 s calls with one hard event each, instead of 32 s")
    parser.add_argument("--unenrolled-share", type=float, default=0.3, help="of the calls have no enrolled target")


def add_training_arguments(parser: argparse.ArgumentParser, learning_rate: float, start_path: Path | None) -> None:
    parser.add_argument("output", type=Path, help="the .npz checkpoint to write; it is replaced every 20 s")
    parser.add_argument("--start", type=Path, default=start_path, help="a checkpoint to continue from")
    parser.add_argument("--learning-rate", type=float, default=learning_rate, help="its peak")


def load_data(arguments: argparse.Namespace, device: str) -> tuple[Corpus, Corpus | None, Augmenter]:
    """The training speakers, the held-out speakers if there are any, and the augmenter."""
    torch.manual_seed(arguments.seed)
    speakers = read_speakers(arguments.speakers)
    training = [speaker for speaker in speakers if not is_held_out(speaker.name)]
    held_out = [speaker for speaker in speakers if is_held_out(speaker.name)]
    if len(training) < GROUP_SIZE:
        raise SystemExit(f"{arguments.speakers} has {len(training)} training speakers; expected {GROUP_SIZE} or more.")
    augmenter = Augmenter(arguments.noises, arguments.rooms, device)
    return Corpus(training, device), Corpus(held_out, device) if held_out else None, augmenter


def create_talker_factory(arguments: argparse.Namespace, device: str) -> TalkerFactory:
    corpus, _, augmenter = load_data(arguments, device)
    return TalkerFactory(corpus, augmenter, convert_voice(load_background_voice(), device))
