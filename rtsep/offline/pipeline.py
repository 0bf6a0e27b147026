"""The offline pipeline: find or adapt the voices, separate a track for each, and list their turns."""

import os
from collections.abc import Generator, Iterable, Mapping
from functools import partial

import numpy as np

from rtsep.config import Config
from rtsep.errors import RtsepError
from rtsep.offline.speakers.adaptation import adapt_voices
from rtsep.offline.speakers.discovery import ReadBlocks, find_speakers
from rtsep.offline.tracks.separation import MultitrackSeparator
from rtsep.offline.turns import Turn, find_turns
from rtsep.samples import Samples
from rtsep.voices.background import is_background_voice
from rtsep.voices.voice import Voice

MAX_WORKERS = 4  # each holds a chunk in memory


class OfflinePipeline:
    """Separates one recording at full strength.

    config: its voices are not used. targets, others: the known voices by name.
    read_blocks: starts a pass over the mono recording, to find its speakers. With None, only `targets` get tracks.
    """

    def __init__(
        self,
        config: Config,
        sample_rate: int,
        targets: Mapping[str, Voice],
        others: Mapping[str, Voice],
        read_blocks: ReadBlocks | None = None,
        speaker_count: int | None = None,
        worker_count: int | None = None,
    ) -> None:
        worker_count = worker_count or min(os.process_cpu_count() or 1, MAX_WORKERS)
        model = config.speaker_model
        known = {**targets, **{name: voice for name, voice in others.items() if not is_background_voice(voice)}}
        speakers = read_blocks and find_speakers(read_blocks, sample_rate, model, speaker_count, known, worker_count)
        if not (speakers or known):
            raise RtsepError(
                "Found no speaker: nobody speaks alone for 2 s or more. Enrol a voice, and give it as a target."
            )
        self.found_voices = speakers.voices if speakers else {}  # as learnt from the recording
        # A known voice that matches no speaker gets an empty track.
        self.voices = self.found_voices | {name: known[name] for name in known if name not in self.found_voices}
        self.kept_names = list(targets) or [name for name in self.voices if name not in others][:1]
        self.track_names = list(self.voices) if read_blocks else self.kept_names
        self._separator = MultitrackSeparator(
            config,
            list((self.found_voices or known).values()),
            sample_rate,
            speakers.identity if speakers else partial(adapt_voices, model=model),
            worker_count,
        )

    def separate_blocks(self, blocks: Iterable[Samples]) -> Generator[Samples]:
        """Add rows to blocks (rows, samples) whose first is the mixture: the kept voices' sum, and then each track."""
        separated_count = len(self.found_voices or self.voices)
        is_kept = np.isin(list(self.voices), self.kept_names)[:, None]
        for block in self._separator.separate_blocks(blocks):
            inputs, tracks = np.vsplit(block, [-separated_count])
            tracks = np.pad(tracks, ((0, len(self.voices) - separated_count), (0, 0)))
            yield np.vstack([inputs, tracks.sum(0, where=is_kept), tracks[: len(self.track_names)]])

    def list_turns(self, duration_seconds: float) -> list[Turn]:
        """Call once `separate_blocks` is exhausted."""
        powers = dict(zip(self.track_names, self._separator.get_audible_powers(), strict=False))
        return find_turns(powers, duration_seconds)
