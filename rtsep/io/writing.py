"""Write audio in the format that a file name's suffix selects."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from io import FileIO
from pathlib import Path

from rtsep.atomic import replace_atomically
from rtsep.errors import RtsepError
from rtsep.io.encoders.codecs import ENCODED_SUFFIXES, LOSSLESS_FORMATS, VIDEO_FORMATS, WriteSamples, open_encoder
from rtsep.io.encoders.wav_writer import WavWriter
from rtsep.io.streams import STANDARD_STREAM, AudioLayout, RawFormat

SUFFIXES = (".wav", *ENCODED_SUFFIXES)
LOSSLESS_SUFFIXES = (".wav", *LOSSLESS_FORMATS)
VIDEO_SUFFIXES = tuple(VIDEO_FORMATS)
_MAX_CHANNEL_COUNTS = {".mp3": 2, ".ogg": 2, ".opus": 2}  # libsndfile would not reorder surround channels for Ogg
_MAX_SURROUND_CHANNELS = 8


def check_format(path: Path, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    if path != STANDARD_STREAM and path.suffix.lower() not in suffixes:
        raise RtsepError(f"Cannot write {path} in the format its name asks for. End it with {', '.join(suffixes)}.")


def check_channel_count(path: Path, channel_count: int) -> None:
    suffix = path.suffix.lower()
    max_count = _MAX_CHANNEL_COUNTS.get(suffix, _MAX_SURROUND_CHANNELS)
    if path != STANDARD_STREAM and suffix != ".wav" and channel_count > max_count:
        raise RtsepError(
            f"{path} can hold {max_count} channels, and the input has {channel_count}. "
            "Write .wav, or leave out --keep-channels."
        )


@contextmanager
def open_writer_in_place(
    path: Path, suffix: str, rate: int, sample_type: str, raw_format: RawFormat | None = None, channel_count: int = 1
) -> Iterator[WriteSamples]:
    """Write directly to `path`, which keeps what was written if the process dies. `-` is WAV, or `raw_format`."""
    with ExitStack() as stack:
        if path == STANDARD_STREAM:
            file = stack.enter_context(FileIO(sys.stdout.fileno(), "w", closefd=False))
            writer = WavWriter(
                file, rate, raw_format.sample_type if raw_format else sample_type, not raw_format, channel_count
            )
            yield stack.enter_context(closing(writer)).write
        elif suffix == ".wav":
            file = stack.enter_context(FileIO(path, "w"))
            yield stack.enter_context(closing(WavWriter(file, rate, sample_type, True, channel_count))).write
        else:
            yield stack.enter_context(open_encoder(path, suffix, AudioLayout(rate, sample_type, channel_count)))


def stage_output(path: Path, overwrite: bool) -> AbstractContextManager[Path]:
    """As `replace_atomically`, except that `-` stands for itself."""
    return nullcontext(path) if path == STANDARD_STREAM else replace_atomically(path, overwrite=overwrite)


@contextmanager
def open_writer(path: Path, rate: int, sample_type: str = "int16", *, overwrite: bool = True) -> Iterator[WriteSamples]:
    """Write a file that gets its name only once it is complete."""
    check_format(path)
    with (
        stage_output(path, overwrite) as partial_path,
        open_writer_in_place(partial_path, path.suffix.lower(), rate, sample_type) as write,
    ):
        yield write
