"""Adapt the stream's copy of the voices to the current microphone, room and talkers, in rounds of small steps."""

import math
from collections.abc import Sequence

from rtsep.inference.talker import TalkerModel
from rtsep.native.jit import entry, kernel
from rtsep.native.structs import Floats, Struct
from rtsep.refiner.adapter import VoiceAdapter, accumulate_frame, compute_responsibilities, start_round, update_mean
from rtsep.refiner.dimensions import ACTIVE_PROBABILITY, HALF_EVIDENCE_FRAMES, INACTIVE_PROBABILITY, MIN_TARGET_FRAMES
from rtsep.refiner.network import Network
from rtsep.refiner.voice_encoder import VoiceEncoder, encode_gains, encode_token

FRAMES_PER_STEP = 3  # with 64 components a voice, a round takes 4 s, as a training segment does
MIN_LOG_ODDS = 0.5  # of the tracker, for a frame to count as confirmed
TRACKER_WEIGHT = 1.2  # of its log odds, against the refiner's activity logits
OTHER_MARGIN = 2.5  # subtracted from its log odds of another talker: adapting their voice to the target would mute them
_ACTIVE_LOGIT, _INACTIVE_LOGIT = (math.log(p / (1 - p)) for p in (ACTIVE_PROBABILITY, INACTIVE_PROBABILITY))


class Adaptation(Struct):
    adapters: list[VoiceAdapter]  # the target's first
    talker_count: int
    encoder: VoiceEncoder
    target_frames: int  # in which the target certainly spoke
    min_log_odds: float
    tracker_weight: float
    step_index: int
    frames_until_step: int

    def __init__(self, talkers: Sequence[TalkerModel]) -> None:
        self.adapters = [VoiceAdapter(talker) for talker in talkers]
        self.talker_count = len(talkers)
        self.encoder = VoiceEncoder(talkers)
        self.min_log_odds = MIN_LOG_ODDS
        self.tracker_weight = TRACKER_WEIGHT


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
def _is_solo(own_logit: float, other_logit: float, shift: float) -> bool:
    """Whether the refiner's activities, moved by `shift` towards a role, give the frame to that role alone."""
    return own_logit + shift > _ACTIVE_LOGIT and other_logit - shift < _INACTIVE_LOGIT


@kernel
def adapt_to_frame(
    adaptation: Adaptation, network: Network, log_power: Floats, embedding: Floats, log_odds: float
) -> None:
    """Add the frame to the voice that is alone in it. Several others stay as enrolled.

    log_odds: the tracker's, that the frame is the target's. The target's responsibilities are already computed.
    """
    logits = network.activity_logits
    adaptation.target_frames += logits[0] > _ACTIVE_LOGIT and log_odds > adaptation.min_log_odds
    shift = adaptation.tracker_weight * log_odds
    if log_odds > adaptation.min_log_odds and _is_solo(logits[0], logits[1], shift):
        accumulate_frame(adaptation.adapters[0], log_power, embedding)
    other_shift = adaptation.tracker_weight * max(-log_odds - OTHER_MARGIN, 0.0)
    is_interferer_alone = -log_odds > adaptation.min_log_odds and _is_solo(logits[1], logits[0], other_shift)
    if is_interferer_alone and adaptation.target_frames >= MIN_TARGET_FRAMES and adaptation.talker_count == 2:
        compute_responsibilities(adaptation.adapters[1])
        accumulate_frame(adaptation.adapters[1], log_power, embedding)
    if adaptation.frames_until_step == 0:
        take_adaptation_step(adaptation, network)
        adaptation.frames_until_step = FRAMES_PER_STEP
    adaptation.frames_until_step -= 1
