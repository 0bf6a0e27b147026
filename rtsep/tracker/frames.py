"""The tracker's share of each frame, in the engine: score it by the latest evidence, and add it to a segment."""

import math

from rtsep.constants import EMBEDDING_SIZE, REFINER_BIN_COUNT
from rtsep.dsp.bandwidth import WIDEBAND
from rtsep.dsp.frontend import FrontEnd, sum_power
from rtsep.native.functions import clip, compute_dot, fill
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Floats, Struct, zeros
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.encoder import SpeakerEncoder
from rtsep.tracker.segments import (
    QUEUE_LENGTH,
    SEGMENT_FRAMES,
    SegmentQueue,
    apply_due_results,
    get_applied_segment,
    is_queue_full,
)

# A frame is active if it is above SPEECH_POWER and above the noise floor. A real room's pauses are never silent.
ACTIVITY_BINS = (8, 110)  # 250 to 3,400 Hz
ACTIVE_FLOOR_RATIO = 4.0
FLOOR_SMOOTHING = 0.3  # per frame, of the power whose minimum is the floor
FLOOR_RISE = 1.005  # per frame, at most: 2 dB a second
PAUSE_FRAMES = 20  # more inactive frames than this end a run of segments
ENCODER_LAG_FRAMES = 12  # for which the bundled encoder still describes the sound before a pause
CONTRAST_SMOOTHING = 0.12  # per active frame
CONTRAST_LOG_ODDS = 6.0  # of a smoothed contrast score of 1
MAX_SCORE = 4.0


class FrameTracker(Struct):
    queue: SegmentQueue
    log_power: Floats  # the latest frame's, not relative to the tracked level
    band_power: float  # in ACTIVITY_BINS
    smoothed_band_power: float
    noise_floor: float
    is_active: int
    last_active_frame: int
    run_start_frame: int
    run_frame_count: int  # of active frames
    # The latest frame's scores
    is_same_run: int  # as the window of the evidence in force
    contrast_score: float
    smoothed_contrast_score: float
    position_score: float
    log_odds: float  # that it is the target's

    def __init__(self) -> None:
        self.queue = SegmentQueue()
        self.log_power = zeros(REFINER_BIN_COUNT)


@kernel
def _track_activity(tracker: FrameTracker, front_end: FrontEnd, frame: int) -> None:
    power = tracker.band_power = sum_power(front_end.spectrum, ACTIVITY_BINS[0], ACTIVITY_BINS[1])
    if power > 0:
        tracker.smoothed_band_power += FLOOR_SMOOTHING * (power - tracker.smoothed_band_power)
        floor = FLOOR_RISE * tracker.noise_floor if frame > 6 and tracker.noise_floor else math.inf
        tracker.noise_floor = min(floor, tracker.smoothed_band_power)
    is_audible = front_end.power > SPEECH_POWER * front_end.level
    tracker.is_active = is_audible and power > ACTIVE_FLOOR_RATIO * tracker.noise_floor
    if frame - tracker.last_active_frame > PAUSE_FRAMES:
        tracker.run_start_frame = frame
        tracker.run_frame_count = 0
        tracker.smoothed_contrast_score = 0.0
    if tracker.is_active:
        tracker.last_active_frame = frame


@kernel
def score_frame(tracker: FrameTracker, front_end: FrontEnd, frame: int) -> None:
    """Call for every frame, in order."""
    _track_activity(tracker, front_end, frame)
    apply_due_results(tracker.queue, frame)
    segment = get_applied_segment(tracker.queue)
    evidence = segment.evidence
    log_power = tracker.log_power
    log_level = math.log(front_end.level)
    for d in range(0, REFINER_BIN_COUNT, LANES):
        store(log_power, d, load(front_end.log_power, d) + log_level)
    tracker.is_same_run = segment.end_frame > tracker.run_start_frame
    tracker.contrast_score = tracker.position_score = tracker.log_odds = 0.0
    if tracker.is_active:
        contrast = clip(compute_dot(evidence.contrast_weights, log_power) + evidence.contrast_bias, MAX_SCORE)
        position = clip(compute_dot(evidence.position_weights, log_power) + evidence.position_bias, MAX_SCORE)
        tracker.contrast_score = min(evidence.target_confidence, evidence.other_confidence) * contrast
        tracker.position_score = evidence.target_confidence * (position - 0.5)
        tracker.smoothed_contrast_score += CONTRAST_SMOOTHING * (
            tracker.contrast_score - tracker.smoothed_contrast_score
        )
    if tracker.is_active or tracker.run_frame_count:
        tracker.log_odds = tracker.is_same_run * evidence.log_odds + CONTRAST_LOG_ODDS * tracker.smoothed_contrast_score


@kernel
def append_frame(
    tracker: FrameTracker, front_end: FrontEnd, encoder: SpeakerEncoder, kept_share: float, frame: int
) -> None:
    """Add the frame to the open segment if it is active. kept_share: of its power, by the gate's voice stage."""
    queue = tracker.queue
    if not tracker.is_active:
        return
    if is_queue_full(queue):
        tracker.run_frame_count = 0
        return
    segment = queue.segments[queue.written_count % QUEUE_LENGTH]
    row = tracker.run_frame_count % SEGMENT_FRAMES
    if row == 0:
        segment.starts_run = tracker.run_frame_count == 0
        segment.power_sum = segment.kept_power_sum = segment.whisper_sum = 0.0
        fill(segment.embedding_sum, 0.0)
    tracker.run_frame_count += 1
    for d in range(0, REFINER_BIN_COUNT, LANES):
        store(segment.log_powers, (row, d), load(tracker.log_power, d))
    weight = min(tracker.run_frame_count / ENCODER_LAG_FRAMES, 1.0) ** 2
    for i in range(0, EMBEDDING_SIZE, LANES):
        store(segment.embedding_sum, i, load(segment.embedding_sum, i) + weight * load(encoder.embedding, i))
    segment.speech_probabilities[row] = encoder.speech[0]
    segment.whisper_sum += encoder.speech[1]
    segment.power_sum += front_end.power
    segment.kept_power_sum += min(max(kept_share, 0.0), 1.0) * front_end.power
    if row == SEGMENT_FRAMES - 1:
        segment.is_narrowband = front_end.bandwidth != WIDEBAND
        segment.end_frame = frame
        queue.written_count += 1
