"""List the speakers' turns from the power of their tracks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rtsep.offline.tracks.steps import STEPS_PER_SECOND
from rtsep.samples import Samples

SPEECH_POWER_RATIO = 0.001  # to the speaker's loud steps (the 95th percentile), above which a step is speech
MAX_PAUSE_SECONDS = 0.6
MIN_TURN_SECONDS = 0.15


class Turn(NamedTuple):
    start_seconds: float
    end_seconds: float
    speaker: str


def find_turns(names: Iterable[str], audible_powers: Samples, duration_seconds: float) -> list[Turn]:
    """The turns in order of their start. audible_powers: (speakers, steps), 0 where a speaker is not active."""
    turns = []
    for name, power in zip(names, audible_powers, strict=True):
        if power.any():
            times = np.flatnonzero(power > SPEECH_POWER_RATIO * np.percentile(power[power > 0], 95)) / STEPS_PER_SECOND
            for run in np.split(times, np.flatnonzero(np.diff(times) > MAX_PAUSE_SECONDS) + 1):
                turns.append(Turn(float(run[0]), min(float(run[-1]) + 1 / STEPS_PER_SECOND, duration_seconds), name))
    return sorted(turn for turn in turns if turn.end_seconds - turn.start_seconds >= MIN_TURN_SECONDS)
