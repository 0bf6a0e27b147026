"""The output spectrum of each of the paper's methods. All keep the mixture's phase."""

import math

from rtsep.constants import BIN_COUNT, METHODS
from rtsep.dsp.frontend import FrontEnd, compute_power
from rtsep.inference.estimates import Estimates
from rtsep.native.jit import kernel
from rtsep.native.structs import Complexes

REFINED, SOFT_MASK, LOG_SOFT_MASK, MMSE, MAX_VQ = range(len(METHODS))

PAPER_LOG_LEVEL = 20.0  # equation (28) depends on scale; this is the speech level of the paper's 16-bit samples
HALF_PRESENCE_POWER = 0.01  # the output's power, relative to the level, at which presence is one half


@kernel
def apply_paper_gains(method: int, front_end: FrontEnd, estimates: Estimates, target_spectrum: Complexes) -> float:
    """Write target_spectrum (BIN_COUNT,), and return the target's presence, derived from its power."""
    log_power = front_end.log_power
    power = 0.0
    for d in range(BIN_COUNT):
        gain = float(estimates.mask[d])
        if method == LOG_SOFT_MASK:  # (28): the target's share of the power is sigmoid((2m - 1) · z)
            gain = 1 / math.sqrt(1 + math.exp((1 - 2 * gain) * max(log_power[d] + PAPER_LOG_LEVEL, 0.0)))
        elif method == MMSE:  # (23)
            gain = math.exp((estimates.mmse[d] - log_power[d]) / 2)
        target_spectrum[d] = gain * front_end.spectrum[d]
        power += compute_power(target_spectrum[d]) / BIN_COUNT
    return power / (power + HALF_PRESENCE_POWER * front_end.level)
