"""Assign each decoded frame its position on the container's timeline."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from av import AudioFrame

from rtsep.errors import RtsepError
from rtsep.io.streams import format_time

MAX_SILENCE_HOURS = 4  # of all gaps together
_TOLERANCE_SECONDS = 0.009  # above timestamp rounding and Opus's pre-skip, below one lost 10 ms packet
_END_TOLERANCE_SECONDS = 0.1  # in the last frames, too few to tell a gap from jitter
_ROUNDING_SECONDS = 0.002  # Matroska and FLV store whole milliseconds
MAX_OVERLAP_SECONDS = 0.25  # a longer step backwards is a restart of the clock
_CAPTURE_BUFFER_SAMPLES = 512  # divides the usual power-of-two sizes
_LOOKAHEAD_FRAMES = 16  # an offset must persist this long, so that jitter and single wrong timestamps change nothing


class TimedFrame(NamedTuple):
    timestamp_seconds: float | None
    frame: AudioFrame


def _round_to_whole_buffers(gap_seconds: float, frame: AudioFrame) -> float:
    """Audio is lost in whole codec frames or capture buffers. Prefer such a length, if within one timestamp tick."""
    for buffer_samples in (frame.samples, _CAPTURE_BUFFER_SAMPLES):
        rounded_seconds = round(gap_seconds * frame.rate / buffer_samples) * buffer_samples / frame.rate
        if abs(rounded_seconds - gap_seconds) < min(frame.time_base or 0, _ROUNDING_SECONDS):
            return rounded_seconds
    return gap_seconds


class Timeline:
    """Splits frames into runs: contiguous audio that starts at a known output time."""

    def __init__(self, path: Path, warnings: dict[str, str]) -> None:
        self._path = path
        self._warnings = warnings
        self._origin_seconds: float | None = None  # the timestamp of output time 0
        self._run_start_seconds = 0.0
        self._first_step_message = ""
        self._step_count = 0
        self._silence_seconds = 0.0
        self.position_seconds = 0.0  # the output time of the next frame

    def align_frames(
        self, frames: Iterable[TimedFrame], start_timestamp: float | None
    ) -> Iterator[tuple[float, AudioFrame]]:
        """Yield each frame with the start of its run, in seconds.

        start_timestamp: the timestamp of the current position, or None for that of the first frame.
        """
        self._origin_seconds = None if start_timestamp is None else start_timestamp - self.position_seconds
        frames = iter(frames)
        pending = deque[TimedFrame]()
        while current := (pending.popleft() if pending else next(frames, None)):
            timestamp, frame = current
            if timestamp is not None:
                if self._origin_seconds is None:
                    self._origin_seconds = timestamp - self.position_seconds
                if abs(timestamp - self._origin_seconds - self.position_seconds) > _TOLERANCE_SECONDS:
                    pending.extend(islice(frames, _LOOKAHEAD_FRAMES - len(pending)))
                    self._correct_position([current, *pending], self._origin_seconds)
                elif not self.position_seconds:  # too short an offset for a warning, but it is no jitter
                    self._run_start_seconds = self.position_seconds = max(timestamp - self._origin_seconds, 0)
            yield self._run_start_seconds, frame
            self.position_seconds += frame.samples / frame.rate

    def convert_timestamp(self, timestamp_seconds: float) -> float:
        """The output time of a timestamp on the latest frames' clock."""
        return timestamp_seconds - (self._origin_seconds or 0.0)

    def _correct_position(self, frames: list[TimedFrame], origin_seconds: float) -> None:
        """Move to the first frame's timestamp, if the frames after it confirm the offset."""
        offsets = []
        expected_seconds = origin_seconds + self.position_seconds
        for timestamp, frame in frames:
            if timestamp is not None:
                offsets.append(timestamp - expected_seconds)
            expected_seconds += frame.samples / frame.rate
        is_at_end = len(frames) < _LOOKAHEAD_FRAMES / 4
        tolerance_seconds = _END_TOLERANCE_SECONDS if is_at_end else _TOLERANCE_SECONDS
        if max(offsets) < -MAX_OVERLAP_SECONDS:
            self._origin_seconds = origin_seconds + offsets[0]
        elif min(offsets) > tolerance_seconds:
            gap_seconds = median(offset for offset in offsets if offset <= min(offsets) + _ROUNDING_SECONDS)
            is_lost_audio = self.position_seconds > 0  # and not an offset from the video, which may have any length
            self.move_position(_round_to_whole_buffers(gap_seconds, frames[0].frame) if is_lost_audio else gap_seconds)
        elif max(offsets) < -tolerance_seconds and max(offsets) - min(offsets) < _ROUNDING_SECONDS:
            self.move_position(median(offsets))

    def move_position(self, step_seconds: float) -> None:
        """Start a new run after a gap (positive) or within an overlap (negative), and update the one warning."""
        time = format_time(self.position_seconds)
        self._silence_seconds += max(step_seconds, 0)
        if self._silence_seconds > MAX_SILENCE_HOURS * 3600:
            raise RtsepError(
                f"{self._path} has a timestamp gap of {step_seconds:.0f} s at {time}, and gaps may total at most "
                f"{MAX_SILENCE_HOURS} hours. Convert it to WAV with ffmpeg, which closes them."
            )
        cause = "of missing or damaged audio" if self.position_seconds else "before the first audio,"
        self.position_seconds += step_seconds
        self._run_start_seconds = self.position_seconds
        self._step_count += 1
        if not self._first_step_message:
            self._first_step_message = (
                f"silence fills {step_seconds:.2f} s {cause} at {time}."
                if step_seconds > 0
                else f"{-step_seconds:.2f} s of audio with overlapping timestamps is dropped at {time}."
            )
        total = f" {self._step_count} discontinuities in all add {self._silence_seconds:.2f} s of silence."
        self._warnings["timeline"] = self._first_step_message + (total if self._step_count > 1 else "")
