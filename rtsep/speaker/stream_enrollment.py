"""Enrol the caller while the stream runs, and pass the input until the networks keep that caller.

Each of the caller's segments updates the voice in small steps over the next frames, so no frame takes long and the
result depends on the audio alone.
"""

from rtsep.constants import BIN_COUNT, COMPONENT_COUNT, EMBEDDING_SIZE, REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.dsp.level import defer_level_drop
from rtsep.native.functions import add_scaled, copy, fill
from rtsep.native.jit import kernel
from rtsep.native.structs import Complexes, Floats, Floats2, Ints, Struct, zeros
from rtsep.refiner.adaptation import take_adaptation_step
from rtsep.refiner.running_voice import (
    RunningVoice,
    add_voice_frame,
    clear_adapter,
    decay_voice,
    prepare_update,
    update_component,
)
from rtsep.refiner.stream import Refiner
from rtsep.speaker.caller_selection import (
    DISTANT_LEVEL_RATIO,
    SEGMENT_FRAMES,
    CallerSelection,
    compute_speech_probability,
    is_caller_at_risk,
    is_caller_enrolled,
    observe_frame,
    select_segment,
)
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.gate import Gate
from rtsep.speaker.gate_target import clear_gate_state, update_gate_component, update_gate_self_ratios

DOMINANT_POWER_RATIO = 0.2  # to the caller's level. Weaker frames, unless silent, may be a background talker's
RESTART_DECAY = 0.1  # of the earlier speech, below which the caller counts as new
STEPS_PER_FRAME = 12  # an update then takes under half a segment
MIN_QUIET_FRAMES = 60  # before the recent embeddings describe the quiet sound, and not the speech before it
FADE_FRAMES = 25  # from the input to the separated caller


class StreamEnrollment(Struct):
    selection: CallerSelection
    voice: RunningVoice
    # The segment's frames
    row: int  # of the next frame
    log_powers: Floats2
    embeddings: Floats2
    responsibilities: Floats2
    is_silent: Ints
    # The update in progress
    is_updating: int
    step_index: int
    self_ratio_sums: Floats
    quiet_frame_count: int  # consecutive, far below the tracked level
    input_share: float  # of the output: 1 passes the input

    def __init__(self) -> None:
        self.selection = CallerSelection()
        self.voice = RunningVoice()
        self.log_powers = zeros(SEGMENT_FRAMES, REFINER_BIN_COUNT)
        self.embeddings = zeros(SEGMENT_FRAMES, EMBEDDING_SIZE)
        self.responsibilities = zeros(SEGMENT_FRAMES, COMPONENT_COUNT)
        self.is_silent = zeros(SEGMENT_FRAMES, dtype="int64")
        self.self_ratio_sums = zeros(2)
        self.input_share = 1.0


@kernel
def _add_segment(enrollment: StreamEnrollment, refiner: Refiner, decay: float) -> None:
    voice = enrollment.voice
    selection = enrollment.selection
    decay_voice(voice, decay)
    for row in range(SEGMENT_FRAMES):
        is_dominant = selection.powers[row] > DOMINANT_POWER_RATIO * selection.level
        if is_dominant:
            add_scaled(voice.embedding_sum, 1.0, enrollment.embeddings, row)
        if is_dominant or (enrollment.is_silent[row] and selection.powers[row] > 0):
            add_voice_frame(voice, enrollment.log_powers[row], enrollment.responsibilities[row])
    prepare_update(voice, refiner.network)
    enrollment.is_updating = 1
    enrollment.step_index = 0


@kernel
def _clear_roles(refiner: Refiner, gate: Gate) -> None:
    """Discard what the networks have stored about each role: the caller is new, or they removed the caller."""
    for role in range(2):
        clear_adapter(refiner.adaptation.adapters[role])
        fill(refiner.network.speaker_memory.means[role], 0.0)
    fill(refiner.network.states, 0.0)
    clear_gate_state(gate)


@kernel
def _take_update_step(enrollment: StreamEnrollment, refiner: Refiner, gate: Gate) -> None:
    """An update makes two passes over the components, then one round of the refiner's adaptation."""
    adaptation = refiner.adaptation
    adapter = adaptation.adapters[0]
    pass_index, k = divmod(enrollment.step_index, COMPONENT_COUNT)
    enrollment.step_index += 1
    if pass_index == 0:
        update_component(enrollment.voice, adapter, refiner.network, k)
        update_gate_component(gate, k, adapter.enrolled_mean[k], refiner.network.speaker_memory.enrolled[0])
    elif pass_index == 1:
        update_gate_self_ratios(gate, k, adapter.enrolled_mean[k], enrollment.self_ratio_sums)
    else:
        take_adaptation_step(adaptation, refiner.network)
        enrollment.is_updating = enrollment.step_index < 2 * COMPONENT_COUNT + adaptation.encoder.step_count


@kernel
def enroll_frame(
    enrollment: StreamEnrollment, front_end: FrontEnd, embedding: Floats, kept: Complexes, refiner: Refiner, gate: Gate
) -> None:
    """Add the latest frame, of which the networks' output is `kept`."""
    selection = enrollment.selection
    row = enrollment.row
    enrollment.row = (row + 1) % SEGMENT_FRAMES
    enrollment.is_silent[row] = front_end.power <= SPEECH_POWER * front_end.level
    copy(front_end.log_power, enrollment.log_powers[row])
    copy(embedding, enrollment.embeddings[row])
    copy(refiner.adaptation.adapters[0].responsibilities, enrollment.responsibilities[row])
    observe_frame(selection, row, front_end, embedding, kept, refiner.network.speaker_memory.enrolled[0])
    decay = select_segment(selection) if enrollment.row == 0 else 0.0
    if decay > 0:
        _add_segment(enrollment, refiner, decay)
        if decay < RESTART_DECAY or not selection.is_kept:
            _clear_roles(refiner, gate)
    else:
        for _ in range(STEPS_PER_FRAME):
            if enrollment.is_updating:
                _take_update_step(enrollment, refiner, gate)
    if not is_caller_enrolled(selection):
        refiner.adaptation.target_frames = 0  # which keeps the interferer's voice from adapting to the caller
    enrollment.quiet_frame_count = enrollment.quiet_frame_count + 1 if front_end.tracker.quiet_frame_count else 0
    if selection.level > 0 and not (selection.is_similar and enrollment.quiet_frame_count > MIN_QUIET_FRAMES):
        defer_level_drop(front_end.tracker)  # a distant talker must not be brought up to the caller's level


@kernel
def pass_uncertain_input(enrollment: StreamEnrollment, front_end: FrontEnd, embedding: Floats, out: Complexes) -> float:
    """Mix the input into the networks' output `out` (BIN_COUNT,) while they might remove the caller.

    Returns the probability that what this adds is a near talker's speech.
    """
    share = enrollment.input_share = (
        1.0 if is_caller_at_risk(enrollment.selection) else max(enrollment.input_share - 1 / FADE_FRAMES, 0.0)
    )
    out[BIN_COUNT - 1] = 0  # which the networks do not write
    for d in range(BIN_COUNT):
        out[d] += share * (front_end.spectrum[d] - out[d])
    nearness = front_end.power / (front_end.power + DISTANT_LEVEL_RATIO * front_end.level)
    return share * nearness * compute_speech_probability(embedding)
