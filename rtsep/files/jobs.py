"""What `rtsep separate` is asked to do."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rtsep.config import Config
from rtsep.io.streams import RawFormat
from rtsep.offline.turns import Turn
from rtsep.samples import Samples
from rtsep.voices.voice import Voice

# The mixture, the results by title, their rate, the turns, the path and the suffix.
type DrawPlot = Callable[[Samples, dict[str, Samples], int, Sequence[Turn], Path, str], None]


@dataclass
class SeparationOptions:
    """What every input of one command shares."""

    targets: dict[str, Voice]  # with none, the first talker is kept
    others: dict[str, Voice]
    config: Config  # its strength is applied once, to the results: stages that each leave a share would add up
    is_offline: bool = False
    finds_speakers: bool = False
    speaker_count: int | None = None
    worker_count: int | None = None  # threads for each offline input
    keeps_channels: bool = False
    has_room_tone: bool = False
    raw_format: RawFormat | None = None  # of pipes, standard output, and files with one of RAW_SUFFIXES
    stream_number: int | None = None  # of the input's audio stream, counted from 1
    draw_plot: DrawPlot | None = None  # required by a job with a plot_path


@dataclass
class SeparationJob:
    input_path: Path
    output_path: Path | None = None
    rest_path: Path | None = None
    split_directory: Path | None = None
    rttm_path: Path | None = None
    labels_path: Path | None = None
    plot_path: Path | None = None
    overwrite: bool = False
    claim_track_path: Callable[[Path], None] = field(default=lambda _: None)  # refuses one that may not be written

    def list_output_paths(self) -> list[Path]:
        """Without the split tracks, whose names are known only once the speakers are found."""
        return list(filter(None, (self.output_path, self.rest_path, self.rttm_path, self.labels_path, self.plot_path)))

    def list_track_paths(self, names: Iterable[str]) -> list[Path]:
        return [self.split_directory / f"{name}.wav" for name in names if self.split_directory]


class SeparationResult(NamedTuple):
    seconds: float
    turns: list[Turn]
    track_names: list[str]  # offline only, as are the next two
    kept_names: list[str]  # of the voices in the output
    found_voices: dict[str, Voice]
