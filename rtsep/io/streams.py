"""The types that the readers and writers share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rtsep.constants import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from rtsep.errors import RtsepError
from rtsep.samples import Samples

STANDARD_STREAM = Path("-")
FILE_BLOCK_SAMPLES = 1 << 16  # of all channels together
PIPE_BLOCKS_PER_SECOND = 100
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
OGG_PAGE_HEADER_BYTES = 27  # the last is the length of the table of segment sizes that follows


class RawFormat(NamedTuple):
    """The layout of little-endian samples with no header."""

    rate: int
    channel_count: int
    sample_type: str  # "int16" or "float32"


class AudioLayout(NamedTuple):
    """What a writer is given."""

    rate: int
    sample_type: str  # "int16", "int24" or "float32"
    channel_count: int = 1


@dataclass
class AudioStream:
    rate: int
    channels: int
    duration_seconds: float | None  # an estimate, for progress bars
    sample_type: str  # the output type that holds the samples without loss: "int16", "int24" or "float32"
    blocks: Iterator[Samples]
    warnings: dict[str, str] = field(default_factory=dict)  # one message per kind, updated while `blocks` is consumed
    has_video: bool = False


def is_stream(path: Path) -> bool:
    """Whether `path` can be read only once: standard input, a pipe or a device."""
    return path == STANDARD_STREAM or (path.exists() and not path.is_file() and not path.is_dir())


def validate_layout(path: Path, rate: int, channel_count: int) -> None:
    if not (MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE and 1 <= channel_count <= MAX_CHANNELS):
        raise RtsepError(
            f"{path} has {channel_count} channels at {rate} Hz. "
            f"Convert it to at most {MAX_CHANNELS} channels at {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz."
        )


def validate_stream_number(path: Path, stream_number: int | None, track_count: int) -> None:
    if stream_number is not None and not 1 <= stream_number <= track_count:
        raise RtsepError(f"{path} has no audio track {stream_number}. Give --track a number from 1 to {track_count}.")


def format_time(seconds: float) -> str:
    minutes, whole_seconds = divmod(int(seconds), 60)
    return f"{seconds:.2f} s ({minutes}:{whole_seconds:02})"


def describe_truncation(actual_seconds: float, declared_seconds: float) -> str:
    return f"the audio ends at {format_time(actual_seconds)}, but the header declares {declared_seconds:.2f} s."
