"""Read a recording as mono samples on a full scale of 1, whatever its channels and scale."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np

from rtsep.errors import RtsepError
from rtsep.io.decoders.selection import open_decoder
from rtsep.io.streams import STANDARD_STREAM, AudioStream, RawFormat, is_stream
from rtsep.samples import Downmixer, Samples

# What counts as a recording inside a directory. A file given by itself may have any name.
RECORDING_SUFFIXES = frozenset(
    ".wav .wave .bwf .w64 .rf64 .aif .aiff .aifc .caf .au .snd .sph .nist .voc .flac .wv .ape .tta .tak .shn .dsf .dff "
    ".mp1 .mp2 .mp3 .mpa .mpga .aac .adts .m4a .m4b .m4r .f4a .ogg .oga .opus .spx .weba .mka .wma .amr .awb .3ga .gsm "
    ".ac3 .eac3 .ec3 .dts .mpc .ra .oma .qcp .dss "
    ".mp4 .m4v .f4v .mov .qt .mkv .webm .avi .3gp .3g2 .3gpp .flv .ts .mts .m2ts .m2t .mpg .mpeg .vob .mxf .ogv .ogx "
    ".wmv .asf .dv .rm .rmvb .nut".split()
)
_MAX_LISTED_NAMES = 3

_logger = logging.getLogger(__name__)


def find_recordings(path: Path, excluded_directory: Path | None = None) -> list[Path]:
    """The file itself, or the recordings anywhere under a directory. Logs a warning that counts the other files."""
    if not path.is_dir():
        return [path]
    recordings: list[Path] = []
    skipped_paths = []
    excluded_path = excluded_directory and excluded_directory.resolve()
    for directory, directory_names, file_names in path.walk(on_error=lambda e: skipped_paths.append(Path(e.filename))):
        directory_names[:] = [name for name in directory_names if (directory / name).resolve() != excluded_path]
        for name in file_names:
            file_path = directory / name
            has_recording_name = file_path.suffix.lower() in RECORDING_SUFFIXES and not name.startswith(".")
            (recordings if has_recording_name and file_path.is_file() else skipped_paths).append(file_path)
    if not recordings:
        raise RtsepError(f"The directory {path} holds no recordings. Name a directory of audio files, or the files.")
    if skipped_paths:
        _logger.warning(
            "%s: skipped %d of %d files as not recordings (%s%s). Name a file to read it anyway.",
            path,
            len(skipped_paths),
            len(skipped_paths) + len(recordings),
            ", ".join(str(skipped.relative_to(path)) for skipped in sorted(skipped_paths)[:_MAX_LISTED_NAMES]),
            ", ..." if len(skipped_paths) > _MAX_LISTED_NAMES else "",
        )
    return sorted(recordings)


class Recording:
    """A file, which can be read any number of times, or a pipe, which can be read once.

    The downmix of a file is fixed by a first pass. That of a pipe follows the samples so far.
    """

    def __init__(self, path: Path, raw_format: RawFormat | None = None, stream_number: int | None = None) -> None:
        if not (is_stream(path) or path.is_file()):
            raise RtsepError(f"{path} is {'not a file' if path.exists() else 'missing'}. Check the name.")
        self.path = path
        self._open_decoder = partial(open_decoder, path, raw_format, stream_number)
        self._downmixer: Downmixer | None = None

    @contextmanager
    def open(self, keep_channels: bool = False, log_warnings: bool = True) -> Iterator[AudioStream]:
        """As `open_decoder`, with mono blocks of shape (samples,). Logs the decoder's warnings on exit.

        keep_channels: blocks have shape (1 + channels, samples), and hold the downmix and then each channel.
        """
        is_pipe = is_stream(self.path)
        with self._open_decoder() as audio:
            _logger.debug("%s: %d channels of %s at %d Hz", self.path, audio.channels, audio.sample_type, audio.rate)
            needs_downmix = audio.channels > 1 or audio.sample_type == "float32"
            downmixer = self._downmixer or Downmixer(audio.channels, audio.sample_type == "float32")
            if needs_downmix and not is_pipe and not self._downmixer:
                with self._open_decoder() as first_pass:
                    for block in first_pass.blocks:
                        downmixer.measure_block(block)
            self._downmixer = downmixer

            def read_blocks() -> Iterator[Samples]:
                block = None
                for block in audio.blocks:
                    if needs_downmix and is_pipe:
                        downmixer.measure_block(block)
                    mono = downmixer.mix_block(block) if needs_downmix else block[:, 0]
                    yield np.vstack([mono, downmixer.scale_block(block).T]) if keep_channels else mono
                if block is None:
                    raise RtsepError(
                        f"{self.path} is empty or damaged: no sample can be read. Record or export it again."
                    )

            yield replace(audio, channels=audio.channels if keep_channels else 1, blocks=read_blocks())
            for message in audio.warnings.values() if log_warnings else ():
                _logger.warning("%s: %s", self.path, message)

    def read_blocks(self, keep_channels: bool = False) -> Iterator[Samples]:
        """The blocks of one more pass, which repeats no warning."""
        with self.open(keep_channels, log_warnings=False) as audio:
            yield from audio.blocks


def open_recording(
    path: Path, raw_format: RawFormat | None = None, stream_number: int | None = None
) -> AbstractContextManager[AudioStream]:
    """One pass over a recording, as mono blocks."""
    return Recording(path, raw_format, stream_number).open()


class _SpoolPath(Path):
    """Opens the temporary file, and appears in messages as what the user gave."""

    def __fspath__(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return "the piped input"


@contextmanager
def spool_stream(path: Path) -> Iterator[Path]:
    """A temporary file with all the bytes of the pipe at `path`. On Linux it has no name, so SIGKILL removes it too."""
    with ExitStack() as stack:
        if sys.platform == "linux":  # no other system reopens an unlinked file with an independent offset
            spool_path = _SpoolPath(f"/proc/self/fd/{stack.enter_context(TemporaryFile()).fileno()}")
        else:
            spool_path = _SpoolPath(stack.enter_context(TemporaryDirectory(prefix="rtsep-")), "input")
        source = sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(path.open("rb"))
        with spool_path.open("wb") as file:
            shutil.copyfileobj(source, file)
        yield spool_path


def read_recording(path: Path, stream_number: int | None = None) -> tuple[Samples, int]:
    """A whole recording's samples, and its sample rate."""
    with open_recording(path, stream_number=stream_number) as audio:
        return np.concatenate(list(audio.blocks)), audio.rate


def slice_blocks(audio: AudioStream, start_seconds: float, end_seconds: float) -> Iterator[Samples]:
    start = round(start_seconds * audio.rate)
    end = round(end_seconds * audio.rate)
    offset = 0
    for block in audio.blocks:
        yield block[max(start - offset, 0) : end - offset]
        offset += len(block)
        if offset >= end:
            return
    if offset <= start:
        raise RtsepError(
            f"The recording ends at {offset / audio.rate:.1f} s, before the span starts at {start_seconds:g} s. "
            "Choose an earlier span."
        )
