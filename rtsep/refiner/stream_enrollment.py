"""With no target, fit the refiner's target voice to the frames that the tracker gives to the caller.

An update runs in small steps over the next frames, so no frame takes long and the result depends on the audio alone.
"""

from rtsep.constants import COMPONENT_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.native.functions import fill
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Floats, Struct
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

MAX_CALLER_FRAMES = 2000  # older speech decays beyond this
UPDATE_FRAMES = 15  # of the caller's loud speech, between updates
STEPS_PER_FRAME = 8  # an update then takes a quarter of a second
DOMINANT_POWER_RATIO = 0.45  # to the caller's mean. Weaker frames, unless silent, may be a background talker's
SILENT_POWER_RATIO = 0.007


class StreamEnrollment(Struct):
    voice: RunningVoice
    caller_number: int  # the tracker's, of the talker that `voice` belongs to
    power: float  # the mean of the caller's active frames
    level: float  # as tracked during their latest speech
    speech_frame_count: int  # since that talker became the caller
    new_frame_count: int  # since the latest update began
    step_index: int  # of the update in progress, or -1

    def __init__(self) -> None:
        self.voice = RunningVoice()
        self.step_index = -1


@kernel
def follow_caller(enrollment: StreamEnrollment, refiner: Refiner, caller_number: int, power: float) -> bool:
    """Whether the caller is another talker now. If so, discard the voice and the refiner's state for each role."""
    enrollment.power = power
    if caller_number == enrollment.caller_number:
        return False
    enrollment.caller_number = caller_number
    enrollment.speech_frame_count = 0
    decay_voice(enrollment.voice, 0.0)
    for role in range(2):
        clear_adapter(refiner.adaptation.adapters[role])
    fill(refiner.network.states, 0.0)
    refiner.adaptation.target_frames = 0
    return True


@kernel
def _take_update_step(enrollment: StreamEnrollment, refiner: Refiner) -> None:
    """An update makes one pass over the components, then one round of the refiner's adaptation."""
    adaptation = refiner.adaptation
    if enrollment.step_index < COMPONENT_COUNT:
        update_component(enrollment.voice, adaptation.adapters[0], refiner.network, enrollment.step_index)
    else:
        take_adaptation_step(adaptation, refiner.network)
    is_last = enrollment.step_index + 1 == COMPONENT_COUNT + adaptation.encoder.step_count
    enrollment.step_index = -1 if is_last else enrollment.step_index + 1


@kernel
def enroll_frame(
    enrollment: StreamEnrollment, refiner: Refiner, front_end: FrontEnd, embedding: Floats, is_caller: bool
) -> None:
    """Call for each frame. is_caller: the frame lies in one of the caller's turns."""
    voice = enrollment.voice
    is_dominant = front_end.power > DOMINANT_POWER_RATIO * enrollment.power
    if is_caller and (is_dominant or 0 < front_end.power < SILENT_POWER_RATIO * enrollment.power):
        add_voice_frame(voice, front_end.log_power, refiner.adaptation.adapters[0].responsibilities)
    if is_caller and is_dominant:
        for i in range(0, len(embedding), LANES):
            store(voice.embedding_sum, i, load(voice.embedding_sum, i) + load(embedding, i))
        enrollment.level = front_end.level
        enrollment.speech_frame_count += 1
        enrollment.new_frame_count += 1
    if enrollment.step_index < 0 and enrollment.new_frame_count >= UPDATE_FRAMES:
        decay_voice(voice, MAX_CALLER_FRAMES / max(voice.frame_count, MAX_CALLER_FRAMES))
        prepare_update(voice, refiner.network)
        enrollment.new_frame_count = enrollment.step_index = 0
    for _ in range(STEPS_PER_FRAME):
        if enrollment.step_index >= 0:
            _take_update_step(enrollment, refiner)
