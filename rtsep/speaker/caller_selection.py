"""With no target, decide which speech is the caller's: that of the first talker, or of a much nearer later one.

The stream is judged in segments of half a second. A level is Σp² / Σp over the frames' powers p, as in `dsp/level.py`.
"""

import math

import numpy as np

from rtsep.constants import EMBEDDING_SIZE, REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd, sum_power
from rtsep.native.functions import compute_dot
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Complexes, Doubles, Floats, Struct, zeros
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.validation import MIN_SPEECH_CONFIDENCE

MIN_CALLER_SIMILARITY = 0.43  # of the recent embeddings to the caller's. It belongs to the shipped speaker encoder
SEGMENT_FRAMES = 50
MIN_SEGMENT_SPEECH_FRAMES = 8  # that the speaker encoder is confident of; noise has fewer
MIN_CALLER_FRAMES = 150  # of the caller's speech, before anything is removed
MAX_CALLER_FRAMES = 2000  # older speech decays beyond this
RECENT_DECAY = 0.97  # per frame: a third of a second
MIN_KEPT_SHARE = 0.5  # of the input's power, for speech to count as kept by the networks
# Relative to the caller's level
NEARER_LEVEL_RATIO = 2.5  # a talker above this takes over
DISTANT_LEVEL_RATIO = 0.35  # a segment below this is not enrolled
PROVISIONAL_DISTANT_LEVEL_RATIO = 0.25  # until MIN_CALLER_FRAMES, while the level is still rough
AUDIBLE_POWER_RATIO = 0.01  # a frame above this counts towards MIN_CALLER_FRAMES
GREETING_LEVEL_DECAY = 0.9  # per distant segment, until MIN_CALLER_FRAMES: a loud greeting cannot block enrolment


class CallerSelection(Struct):
    # The caller's speech, in sums that decay together
    frame_count: float
    square_sum: float
    power_sum: float
    level: float  # 0 before any speech
    is_kept: int  # whether the networks kept the caller's latest segment
    # The last third of a second
    recent_embedding: Floats
    recent_square_sum: float
    recent_power: float
    recent_kept_power: float
    is_similar: int  # to the caller
    is_nearer: int  # much louder than the caller, and not recognised as them
    # The segment
    powers: Doubles  # (SEGMENT_FRAMES,)
    kept_power_sum: float
    speech_frame_count: int

    def __init__(self) -> None:
        self.recent_embedding = zeros(EMBEDDING_SIZE)
        self.powers = zeros(SEGMENT_FRAMES, dtype=np.float64)


@kernel
def compute_speech_probability(embedding: Floats) -> float:
    """From the speaker encoder's confidence, for any talker."""
    return 1 / (1 + (MIN_SPEECH_CONFIDENCE**2 / (compute_dot(embedding, embedding) + 1e-6)) ** 8)


@kernel
def observe_frame(
    selection: CallerSelection, row: int, front_end: FrontEnd, embedding: Floats, kept: Complexes, caller: Floats
) -> None:
    """Add the latest frame at `row` of the segment. kept: the networks' output. caller: a unit-length embedding."""
    is_audible = front_end.power > SPEECH_POWER * front_end.level
    kept_power = sum_power(kept, 0, REFINER_BIN_COUNT) / REFINER_BIN_COUNT
    if row == 0:
        selection.kept_power_sum = 0.0
        selection.speech_frame_count = 0
    selection.powers[row] = front_end.power
    selection.kept_power_sum += kept_power
    selection.speech_frame_count += is_audible and compute_speech_probability(embedding) > 0.5
    # The offsets prevent denormals.
    selection.recent_square_sum = RECENT_DECAY * selection.recent_square_sum + front_end.power**2 + 1e-200
    selection.recent_power = RECENT_DECAY * selection.recent_power + front_end.power + 1e-100
    selection.recent_kept_power = RECENT_DECAY * selection.recent_kept_power + kept_power + 1e-100
    recent = selection.recent_embedding
    for i in range(0, EMBEDDING_SIZE, LANES):
        store(recent, i, RECENT_DECAY * load(recent, i) + (1.0 if is_audible else 1e-6) * load(embedding, i))
    selection.is_similar = compute_dot(recent, caller) > MIN_CALLER_SIMILARITY * math.sqrt(compute_dot(recent, recent))
    is_recognized = selection.is_similar and selection.recent_kept_power > MIN_KEPT_SHARE * selection.recent_power
    is_louder = front_end.tracker.square_sum > NEARER_LEVEL_RATIO * selection.level * front_end.tracker.power_sum
    selection.is_nearer = is_louder and not is_recognized


@kernel
def is_caller_enrolled(selection: CallerSelection) -> bool:
    """Whether the networks can be trusted to keep the caller."""
    return selection.frame_count >= MIN_CALLER_FRAMES and selection.is_kept != 0


@kernel
def is_caller_at_risk(selection: CallerSelection) -> bool:
    """Whether the latest sound may be the caller's speech, which the networks may remove."""
    is_near = selection.recent_square_sum > DISTANT_LEVEL_RATIO * selection.level * selection.recent_power
    return selection.frame_count < MIN_CALLER_FRAMES or selection.is_nearer != 0 or (is_near and not selection.is_kept)


@kernel
def select_segment(selection: CallerSelection) -> float:
    """Call after a segment's last frame. If it is the caller's, returns the decay of their earlier speech; else 0."""
    if selection.speech_frame_count < MIN_SEGMENT_SPEECH_FRAMES:
        return 0.0
    square_sum = 0.0
    power_sum = 0.0
    for power in selection.powers:
        square_sum += power * power
        power_sum += power
    level = square_sum / power_sum
    is_provisional = selection.frame_count < MIN_CALLER_FRAMES
    is_kept = selection.kept_power_sum > MIN_KEPT_SHARE * power_sum
    if level < (PROVISIONAL_DISTANT_LEVEL_RATIO if is_provisional else DISTANT_LEVEL_RATIO) * selection.level:
        if is_provisional:
            selection.square_sum *= GREETING_LEVEL_DECAY
            selection.level *= GREETING_LEVEL_DECAY
        return 0.0
    decay = MAX_CALLER_FRAMES / max(selection.frame_count, MAX_CALLER_FRAMES)
    if is_provisional or selection.is_nearer:
        exponent = 2 if is_provisional else 4  # a caller's own first words vary in level
        decay = min(decay, max((NEARER_LEVEL_RATIO * selection.level / level) ** exponent, 1e-6))
    elif not (is_kept or selection.is_similar):
        return 0.0
    selection.is_kept = is_kept
    selection.square_sum = decay * selection.square_sum + square_sum
    selection.power_sum = decay * selection.power_sum + power_sum
    selection.level = selection.square_sum / selection.power_sum
    selection.frame_count *= decay
    for power in selection.powers:
        selection.frame_count += power > AUDIBLE_POWER_RATIO * selection.level
    return decay
