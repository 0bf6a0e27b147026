"""Write the live output from a thread of its own, so that a slow disk blocks nothing else."""

import queue
import threading
from pathlib import Path

from rtsep.errors import RtsepError
from rtsep.io.writing import open_writer_in_place
from rtsep.live.messages import REPORT_INTERVAL_SECONDS
from rtsep.samples import Samples

RECORDING_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3")  # the formats that still play when truncated
MAX_BACKLOG_SECONDS = 300


class Recorder:
    def __init__(self, path: Path, sample_rate: int, sample_type: str) -> None:
        self.error: Exception | None = None  # once set, nothing more is written
        self._blocks: queue.SimpleQueue[Samples | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_blocks, args=(path, sample_rate, sample_type), daemon=True)
        self._thread.start()

    def _write_blocks(self, path: Path, sample_rate: int, sample_type: str) -> None:
        try:
            with open_writer_in_place(path, path.suffix.lower(), sample_rate, sample_type) as write:
                while (block := self._blocks.get()) is not None:
                    write(block)
        except (OSError, RtsepError) as error:
            self.error = error

    def write(self, block: Samples) -> None:
        if self._blocks.qsize() > MAX_BACKLOG_SECONDS / REPORT_INTERVAL_SECONDS:
            self.error = RtsepError(f"The disk is {MAX_BACKLOG_SECONDS} s behind. Record to a faster one.")
        if not self.error:
            self._blocks.put(block)

    def close(self) -> None:
        self._blocks.put(None)
        self._thread.join()
