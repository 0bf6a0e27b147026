"""How far the tracker stage may move a gain's logit from the voice stage's: only as far as the tracker's evidence goes.

Without limits it learns to overrule the voice stage where it knows nothing new, and so passes or mutes unfamiliar
voices. Each limit is the sum over its rows of max(weights · features + bias, 0).
"""

import math

import numpy as np

from rtsep.gate.dimensions import FEATURE_COUNT, LOGIT_SCALE
from rtsep.gate.tracker_features import FRAME_SCORES, LOG_ODDS, SPEECH
from rtsep.native.functions import compute_dot
from rtsep.native.jit import kernel
from rtsep.native.structs import Floats, Floats2, Struct, zeros

LOG_ODDS_SLOPE = 5.0  # of a limit, for each unit of the verifier's log odds beyond 1

_FRAME_CONTRAST, _SMOOTHED_CONTRAST = FRAME_SCORES + 1, FRAME_SCORES + 2
_EARLIER_RUN_LOG_ODDS, _WINDOW_SECONDS = LOG_ODDS + 1, LOG_ODDS + 2
_SLOPE = LOG_ODDS_SLOPE * LOGIT_SCALE


class Limit(Struct):
    weights: Floats2  # (rows, FEATURE_COUNT)
    biases: Floats

    def __init__(self, *rows: tuple[dict[int, float], float]) -> None:
        """rows: each one's weights by feature, and its bias."""
        self.weights = zeros(len(rows), FEATURE_COUNT)
        for row, (weights, _) in zip(self.weights, rows, strict=True):
            row[np.array(list(weights), int)] = list(weights.values())
        self.biases = np.array([bias for _, bias in rows], np.float32)


NO_LIMIT = Limit(({}, math.inf))
# By stage: the limit on a rise, and the limit on a fall
LIMITS = {
    "enrolled": (
        Limit(
            ({LOG_ODDS: _SLOPE, _EARLIER_RUN_LOG_ODDS: _SLOPE}, -LOG_ODDS_SLOPE),
            ({_SMOOTHED_CONTRAST: 10.0}, -3.0),
        ),
        Limit(
            ({LOG_ODDS: -_SLOPE, _WINDOW_SECONDS: LOG_ODDS_SLOPE}, 0.0),
            ({_SMOOTHED_CONTRAST: -15.0}, 0.0),
            ({_FRAME_CONTRAST: -8.0}, 0.0),
            ({SPEECH: -6.0}, 7.0),  # from 1 for speech to 13 for any other sound
        ),
    ),
    "unenrolled": (NO_LIMIT, NO_LIMIT),  # the voice stage does not know that near talkers are kept
}


@kernel
def compute_limit(limit: Limit, features: Floats) -> float:
    total = 0.0
    for row in range(len(limit.biases)):
        total += max(compute_dot(limit.weights[row], features) + limit.biases[row], 0.0)
    return total
