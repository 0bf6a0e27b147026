"""Separate a recording as a stream, with the interface of `OfflinePipeline`."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from rtsep.config import Config
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.engine import Engine, process
from rtsep.offline.turns import Turn, TurnDetector
from rtsep.samples import Samples
from rtsep.voices.voice import Voice

FIRST_SPEAKER_NAME = "speaker-1"


def _process_block(engine: Engine, samples: Samples, detector: TurnDetector | None) -> Samples:
    """The engine's next output. `detector` gets the presence after each hop."""
    front_end = engine.front_end
    output = np.empty_like(samples)
    part_samples = front_end.sample_rate * HOP_SAMPLES // SAMPLE_RATE if detector else max(len(samples), 1)
    for offset in range(0, len(samples), part_samples):
        process(engine, samples[offset : offset + part_samples], output[offset : offset + part_samples])
        if detector:
            frame_center = front_end.input_sample_count - engine.latency_samples / 2
            detector.add_presence(max(frame_center, 0) / front_end.sample_rate, engine.presence)
    return output


def _extract_into_last_row(
    blocks: Iterable[Samples], engine: Engine, detector: TurnDetector | None
) -> Iterator[Samples]:
    """Add to the last row the engine's output for the mixture minus that row, with its latency removed.

    Several targets can share the row: each separates the residual of the previous ones, so nothing is added twice.
    """
    pending = None
    skipped_samples = engine.latency_samples
    for block in chain(blocks, [None]):
        if block is None:
            output = _process_block(engine, np.full(engine.latency_samples, np.nan, np.float32), None)
        else:
            output = _process_block(engine, block[0] - block[-1], detector)
            pending = block if pending is None else np.hstack([pending, block])
        aligned_output = output[skipped_samples:]
        skipped_samples = max(skipped_samples - len(output), 0)
        if pending is not None:
            completed = pending[:, : len(aligned_output)]
            pending = pending[:, len(aligned_output) :]
            completed[-1] += aligned_output
            yield completed


class StreamingPipeline:
    """With the live latency. It works at full strength, and has no tracks."""

    def __init__(self, config: Config, sample_rate: int, targets: Mapping[str, Voice], detects_turns: bool) -> None:
        self.track_names: list[str] = []
        self.kept_names: list[str] = []
        self.found_voices: dict[str, Voice] = {}
        self._config = replace(config, strength=1.0)
        self._sample_rate = sample_rate
        self._targets = targets or {FIRST_SPEAKER_NAME: config.target}
        self._detectors = {name: TurnDetector(name) for name in self._targets if detects_turns}

    def separate_blocks(self, blocks: Iterable[Samples]) -> Generator[Samples]:
        """Add the targets' sum as a row to blocks (rows, samples) whose first is the mixture."""
        stages: Iterator[Samples] = (np.vstack([block, np.zeros_like(block[0])]) for block in blocks)
        for name, target in self._targets.items():
            engine = Engine(replace(self._config, target=target), self._sample_rate)
            stages = _extract_into_last_row(stages, engine, self._detectors.get(name))
        yield from stages

    def list_turns(self, duration_seconds: float) -> list[Turn]:
        return sorted(turn for detector in self._detectors.values() for turn in detector.list_turns(duration_seconds))
