"""Run a stream's tracker away from the audio thread."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.native.matrices import multiply_matrices
from rtsep.tracker.discriminant import SpeechCovariance
from rtsep.tracker.segments import QUEUE_LENGTH, SegmentQueue, count_pending_segments, finish_segment
from rtsep.tracker.tracker import Tracker

_POOL = ThreadPoolExecutor(thread_name_prefix="rtsep-tracker")  # for all streams


@cache
def _load_kernels() -> None:
    """Now, so that a stream's first segment waits for neither the compiler nor the cache."""
    frames = np.zeros((1, REFINER_BIN_COUNT), np.float32)
    covariance = SpeechCovariance()
    covariance.add_frames(frames, np.ones(1, np.float32), frames[0])
    covariance.fit_weights(frames[0], frames[0].copy())
    multiply_matrices(frames, frames.T)
    count_pending_segments(queue := SegmentQueue())
    finish_segment(queue)


class TrackerWorker:
    def __init__(self, tracker: Tracker, queue: SegmentQueue) -> None:
        _load_kernels()
        self.tracker = tracker
        self._queue = queue
        self._lock = threading.Lock()
        self._job: Future[None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrackerWorker, (self.tracker, self._queue)

    def process_segments(self) -> None:
        """Process every complete segment on this thread, or wait for the thread that is doing so."""
        with self._lock:
            while count_pending_segments(self._queue):
                self.tracker.add_segment(self._queue.segments[self._queue.processed_count % QUEUE_LENGTH])
                finish_segment(self._queue)

    def wake(self) -> None:
        """Have the pool process any complete segments. This never waits, and raises the previous job's error."""
        if count_pending_segments(self._queue) and (self._job is None or self._job.done()):
            finished_job, self._job = self._job, _POOL.submit(self.process_segments)
            if finished_job:
                finished_job.result()
