"""The speaker encoder: log power in, an embedding out every STEP_FRAMES frames.

An embedding has two parts, which make different errors: a recurrent network's and the supervector encoder's.
The speech detector reads the network's last hidden layer.
"""

import math

from rtsep.constants import EMBEDDING_PART_SIZE, EMBEDDING_SIZE, REFINER_BIN_COUNT
from rtsep.native.functions import compute_dot, copy, exp, scale_in_place, sigmoid
from rtsep.native.jit import entry, kernel
from rtsep.native.simd import LANES, load, round_up_to_lanes, store
from rtsep.native.structs import Floats, Floats2, Struct, allocate_on_stack, zeros
from rtsep.nn.layers import (
    ACCUMULATE,
    OVERWRITE,
    Mlp,
    add_recurrence,
    apply_linear_int8,
    apply_linear_int16,
    apply_mlp,
    apply_rms_norm,
    apply_silu,
)
from rtsep.speaker.dimensions import (
    CONTEXT_FRAMES,
    CONVOLUTION_CHANNELS,
    ENCODER_BLOCK_COUNT,
    ENCODER_WIDTH,
    MEL_COUNT,
    MEL_FLOOR,
    PART_SCALES,
    STEP_FRAMES,
)
from rtsep.speaker.supervector import SupervectorEncoder, compress_mel, update_supervector
from rtsep.speaker.weights import EncoderWeights, load_encoder, load_speech_detector

_HISTORY_FRAMES = CONTEXT_FRAMES + 1
_MEL_PADDING = 3
_FIRST_ROW_COUNT = MEL_COUNT // 2
_FIRST_ROW_SIZE = 3 * CONVOLUTION_CHANNELS
_SECOND_ROW_COUNT = MEL_COUNT // 4
_SECOND_OUTPUT_SIZE = _SECOND_ROW_COUNT * CONVOLUTION_CHANNELS


class SpeakerEncoder(Struct):
    weights: EncoderWeights
    speech_detector: Mlp
    frame_count: int
    supervector: SupervectorEncoder
    mel_history: Floats  # (padded mels, _HISTORY_FRAMES), oldest first
    first_output: Floats  # (1 + _FIRST_ROW_COUNT + 1, _FIRST_ROW_SIZE), with zeros in the outer rows
    states: Floats2  # (ENCODER_BLOCK_COUNT, ENCODER_WIDTH)
    summary: Floats  # (ENCODER_WIDTH,): the last hidden layer
    speech: Floats  # the first two elements: the probability of speech; of whispered speech
    network_part: Floats  # (EMBEDDING_PART_SIZE,). Its norm, under 1, is the confidence
    embedding: Floats  # (EMBEDDING_SIZE,): the output, with that norm

    def __init__(self) -> None:
        self.weights = load_encoder()[0]
        self.speech_detector = load_speech_detector()
        self.supervector = SupervectorEncoder()
        self.mel_history = zeros(round_up_to_lanes((MEL_COUNT + 2 * _MEL_PADDING) * _HISTORY_FRAMES))
        self.first_output = zeros((_FIRST_ROW_COUNT + 2) * _FIRST_ROW_SIZE)
        self.states = zeros(ENCODER_BLOCK_COUNT, ENCODER_WIDTH)
        self.summary = zeros(ENCODER_WIDTH)
        self.speech = zeros(LANES)
        self.network_part = zeros(EMBEDDING_PART_SIZE)
        self.embedding = zeros(EMBEDDING_SIZE)


@kernel
def _append_mel_frame(encoder: SpeakerEncoder, log_power: Floats) -> None:
    power = allocate_on_stack(REFINER_BIN_COUNT)
    log_mel = allocate_on_stack(MEL_COUNT)
    for d in range(0, REFINER_BIN_COUNT, LANES):
        store(power, d, exp(load(log_power, d)))
    update_supervector(encoder.supervector, power)
    for row in range(0, MEL_COUNT, LANES):
        store(log_mel, row, compress_mel(load(encoder.supervector.mel_power, row), MEL_FLOOR))
    column = CONTEXT_FRAMES - (-encoder.frame_count) % STEP_FRAMES
    history = encoder.mel_history
    for row in range(MEL_COUNT):
        history[(_MEL_PADDING + row) * _HISTORY_FRAMES + column] = log_mel[row]
    encoder.frame_count += 1


