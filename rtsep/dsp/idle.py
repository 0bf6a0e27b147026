"""Skip the networks on most frames while nothing rises above the noise floor."""

import math

from rtsep.constants import HOP_SAMPLES, REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.native.functions import scale_complex
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, lane_sum, load
from rtsep.native.structs import Complexes, Floats, Struct, zeros

IDLE_TIMEOUT_FRAMES = 300  # without a rise or the target. The networks need this long to settle for the next onset
PROBE_INTERVAL_FRAMES = 8  # one idle frame in this many is still separated, so that a slow rise is noticed
RISE_NATS = 1.6  # 7 dB in a band's mean log power: four standard deviations of steady noise
FLOOR_RATE = 0.02  # per frame
MAX_IDLE_PRESENCE = 0.2
FADE_FRAMES = 40


class IdleTracker(Struct):
    timeout_frames: int
    floors: Floats  # the running mean log power of each band of LANES bins
    steady_frame_count: int  # consecutive

    def __init__(self) -> None:
        self.timeout_frames = IDLE_TIMEOUT_FRAMES
        self.floors = zeros(REFINER_BIN_COUNT // LANES)


@kernel
def track_idle_state(tracker: IdleTracker, front_end: FrontEnd, presence: float) -> bool:
    """Add the latest frame. Returns whether it can be skipped. presence: that of the previous frame."""
    log_level = math.log(front_end.level)
    rate = max(FLOOR_RATE, HOP_SAMPLES / front_end.frame_end)
    is_steady = presence < MAX_IDLE_PRESENCE
    for band in range(len(tracker.floors)):
        rise = lane_sum(load(front_end.log_power, band * LANES)) / LANES + log_level - tracker.floors[band]
        tracker.floors[band] += rate * rise
        is_steady &= rise < RISE_NATS
    tracker.steady_frame_count = tracker.steady_frame_count + 1 if is_steady else 0
    idle_frame_count = tracker.steady_frame_count - tracker.timeout_frames
    return idle_frame_count > 0 and idle_frame_count % PROBE_INTERVAL_FRAMES != 0


@kernel
def apply_idle_fade(tracker: IdleTracker, target_spectrum: Complexes) -> None:
    """Fade target_spectrum out over the last FADE_FRAMES of the timeout. After that it is zero."""
    gain = max(tracker.timeout_frames - tracker.steady_frame_count, 0) / FADE_FRAMES
    if gain < 1:
        for d in range(len(target_spectrum)):
            target_spectrum[d] = scale_complex(target_spectrum[d], gain)
