"""Estimate the delay from the microphone to the speaker, from the callbacks' timestamps."""

import time
from collections import deque

import numpy as np

from rtsep.native.structs import Doubles2

# After the server stalls, libpulse overstates its buffers by up to 250 ms for many seconds, although they keep their
# size. The devices' delay is therefore the least of this period.
DEVICE_HISTORY_SECONDS = 60.0


class LatencyMeter:
    def __init__(self) -> None:
        self._device_delays: deque[tuple[float, float]] = deque()  # the time of each, and its seconds

    def measure_seconds(self, latencies: Doubles2) -> float | None:
        """latencies: as `Playback.latency_seconds`. None if no block has timestamps."""
        known = latencies[np.isfinite(latencies).all(1)]
        if not len(known):
            return None
        callback_seconds, device_seconds = np.median(known, 0).tolist()
        now = time.monotonic()
        if len(known) == len(latencies):  # the blocks around a dropout or the start are not typical
            self._device_delays.append((now, device_seconds))
        while self._device_delays and self._device_delays[0][0] < now - DEVICE_HISTORY_SECONDS:
            self._device_delays.popleft()
        return callback_seconds + min((seconds for _, seconds in self._device_delays), default=device_seconds)
