"""Label each segment of the past, from the log odds of the windows that cover it."""

import math

import numpy as np
from numpy.typing import NDArray

from rtsep.tracker.history import Records
from rtsep.tracker.segments import WINDOW_SEGMENTS

WINDOW_SCALE = 0.5  # of a window's log odds: the windows overlap
# The probability of drawing the talker anew
SWITCH_PROBABILITY = 0.1  # between consecutive segments
PAUSE_SWITCH_PROBABILITY = 0.8


def _propagate(evidence: list[float], switch_probabilities: list[float]) -> list[float]:
    """The log odds that each segment gets from the earlier ones."""
    log_odds = 0.0
    priors = []
    for value, switch_probability in zip(evidence, switch_probabilities, strict=True):
        log_odds = 2 * math.atanh((1 - switch_probability) * math.tanh(log_odds / 2))
        priors.append(log_odds)
        log_odds += value
    return priors


def smooth_log_odds(records: Records, limit: float = math.inf) -> NDArray[np.float64]:
    """(segments,), by the forward-backward algorithm. limit: on the magnitude of a window's log odds."""
    numbers = records["number"]
    is_covered = (records["first_number"] <= numbers[:, None]) & (numbers[:, None] <= numbers)
    shares = WINDOW_SCALE * records["log_odds"].clip(-limit, limit) / (numbers - records["first_number"] + 1)
    # A run's last segments lie in fewer windows.
    evidence = is_covered @ shares * np.sqrt(WINDOW_SEGMENTS / is_covered.sum(1).clip(max=WINDOW_SEGMENTS))
    switches = np.where(np.diff(numbers) == 1, SWITCH_PROBABILITY, PAUSE_SWITCH_PROBABILITY).tolist()
    forward = _propagate(evidence.tolist(), [1.0, *switches])
    backward = _propagate(evidence[::-1].tolist(), [1.0, *switches[::-1]])
    return evidence + forward + backward[::-1]
