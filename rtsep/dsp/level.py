"""The level tracker: how loud speech is at the moment. Everything after it sees power relative to this level."""

import numpy as np

from rtsep.native.jit import kernel
from rtsep.native.structs import Doubles, Struct, zeros

LEVEL_DECAY = 0.997  # per frame: about 3 s of memory
PEAK_POWER_RATIO = 4.0  # of a syllable's peak to the level
# A sound this far above the level must last this long to raise the level permanently.
TRANSIENT_POWER_RATIO = 6.0
TRANSIENT_FRAMES = 14
# Sound this far below the level for this long is speech at a lower gain, if it has an onset and vowels.
LEVEL_DROP_RATIO = 12.0
LEVEL_DROP_FRAMES = 25
ONSET_POWER_RATIO = 4.0  # a reverberation tail has no such rise
VOWEL_FRAMES = 6  # within VOWEL_POWER_RATIO of the peak; a breath has fewer
VOWEL_POWER_RATIO = 6.0
VOWEL_BINS = (8, 48)  # 250 to 1,500 Hz
VOWEL_SHARE = 0.6  # a vowel has this much of the stream's mean share of power in VOWEL_BINS
VOWEL_FLOOR_RATIO = 40.0  # and this much more power there than the noise floor. A real room's pauses fluctuate by less
FLOOR_RISE = 1.01  # per frame, at most: 4 dB a second
MAX_DROP_RATIO = 100.0  # per drop
DROP_WEIGHT_FRAMES = 10.0  # the weight of the new level
PROVISIONAL_FRAMES = 150  # of sound at the new level, during which the saved level can be restored


class LevelTracker(Struct):
    recent_powers: Doubles  # the last frames' powers, newest first
    vowel_powers: Doubles  # the same, with 0 for frames that are no vowels
    mean_vowel_share: float
    noise_floor: float  # the recent minimum of the power in VOWEL_BINS
    square_sum: float
    power_sum: float
    quiet_frame_count: int  # consecutive
    has_dropped: int  # whether the latest frame made the level drop
    provisional_frame_count: int  # remaining
    saved_square_sum: float
    saved_power_sum: float

    def __init__(self) -> None:
        self.recent_powers, self.vowel_powers = (zeros(LEVEL_DROP_FRAMES, dtype=np.float64) for _ in range(2))


@kernel
def _estimate_quiet_level(tracker: LevelTracker) -> float:
    """The level of the recent frames, or 0 if they are not like speech."""
    square_sum = 0.0
    power_sum = 0.0
    min_power = tracker.recent_powers[-1]
    peak = 0.0
    has_onset = False
    vowel_count = 0
    for power in tracker.recent_powers[::-1]:
        square_sum = square_sum + power * power
        power_sum = power_sum + power
        min_power = min(min_power, power)
        peak = max(peak, power)
        has_onset |= power > ONSET_POWER_RATIO * min_power
    for power in tracker.vowel_powers:
        vowel_count += power > peak / VOWEL_POWER_RATIO
    return square_sum / power_sum if has_onset and vowel_count >= VOWEL_FRAMES else 0.0


@kernel
def _track_level_drop(tracker: LevelTracker, power: float) -> None:
    """Drop the level to quiet speech at once, and restore it if a sound too loud for that speech follows."""
    level = tracker.square_sum / tracker.power_sum
    tracker.quiet_frame_count = tracker.quiet_frame_count + 1 if power < level / LEVEL_DROP_RATIO else 0
    lower_level = _estimate_quiet_level(tracker) if tracker.quiet_frame_count >= LEVEL_DROP_FRAMES else 0.0
    if tracker.provisional_frame_count and power > max(
        tracker.saved_square_sum / tracker.saved_power_sum / PEAK_POWER_RATIO, TRANSIENT_POWER_RATIO * level
    ):
        tracker.square_sum = tracker.saved_square_sum
        tracker.power_sum = tracker.saved_power_sum
        tracker.provisional_frame_count = 0
    elif tracker.quiet_frame_count == 0:
        tracker.provisional_frame_count = max(tracker.provisional_frame_count - 1, 0)
    elif lower_level > 0:
        if not tracker.provisional_frame_count:
            tracker.saved_square_sum = tracker.square_sum
            tracker.saved_power_sum = tracker.power_sum
            tracker.provisional_frame_count = PROVISIONAL_FRAMES
        level = max(lower_level, level / MAX_DROP_RATIO)
        tracker.square_sum = DROP_WEIGHT_FRAMES * level * level
        tracker.power_sum = DROP_WEIGHT_FRAMES * level
        tracker.quiet_frame_count = 0
        tracker.has_dropped = 1


@kernel
def track_level(tracker: LevelTracker, power: float, vowel_share: float) -> float:
    """Add one frame's mean power p and return the level: a running Σp² / Σp, which holds through pauses.

    vowel_share is the part of p in VOWEL_BINS. Scaling the input scales the level and changes nothing else. Digital
    silence leaves the level as it is.
    """
    recent_powers = tracker.recent_powers
    has_started = tracker.power_sum > 0
    tracker.has_dropped = 0
    if power < 1e-60:
        return tracker.square_sum / tracker.power_sum if has_started else 1.0
    for i in range(LEVEL_DROP_FRAMES - 1, 0, -1):
        recent_powers[i] = recent_powers[i - 1] if has_started else power
        tracker.vowel_powers[i] = tracker.vowel_powers[i - 1]
    vowel_power = vowel_share * power
    tracker.noise_floor = min(FLOOR_RISE * tracker.noise_floor or vowel_power, vowel_power)
    is_audible = vowel_power > VOWEL_FLOOR_RATIO * tracker.noise_floor
    tracker.vowel_powers[0] = power if is_audible and vowel_share > VOWEL_SHARE * tracker.mean_vowel_share else 0.0
    recent_powers[0] = sustained = peak = power
    for i in range(1, TRANSIENT_FRAMES):
        sustained = min(sustained, recent_powers[i])
        peak = max(peak, recent_powers[i])
    if has_started:
        _track_level_drop(tracker, power)
        typical_power = max(tracker.square_sum / tracker.power_sum, sustained)
        power = typical_power if power > TRANSIENT_POWER_RATIO * typical_power else power
    tracker.square_sum = LEVEL_DECAY * tracker.square_sum + power * power
    tracker.power_sum = LEVEL_DECAY * tracker.power_sum + power
    tracker.mean_vowel_share += (vowel_share - tracker.mean_vowel_share) * power / tracker.power_sum
    return max(tracker.square_sum / tracker.power_sum, peak / PEAK_POWER_RATIO)
