"""Detect the target's turns from the separator's `presence`."""

from rtsep.dsp.speech_flag import SpeechFlag, update_speech_flag

MIN_TURN_SECONDS = 0.15
PADDING_SECONDS = 0.05


class TurnDetector:
    """A turn is one stretch of `Separator.is_speaking`, without its onset delay and its hangover."""

    def __init__(self, speaker_name: str) -> None:
        self.speaker_name = speaker_name
        self._flag = SpeechFlag()
        self._end_by_start: dict[float, float] = {}
        self._latest_seconds = 0.0

    def add(self, seconds: float, presence: float) -> None:
        """Record the presence at a time, which must not precede that of the previous call."""
        self._latest_seconds = seconds
        update_speech_flag(self._flag, float(seconds), float(presence))
        if self._flag.is_speaking:
            self._end_by_start[self._flag.start_seconds] = self._flag.end_seconds

    def get_spans(self) -> list[tuple[float, float]]:
        """The start and end of each turn, in seconds."""
        return [
            (max(start - PADDING_SECONDS, 0), min(end + PADDING_SECONDS, self._latest_seconds))
            for start, end in self._end_by_start.items()
            if end - start >= MIN_TURN_SECONDS
        ]
