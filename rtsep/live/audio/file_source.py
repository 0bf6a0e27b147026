"""A file that stands in for a microphone."""

import ctypes
import threading
import time
from collections.abc import Iterable

import numpy as np

from rtsep.live.audio.callbacks import Capture, input_callback
from rtsep.samples import Samples

MAX_LATENESS_SECONDS = 0.1  # a sound card's buffer would have overflowed by then

_POINTER = ctypes.c_void_p
_CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.c_ulong, _POINTER, ctypes.c_ulong, _POINTER)
_call_input_callback = _CALLBACK_TYPE(input_callback.address)
_UNKNOWN_TIMES = np.zeros(3)


def feed_block(capture: Capture, block: Samples) -> None:
    """Pass a block to the input callback, as PortAudio would."""
    block = np.ascontiguousarray(block)
    _call_input_callback(block.ctypes.data, None, len(block), _UNKNOWN_TIMES.ctypes.data, 0, capture.address)


class FileSource:
    """Feeds the input callback 10 ms at a time, in real time. `start` and `cpu_load` are a sounddevice stream's."""

    def __init__(self, capture: Capture, blocks: Iterable[Samples]) -> None:
        self.total_samples: int | None = None  # set once the file has ended
        self.error: Exception | None = None
        self._capture = capture
        self._blocks = blocks
        self._busy_seconds = 0.0
        self._sample_count = 0

    @property
    def cpu_load(self) -> float:
        return self._busy_seconds * self._capture.sample_rate / max(self._sample_count, 1)

    def start(self) -> None:
        threading.Thread(target=self._feed_file, daemon=True).start()

    def _feed_file(self) -> None:
        capture = self._capture
        hop_samples = capture.sample_rate // 100
        hops = (block[i : i + hop_samples] for block in self._blocks for i in range(0, len(block), hop_samples))
        origin_time = time.perf_counter()
        try:
            for hop in hops:
                wait_seconds = origin_time + (self._sample_count + len(hop)) / capture.sample_rate - time.perf_counter()
                if wait_seconds < -MAX_LATENESS_SECONDS:
                    capture.dropouts += 1
                    origin_time -= wait_seconds
                time.sleep(max(wait_seconds, 0))
                start_time = time.perf_counter()
                feed_block(capture, hop)
                self._busy_seconds += time.perf_counter() - start_time
                self._sample_count += len(hop)
        except Exception as error:
            self.error = error
        self.total_samples = self._sample_count
        feed_block(capture, np.full(capture.engine.latency_samples, np.nan, np.float32))  # flushes the engine
