"""Open FFmpeg containers, none of which can refer FFmpeg to another file or a URL."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from rtsep.io.streams import OGG_PAGE_HEADER_BYTES

_NO_PROTOCOLS = {"protocol_whitelist": "none"}
_OGG_FIRST_PAGE = b"OggS\0\x02" + bytes(8)  # version 0, the beginning-of-stream flag and granule position 0
_SCAN_BYTES = 1 << 20


class _ChunkReader:
    """A file over an iterator. PyAV discards a KeyboardInterrupt raised in `read`, so errors wait in `error`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = b""
        self.error: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            buffer = self._buffer or next(self._chunks, b"")
            self._buffer = buffer[size:]
            return buffer[:size]
        except BaseException as error:
            self.error = error
            self._chunks = iter(())
            return b""


def open_pipe_container(chunks: Iterator[bytes]) -> Generator[InputContainer | None]:
    """Yield the one container in `chunks`, and close it on the next iteration."""
    reader = _ChunkReader(chunks)
    try:
        with av.open(reader, "r", container_options=_NO_PROTOCOLS) as container:
            yield container
    finally:
        if reader.error:
            raise reader.error


def _find_first_pages(file: BinaryIO) -> Iterator[int]:
    """The byte offset of each Ogg page that begins a logical stream."""
    offset = 0
    while True:
        file.seek(offset)
        data = file.read(_SCAN_BYTES + len(_OGG_FIRST_PAGE) - 1)
        if not data:
            return
        index = -1
        while (index := data.find(_OGG_FIRST_PAGE, index + 1)) >= 0:
            yield offset + index
        offset += _SCAN_BYTES


def _find_ogg_links(file: BinaryIO) -> list[int]:
    """The byte offset of each link of a chained Ogg. Adjacent first pages are the tracks of one link."""
    offsets = [0]
    previous_page_end = 0
    for offset in _find_first_pages(file):
        if offset != previous_page_end:
            offsets.append(offset)
        file.seek(offset + OGG_PAGE_HEADER_BYTES - 1)
        segment_sizes = file.read(int.from_bytes(file.read(1)))
        previous_page_end = file.tell() + sum(segment_sizes)
    return offsets


@contextmanager
def open_file_container(path: Path, **options: str) -> Iterator[InputContainer]:
    # FileIO.read runs no Python code, so no signal handler can raise inside PyAV's callback.
    with (
        path.open("rb", buffering=0) as file,
        av.open(file, "r", container_options=_NO_PROTOCOLS | options) as container,
    ):
        yield container


def open_file_containers(path: Path) -> Generator[InputContainer | None]:
    """Yield the file's container, or one for each link of a chained Ogg, which FFmpeg reads only in part.

    Each is closed on the next iteration. None stands for a link that cannot be opened.
    """
    with path.open("rb") as file:
        offsets = _find_ogg_links(file) if file.read(4) == b"OggS" else [0]
    if len(offsets) > 1:
        for start, end in zip(offsets, [*offsets[1:], 0], strict=True):
            try:
                link = av.open(f"subfile,,start,{start},end,{end},,:file:{os.fspath(path)}", "r", "ogg")
            except av.FFmpegError:
                yield None
            else:
                with link:
                    yield link
        return
    with open_file_container(path) as container:
        if container.format.name != "aac":
            yield container
            return
    with open_file_container(path, fflags="+noparse+nofillin") as container:  # the parser hides skipped bytes
        yield container
