"""The engine's level and bandwidth trackers, over whole streams. This needs no PyTorch."""

from rtsep.dsp.bandwidth import BandwidthTracker, track_bandwidth
from rtsep.dsp.level import LevelTracker, track_level
from rtsep.native.jit import entry
from rtsep.native.structs import Doubles, Doubles2, Ints


@entry
def track_levels(tracker: LevelTracker, powers: Doubles, vowel_shares: Doubles, levels: Doubles) -> None:
    """Write levels (frames,) for powers and vowel_shares (frames,)."""
    for frame in range(len(powers)):
        levels[frame] = track_level(tracker, powers[frame], vowel_shares[frame])


@entry
def track_bandwidths(tracker: BandwidthTracker, probe_powers: Doubles2, bandwidths: Ints) -> None:
    """Write bandwidths (frames,) for probe_powers (frames, len(PROBE_BINS))."""
    for frame in range(len(bandwidths)):
        bandwidths[frame] = track_bandwidth(tracker, probe_powers[frame])
