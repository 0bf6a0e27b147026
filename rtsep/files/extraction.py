"""The two ways in which a recording becomes results: as a stream, or offline with a track for each speaker.

Both turn blocks (rows, samples), whose first row is the mono mixture, into the same blocks with rows added: the kept
voices together, and then each track, if there are any. They work at full strength.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from rtsep.api import Separator
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.files.jobs import SeparationOptions
from rtsep.files.turns import TurnDetector
from rtsep.offline.turns import Turn, find_turns
from rtsep.samples import Samples
from rtsep.voices.background import is_background_voice
from rtsep.voices.voice import Voice

FIRST_SPEAKER_NAME = "speaker-1"


def _process_and_detect_turns(separator: Separator, samples: Samples, detector: TurnDetector, position: int) -> Samples:
    """As `separator.process`, passing the presence after each hop to `detector`. `position` is that of samples[0]."""
    outputs = [samples[:0]]
    hop_samples = separator.sample_rate * HOP_SAMPLES // SAMPLE_RATE
    for offset in range(0, len(samples), hop_samples):
        outputs.append(separator.process(samples[offset : offset + hop_samples]))
        frame_center = position + offset + len(outputs[-1]) - separator.latency_samples / 2
        detector.add(max(frame_center, 0) / separator.sample_rate, separator.presence)
    return np.concatenate(outputs)


def _extract_into_last_row(
    blocks: Iterable[Samples], separator: Separator, detector: TurnDetector | None
) -> Iterator[Samples]:
    """Add to the last row the separator's output for the mixture minus that row, with its latency removed.

    Several targets can share the row: each separates the residual of the previous ones, so nothing is added twice.
    """
    pending = None
    skipped_samples = separator.latency_samples
    position = 0
    for block in chain(blocks, [None]):
        if block is None:
            output = separator.flush()
        else:
            residual = block[0] - block[-1]
            if detector:
                output = _process_and_detect_turns(separator, residual, detector, position)
            else:
                output = separator.process(residual)
            pending = block if pending is None else np.hstack([pending, block])
            position += len(residual)
        aligned_output = output[skipped_samples:]
        skipped_samples = max(skipped_samples - len(output), 0)
        if pending is not None:
            completed = pending[:, : len(aligned_output)]
            pending = pending[:, len(aligned_output) :]
            completed[-1] += aligned_output
            yield completed


class StreamingExtraction:
    """With the live latency. It has no tracks."""

    def __init__(self, options: SeparationOptions, sample_rate: int, detects_turns: bool) -> None:
        self.track_names: list[str] = []
        self._options = options
        self._sample_rate = sample_rate
        self._targets: Mapping[str, Voice | None] = options.targets or {FIRST_SPEAKER_NAME: None}
        self._detectors = {name: TurnDetector(name) for name in self._targets if detects_turns}

    def separate_blocks(self, blocks: Iterable[Samples]) -> Generator[Samples]:
        options = self._options
        stages: Iterator[Samples] = (np.vstack([block, np.zeros_like(block[0])]) for block in blocks)
        for name, target in self._targets.items():
            separator = Separator(target, options.others.values(), self._sample_rate, **options.separator_options)
            stages = _extract_into_last_row(stages, separator, self._detectors.get(name))
        yield from stages

    def list_turns(self, duration_seconds: float) -> list[Turn]:
        return sorted(Turn(*span, name) for name, detector in self._detectors.items() for span in detector.get_spans())


class OfflineExtraction:
    """With look-ahead. `read_mono_blocks` starts a pass over the recording, to find its speakers."""

    def __init__(
        self, options: SeparationOptions, sample_rate: int, read_mono_blocks: Callable[[], Iterable[Samples]]
    ) -> None:
        from rtsep.offline.tracks.separation import MultitrackSeparator

        voices = options.targets | {
            name: voice for name, voice in options.others.items() if not is_background_voice(voice)
        }
        if options.finds_speakers:
            from rtsep.offline.speakers.discovery import find_speakers

            voices = find_speakers(read_mono_blocks, sample_rate, options.speaker_count, voices)
        self._names = list(voices)
        kept_names = list(options.targets) or [name for name in voices if name not in options.others][:1]
        self._is_kept = np.isin(self._names, kept_names)
        self.track_names = self._names if options.finds_speakers else kept_names
        self._separator = MultitrackSeparator(
            list(voices.values()), sample_rate, options.separator_options, options.finds_speakers, options.worker_count
        )

    def separate_blocks(self, blocks: Iterable[Samples]) -> Generator[Samples]:
        for block in self._separator.separate_blocks(blocks):
            inputs, tracks = np.vsplit(block, [-len(self._names)])
            yield np.vstack([inputs, tracks.sum(0, where=self._is_kept[:, None]), tracks[: len(self.track_names)]])

    def list_turns(self, duration_seconds: float) -> list[Turn]:
        powers = self._separator.get_audible_powers()[: len(self.track_names)]
        return find_turns(self.track_names, powers, duration_seconds)
