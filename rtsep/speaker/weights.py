"""The weights of the speaker encoder and the speech detector, loaded once and shared by every stream."""

from functools import cache

import numpy as np

from rtsep.constants import EMBEDDING_PART_SIZE, ENCODER_ID_BYTES
from rtsep.native.simd import LANES
from rtsep.native.structs import Floats2, Ints, Struct, copy_aligned
from rtsep.nn.checkpoint import Checkpoint, open_checkpoint
from rtsep.nn.layers import Int8Linear, Int16Linear, Mlp, Recurrence
from rtsep.speaker.dimensions import (
    CLUSTER_COUNT,
    CLUSTER_FEATURE_COUNT,
    CONVOLUTION_CHANNELS,
    ENCODER_BLOCK_COUNT,
    ENCODER_WIDTH,
    MEL_COUNT,
    OUTPUT_SCALE,
    SPEECH_DETECTOR_SIZES,
    build_mel_matrix,
)


class BlockWeights(Struct):
    recurrence: Recurrence
    mlp: Mlp

    def __init__(self, checkpoint: Checkpoint, name: str, width: int, hidden_size: int) -> None:
        self.recurrence = Recurrence(checkpoint, f"{name}.recurrence", width)
        self.mlp = Mlp(checkpoint, f"{name}.mlp", (width, hidden_size, width))


class EncoderWeights(Struct):
    mel_first_bins: Ints  # (MEL_COUNT,)
    mel_weights: Floats2  # (MEL_COUNT, LANES), from each filter's first bin. No filter is wider
    first_convolution: Int16Linear  # (8 mels, 9 frames) -> (frames t-4, t-2 and t, channels)
    second_convolution: Int16Linear  # 4 such rows -> channels
    input: Int8Linear
    blocks: list[BlockWeights]
    output: Int8Linear
    # The supervector encoder
    cluster_features: Int8Linear
    clusters: Int8Linear
    projections: list[Int8Linear]  # one per cluster

    def __init__(self, checkpoint: Checkpoint) -> None:
        channels = CONVOLUTION_CHANNELS
        filters = build_mel_matrix().T
        self.mel_first_bins = (filters > 0).argmax(1)
        self.mel_weights = copy_aligned(np.take_along_axis(filters, self.mel_first_bins[:, None] + np.arange(LANES), 1))
        weight, bias = checkpoint.get_linear("conv_input.first", 5 * 8, channels)
        kernel = weight.reshape(channels, 5, 8).transpose(0, 2, 1)
        shifted_kernels = [np.pad(kernel, ((0, 0), (0, 0), (shift, 4 - shift))) for shift in (0, 2, 4)]
        self.first_convolution = Int16Linear(np.reshape(shifted_kernels, (3 * channels, -1)), np.tile(bias, 3))
        weight, bias = checkpoint.get_linear("conv_input.second", 3 * 4 * channels, channels)
        row_major_weight = weight.reshape(channels, 3, 4, channels).transpose(0, 2, 1, 3)
        self.second_convolution = Int16Linear(row_major_weight.reshape(channels, -1), bias)
        self.input = Int8Linear(*checkpoint.get_linear("conv_input.output", MEL_COUNT // 4 * channels, ENCODER_WIDTH))
        self.blocks = [
            BlockWeights(checkpoint, f"blocks.{index}", ENCODER_WIDTH, 2 * ENCODER_WIDTH)
            for index in range(ENCODER_BLOCK_COUNT)
        ]
        self.output = Int8Linear(*checkpoint.get_linear("output", ENCODER_WIDTH, EMBEDDING_PART_SIZE), OUTPUT_SCALE)
        size = CLUSTER_FEATURE_COUNT
        self.cluster_features = Int8Linear(*checkpoint.get_linear("supervector.features", 2 * MEL_COUNT, size))
        self.clusters = Int8Linear(*checkpoint.get_linear("supervector.clusters", size, CLUSTER_COUNT))
        weight, bias = checkpoint.get_linear("supervector.projections", size, CLUSTER_COUNT * EMBEDDING_PART_SIZE)
        self.projections = list(
            map(Int8Linear, np.split(weight, CLUSTER_COUNT), np.split(bias, CLUSTER_COUNT), strict=True)
        )


@cache
def load_encoder() -> tuple[EncoderWeights, bytes]:
    """The encoder's weights, and the identifier that voices store for them."""
    checkpoint = open_checkpoint("speaker_encoder.npz", "RTSEP_ENCODER")
    return EncoderWeights(checkpoint), checkpoint.digest[:ENCODER_ID_BYTES]


@cache
def load_speech_detector() -> Mlp:
    return Mlp(open_checkpoint("speech_detector.npz", "RTSEP_SPEECH_DETECTOR"), "mlp", SPEECH_DETECTOR_SIZES)