@kernel
def _apply_convolutions(encoder: SpeakerEncoder, out: Floats) -> None:
    """out (_SECOND_OUTPUT_SIZE,) from mel_history, which then moves on by one step."""
    weights = encoder.weights
    history = encoder.mel_history
    rows = encoder.first_output[_FIRST_ROW_SIZE:]
    apply_linear_int16(weights.first_convolution, history, 2 * _HISTORY_FRAMES, _FIRST_ROW_COUNT, rows, OVERWRITE)
    apply_silu(rows, _FIRST_ROW_COUNT * _FIRST_ROW_SIZE)
    apply_linear_int16(
        weights.second_convolution, encoder.first_output, 2 * _FIRST_ROW_SIZE, _SECOND_ROW_COUNT, out, OVERWRITE
    )
    apply_silu(out, _SECOND_OUTPUT_SIZE)
    for row in range(_MEL_PADDING, _MEL_PADDING + MEL_COUNT):
        for column in range(_HISTORY_FRAMES - STEP_FRAMES):
            history[row * _HISTORY_FRAMES + column] = history[row * _HISTORY_FRAMES + column + STEP_FRAMES]


@kernel
def _join_parts(encoder: SpeakerEncoder) -> None:
    network_part = encoder.network_part
    supervector_part = encoder.supervector.embedding
    confidence = math.sqrt(compute_dot(network_part, network_part))
    scale = PART_SCALES[1] * confidence / max(math.sqrt(compute_dot(supervector_part, supervector_part)), 1e-6)
    for i in range(0, EMBEDDING_PART_SIZE, LANES):
        store(encoder.embedding, i, PART_SCALES[0] * load(network_part, i))
        store(encoder.embedding, EMBEDDING_PART_SIZE + i, scale * load(supervector_part, i))


@kernel
def encode_frame(encoder: SpeakerEncoder, log_power: Floats) -> None:
    """Append log_power (REFINER_BIN_COUNT or more,). The frame that ends a step updates `embedding`."""
    _append_mel_frame(encoder, log_power)
    if encoder.frame_count % STEP_FRAMES != 1:
        return
    weights = encoder.weights
    hidden = allocate_on_stack(_SECOND_OUTPUT_SIZE)
    features = allocate_on_stack(ENCODER_WIDTH)
    _apply_convolutions(encoder, hidden)
    apply_rms_norm(hidden, _SECOND_OUTPUT_SIZE, hidden)
    apply_linear_int8(weights.input, hidden, features, OVERWRITE)
    for index in range(ENCODER_BLOCK_COUNT):
        apply_rms_norm(features, ENCODER_WIDTH, hidden)
        add_recurrence(weights.blocks[index].recurrence, hidden, encoder.states[index], features)
        apply_rms_norm(features, ENCODER_WIDTH, hidden)
        apply_mlp(weights.blocks[index].mlp, hidden, features, ACCUMULATE)
    apply_rms_norm(features, ENCODER_WIDTH, encoder.summary)
    apply_mlp(encoder.speech_detector, encoder.summary, encoder.speech, OVERWRITE)
    store(encoder.speech, 0, sigmoid(load(encoder.speech, 0)))
    output = encoder.network_part
    apply_linear_int8(weights.output, encoder.summary, output, OVERWRITE)
    scale_in_place(output, 1 / math.sqrt(1 + compute_dot(output, output)))
    _join_parts(encoder)


@entry
def encode_frames(encoder: SpeakerEncoder, log_powers: Floats2, embeddings: Floats2) -> None:
    """Write embeddings (frames, EMBEDDING_SIZE) for log_powers (frames, BIN_COUNT)."""
    for frame in range(len(log_powers)):
        encode_frame(encoder, log_powers[frame])
        copy(encoder.embedding, embeddings[frame])
