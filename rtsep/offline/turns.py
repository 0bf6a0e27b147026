"""List the speakers' turns, from a stream's `presence` or from the power of their tracks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rtsep.constants import STEPS_PER_SECOND
from rtsep.dsp.speech_flag import SpeechFlag, update_speech_flag
from rtsep.samples import Samples

MIN_TURN_POWER_RATIO = 0.001  # to the speaker's loud steps (the 95th percentile), above which a step is speech
MIN_TURN_SECONDS = 0.15
PADDING_SECONDS = 0.05


class Turn(NamedTuple):
    start_seconds: float
    end_seconds: float
    speaker: str


class TurnDetector:
    """A turn is one stretch of `Separator.is_speaking`, without its onset delay and its hangover."""

    def __init__(self, speaker: str) -> None:
        self._speaker = speaker
        self._flag = SpeechFlag()
        self._end_by_start: dict[float, float] = {}

    def add_presence(self, seconds: float, presence: float) -> None:
        """`seconds` must not precede that of the previous call."""
        update_speech_flag(self._flag, float(seconds), float(presence))
        if self._flag.is_speaking:
            self._end_by_start[self._flag.start_seconds] = self._flag.end_seconds

    def list_turns(self, duration_seconds: float, padding_seconds: float = PADDING_SECONDS) -> list[Turn]:
        return [
            Turn(max(start - padding_seconds, 0), min(end + padding_seconds, duration_seconds), self._speaker)
            for start, end in self._end_by_start.items()
            if end - start >= MIN_TURN_SECONDS
        ]


def find_turns(audible_powers: Mapping[str, Samples], duration_seconds: float) -> list[Turn]:
    """The turns in order of their start. audible_powers: each speaker's (steps,), 0 where they are not active."""
    turns = []
    for name, powers in audible_powers.items():
        if powers.any():
            detector = TurnDetector(name)
            for step, is_speech in enumerate(powers > MIN_TURN_POWER_RATIO * np.percentile(powers[powers > 0], 95)):
                detector.add_presence((step + 0.5) / STEPS_PER_SECOND, is_speech)
            turns += detector.list_turns(duration_seconds, 0.5 / STEPS_PER_SECOND)
    return sorted(turns)


def find_solo_turn(turns: Sequence[Turn], speaker: str) -> Turn | None:
    """The longest part of the speaker's turns that nobody else's overlaps."""
    events = sorted(
        (seconds, change, turn.speaker) for turn in turns for seconds, change in ((turn[0], 1), (turn[1], -1))
    )
    active: Counter[str] = Counter()
    parts = []
    for (start, change, name), (end, _, _) in pairwise(events):
        active[name] += change
        if set(+active) == {speaker}:
            parts.append(Turn(start, end, speaker))
    return max(parts, key=lambda part: part.end_seconds - part.start_seconds, default=None)
