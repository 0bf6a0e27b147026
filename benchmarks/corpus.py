"""The benchmarks' speech, and their tables."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

import rtsep
from rtsep.constants import SAMPLE_RATE
from rtsep.io.reading import read_recording
from rtsep.samples import Samples


@cache
def load_speech(path: Path) -> Samples:
    """Without DC, and at one level."""
    x = read_recording(path)[0]
    return (x - x.mean()) * (0.04 / x.std())


@cache
def enroll_voice(path: Path, components: int = 64) -> rtsep.Voice:
    return rtsep.enroll(load_speech(path), SAMPLE_RATE, components)


class Corpus:
    def __init__(self, directory: Path, scratch_directory: Path) -> None:
        self.directory = directory
        self.scratch_directory = scratch_directory
        self.speakers = sorted((directory / "dev").iterdir())

    def list_pairs(self) -> list[tuple[Path, Path]]:
        """Each talker with another, of the same sex and of the other by turns. These are not the scorecard's."""
        half = len(self.speakers) // 2
        return [
            (speaker, self.speakers[(i // half + i % 2) % 2 * half + (i + 3) % half])
            for i, speaker in enumerate(self.speakers)
        ]

    def create_conversation(self, seconds: float) -> tuple[rtsep.Voice, Samples]:
        """A voice, and a mixture that holds it."""
        speaker, other = self.list_pairs()[1]
        parts = [np.resize(load_speech(p / "test-2.flac"), int(seconds * SAMPLE_RATE)) for p in (speaker, other)]
        return enroll_voice(speaker / "enrol.flac"), parts[0] + parts[1]


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{c:.2f}" if isinstance(c, float | np.floating) else str(c) for c in cells) + " |",
        flush=True,
    )


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def format_mean_and_worst(values: Iterable[float]) -> str:
    scores = list(values)
    return f"{np.mean(scores):.1f} ({min(scores):.1f})"
