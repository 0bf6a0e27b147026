"""Detect that the engine may be removing the user's own speech, and keep that speech so that it can be enrolled."""

import math
from collections import deque

import numpy as np

from rtsep.live.messages import REPORT_INTERVAL_SECONDS, Controls, Report
from rtsep.samples import Samples

# Speech over -46 dB is suppressed if it comes out at under a fifth of its amplitude.
LOUD_SPEECH_RMS = 0.005
SUPPRESSED_GAIN = 0.2
WARNING_SECONDS = 8.0  # of suppressed speech, without its pauses
WARNING_TIMEOUT_SECONDS = 30.0  # after the latest suppressed speech
# The engine may pass the first words of any talker, so those alone are not a recognition.
RECOGNITION_SECONDS = 3.0
RECOGNITION_TIMEOUT_SECONDS = 300.0  # until then, suppressed speech is taken to be another talker's
KEPT_SECONDS = 12.0
KEPT_PAUSE_SECONDS = 0.5


class SuppressionDetector:
    """Covers one voice on one microphone. Times are in seconds, on any monotonic clock."""

    def __init__(self) -> None:
        self._blocks: deque[Samples] = deque(maxlen=round(KEPT_SECONDS / REPORT_INTERVAL_SECONDS))
        self._suppressed_seconds = 0.0
        self._suppression_time = -math.inf
        self._recognized_seconds = 0.0
        self._recognition_time = -math.inf

    @property
    def has_warning(self) -> bool:
        return self._suppressed_seconds >= WARNING_SECONDS

    def copy_speech(self) -> Samples:
        """The latest suppressed input, or no samples if there is no warning."""
        return np.concatenate(self._blocks) if self.has_warning else np.zeros(0, np.float32)

    def clear_warning(self) -> None:
        self._suppressed_seconds = 0.0
        self._suppression_time = -math.inf
        self._blocks.clear()

    def update(self, report: Report, input_samples: Samples, controls: Controls, now: float) -> None:
        is_loud = report.is_speech and report.input_rms > LOUD_SPEECH_RMS
        is_suppressed = is_loud and report.output_rms < SUPPRESSED_GAIN * report.input_rms
        if is_loud:
            change = report.seconds if report.target_presence > 0.5 and not is_suppressed else -report.seconds
            self._recognized_seconds = min(max(self._recognized_seconds + change, 0), RECOGNITION_SECONDS)
            if self._recognized_seconds == RECOGNITION_SECONDS:
                self._recognition_time = now
        if (
            controls.is_muted
            or controls.is_bypassed
            or now - self._recognition_time < RECOGNITION_TIMEOUT_SECONDS
            or (not is_suppressed and now - self._suppression_time > WARNING_TIMEOUT_SECONDS)
        ):
            self.clear_warning()
            return
        if is_suppressed:
            self._suppressed_seconds += report.seconds
            self._suppression_time = now
        if now - self._suppression_time <= KEPT_PAUSE_SECONDS:
            self._blocks.append(input_samples)
