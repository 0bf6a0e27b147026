"""The queue between the engine and the tracker's worker: segments of sound go in, and evidence comes back.

Each of the queue's three counters has one writer, so neither side takes a lock.
"""

from rtsep.constants import EMBEDDING_SIZE, REFINER_BIN_COUNT
from rtsep.native.jit import entry, kernel
from rtsep.native.simd import round_up_to_lanes
from rtsep.native.structs import Floats, Floats2, Struct, acquire, zeros

SEGMENT_FRAMES = 25  # active ones
WINDOW_SEGMENTS = 4  # the speaker model reads up to this many consecutive segments
RESULT_DELAY_FRAMES = 4  # from a segment's end until its evidence applies: time for the speaker model to run
QUEUE_LENGTH = 8  # if the worker is this far behind, new segments are dropped


class Evidence(Struct):
    """What the tracker knows as of one segment. A level is the log of the mean power of active frames."""

    log_odds: float  # that the window which ends with this segment is the target's
    window_seconds: float
    # A frame's score is weights · log power + bias.
    contrast_weights: Floats  # the target's mean score is 1, and the others' is -1
    contrast_bias: float
    position_weights: Floats  # the target's mean score is 1, and that of a smooth spectrum is 0
    position_bias: float
    # In the bundled encoder's space
    target_embedding: Floats  # the target's mean in this stream, of unit length
    embedding_weights: Floats  # the score is about 1 for the target and -1 for the others, with no bias
    # Of the labelled speech
    target_confidence: float  # from 0 to 1, with its amount
    other_confidence: float
    target_level: float
    other_level: float
    # With no enrolled target
    caller_number: int  # counts the changes of caller
    caller_power: float
    is_caller: int  # whether the window is the caller's own, and not merely as near

    def __init__(self) -> None:
        self.contrast_weights, self.position_weights = (zeros(REFINER_BIN_COUNT) for _ in range(2))
        self.target_embedding, self.embedding_weights = (zeros(EMBEDDING_SIZE) for _ in range(2))


class Segment(Struct):
    log_powers: Floats2  # (SEGMENT_FRAMES, REFINER_BIN_COUNT), not relative to the tracked level
    speech_probabilities: Floats  # one per frame
    embedding_sum: Floats  # of the bundled encoder's output
    power_sum: float
    kept_power_sum: float  # the part of it that the gate's voice stage kept
    whisper_sum: float  # of the probability of whispered speech
    starts_run: int  # whether it follows a pause
    is_narrowband: int
    end_frame: int
    evidence: Evidence  # the worker's result

    def __init__(self) -> None:
        self.log_powers = zeros(SEGMENT_FRAMES, REFINER_BIN_COUNT)
        self.speech_probabilities = zeros(round_up_to_lanes(SEGMENT_FRAMES))
        self.embedding_sum = zeros(EMBEDDING_SIZE)
        self.evidence = Evidence()


class SegmentQueue(Struct):
    segments: list[Segment]
    written_count: int  # by the engine
    processed_count: int  # by the worker
    applied_count: int  # by the engine

    def __init__(self) -> None:
        self.segments = [Segment() for _ in range(QUEUE_LENGTH)]


@kernel
def get_applied_segment(queue: SegmentQueue) -> Segment:
    """The segment whose evidence is in force. Before the first, its evidence is all zeros."""
    return queue.segments[(queue.applied_count - 1) % QUEUE_LENGTH]


@kernel
def is_queue_full(queue: SegmentQueue) -> bool:
    return queue.written_count - queue.applied_count >= QUEUE_LENGTH - 1


@kernel
def is_result_due(queue: SegmentQueue, index: int, frame: int) -> bool:
    """Whether segment `index` is complete, and ended at least RESULT_DELAY_FRAMES before `frame`."""
    return index < queue.written_count and frame >= queue.segments[index % QUEUE_LENGTH].end_frame + RESULT_DELAY_FRAMES


@kernel
def apply_due_results(queue: SegmentQueue, frame: int) -> None:
    while queue.applied_count < queue.processed_count and is_result_due(queue, queue.applied_count, frame):
        queue.applied_count += 1
    acquire()


@entry
def count_pending_segments(queue: SegmentQueue) -> int:
    """For the worker. This and `finish_segment` order its memory accesses, which Python's own do not."""
    count = queue.written_count - queue.processed_count
    acquire()
    return count


@entry
def finish_segment(queue: SegmentQueue) -> None:
    queue.processed_count += 1
