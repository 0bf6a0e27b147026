"""Adapt the stream's copy of the voices to the current microphone, room and talkers, in rounds of small steps."""

from collections.abc import Sequence

from rtsep.inference.talker import TalkerModel
from rtsep.native.jit import entry, kernel
from rtsep.native.structs import Floats, Struct
from rtsep.refiner.adapter import VoiceAdapter, accumulate_frame, compute_responsibilities, start_round, update_mean
from rtsep.refiner.dimensions import ACTIVE_PROBABILITY, HALF_EVIDENCE_FRAMES, INACTIVE_PROBABILITY, MIN_TARGET_FRAMES
from rtsep.refiner.network import Network
from rtsep.refiner.voice_encoder import VoiceEncoder, encode_gains, encode_token

FRAMES_PER_STEP = 3  # with 64 components a voice, a round takes 4 s, as a training segment does


class Adaptation(Struct):
    adapters: list[VoiceAdapter]  # the target's first
    talker_count: int
    encoder: VoiceEncoder
    target_frames: int  # in which the target certainly spoke
    step_index: int
    frames_until_step: int

    def __init__(self, talkers: Sequence[TalkerModel]) -> None:
        self.adapters = [VoiceAdapter(talker) for talker in talkers]
        self.talker_count = len(talkers)
        self.encoder = VoiceEncoder(talkers)


@kernel
def take_adaptation_step(adaptation: Adaptation, network: Network) -> None:
    """Update and encode one component, or one block's gains. A round's last step sets the evidence conditions."""
    encoder = adaptation.encoder
    index = adaptation.step_index
    if index < len(encoder.talker_indices):
        adapter = adaptation.adapters[encoder.talker_indices[index]]
        if encoder.component_indices[index] == 0:
            start_round(adapter)
        update_mean(adapter, encoder.component_indices[index])
        encode_token(encoder, network, adapter.talker, index)
    else:
        encode_gains(encoder, network, index - len(encoder.talker_indices))
    adaptation.step_index = (index + 1) % encoder.step_count
    if adaptation.step_index == 0:
        for condition in range(3):
            frames = adaptation.adapters[condition].evidence_frames if condition < 2 else adaptation.target_frames
            network.conditions[condition] = frames / (frames + HALF_EVIDENCE_FRAMES)


@entry
def run_round(adaptation: Adaptation, network: Network) -> None:
    """A whole round of steps at once."""
    for _ in range(adaptation.encoder.step_count):
        take_adaptation_step(adaptation, network)


@kernel
def adapt_to_frame(
    adaptation: Adaptation, network: Network, log_power: Floats, log_level: float, embedding: Floats, activity: Floats
) -> None:
    """Add the frame to the voice that is alone in it, by activity (target, other). Several others stay as enrolled.

    The target's responsibilities are already computed, for the network's input.
    """
    adaptation.target_frames += activity[0] > ACTIVE_PROBABILITY
    if activity[0] > ACTIVE_PROBABILITY and activity[1] < INACTIVE_PROBABILITY:
        accumulate_frame(adaptation.adapters[0], log_power, log_level, embedding)
    is_interferer_alone = activity[1] > ACTIVE_PROBABILITY and activity[0] < INACTIVE_PROBABILITY
    if is_interferer_alone and adaptation.target_frames >= MIN_TARGET_FRAMES and adaptation.talker_count == 2:
        compute_responsibilities(adaptation.adapters[1])
        accumulate_frame(adaptation.adapters[1], log_power, log_level, embedding)
    if adaptation.frames_until_step == 0:
        take_adaptation_step(adaptation, network)
        adaptation.frames_until_step = FRAMES_PER_STEP
    adaptation.frames_until_step -= 1
