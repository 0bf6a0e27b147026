"""The bandwidth tracker: which bins the audio has.

Empty bins lie far below every wideband Gaussian, so they would decide each assignment. Likelihoods leave them out.
"""

import numpy as np

from rtsep.constants import BIN_COUNT
from rtsep.native.jit import kernel
from rtsep.native.structs import Doubles, Struct, zeros

WIDEBAND, NARROWBAND, TELEPHONE_BAND = range(3)
BANDWIDTH_BINS = ((0, BIN_COUNT), (0, 108), (10, 108))  # first and end bin: all, under 3.4 kHz, 300 Hz to 3.4 kHz
BANDWIDTH_MASKS = np.array(
    [[first <= index < end for index in range(BIN_COUNT)] for first, end in BANDWIDTH_BINS], np.float32
)
PROBE_BINS = ((2, 6), (10, 32), (64, 104), (144, 224))  # below, inside (twice) and above the telephone band
POWER_DECAY = 0.997  # per frame: about 3 s of memory
LOW_CUT_RATIO = 0.04  # of the mean power below the telephone band to that just inside it
HIGH_CUT_RATIO = 0.001  # likewise above it


class BandwidthTracker(Struct):
    power_sums: Doubles  # (len(PROBE_BINS),), decaying

    def __init__(self) -> None:
        self.power_sums = zeros(len(PROBE_BINS), dtype=np.float64)


@kernel
def track_bandwidth(tracker: BandwidthTracker, probe_powers: Doubles) -> int:
    """Add one frame's mean power in each of PROBE_BINS, and return an index into BANDWIDTH_BINS."""
    sums = tracker.power_sums
    for index in range(len(sums)):
        sums[index] = POWER_DECAY * sums[index] + probe_powers[index] + 1e-100  # the offset prevents denormals
    if sums[3] >= HIGH_CUT_RATIO * sums[2]:
        return WIDEBAND
    return NARROWBAND if sums[0] >= LOW_CUT_RATIO * sums[1] else TELEPHONE_BAND
