"""List the speakers' turns from the power of their tracks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rtsep.multitrack.steps import STEPS_PER_SECOND
from rtsep.samples import Samples

SPEECH_POWER_RATIO = 0.001  # to the speaker's loud steps (the 95th percentile), above which a step is speech
MAX_PAUSE_SECONDS = 0.6
MIN_TURN_SECONDS = 0.15


class Turn(NamedTuple):
    start_seconds: float
    end_seconds: float
    speaker: str


def find_turns(audible_powers: Mapping[str, Samples], duration_seconds: float) -> list[Turn]:
    """The turns in order of their start. audible_powers: each speaker's (steps,), 0 where they are not active."""
    turns = []
    for name, power in audible_powers.items():
        if power.any():
            times = np.flatnonzero(power > SPEECH_POWER_RATIO * np.percentile(power[power > 0], 95)) / STEPS_PER_SECOND
            for run in np.split(times, np.flatnonzero(np.diff(times) > MAX_PAUSE_SECONDS) + 1):
                turns.append(Turn(float(run[0]), min(float(run[-1]) + 1 / STEPS_PER_SECOND, duration_seconds), name))
    return sorted(turn for turn in turns if turn.end_seconds - turn.start_seconds >= MIN_TURN_SECONDS)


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
