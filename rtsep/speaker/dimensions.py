"""The dimensions of the speaker encoder and the speech detector, shared with training."""

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import FFT_SIZE, REFINER_BIN_COUNT, SAMPLE_RATE

MEL_COUNT = 96
MEL_RANGE_HZ = (70.0, 7400.0)  # codecs often remove what lies above
MEL_FLOOR = 1e-6  # relative to the tracked level
STEP_FRAMES = 4  # the network runs in frames 0, 4, 8 and so on; each embedding is held until the next
CONTEXT_FRAMES = 8  # past frames that the convolutions read; zeros before the stream starts
CONVOLUTION_CHANNELS = 32
ENCODER_WIDTH = 128
ENCODER_BLOCK_COUNT = 4
OUTPUT_SCALE = 0.125
SPEECH_POWER = 0.003  # mean power relative to the level, above which an enrolment frame counts as speech
HALF_AUDIBILITY_POWER = 0.01  # relative to the level: a frame of this power has half weight

CLUSTER_COUNT = 96  # of the supervector encoder, which runs in every second frame
CLUSTER_FEATURE_COUNT = 56
MIN_CLUSTER_POSTERIOR = 0.03  # subtracted from each posterior, so that only a few clusters' projections run
SUPERVECTOR_MEL_FLOOR = 1e-4  # above most recordings' noise, which says nothing about the talker
SUPERVECTOR_DECAY = 0.9  # per run: 0.2 s of memory
PART_SCALES = (0.6, 0.8)  # of the network's and the supervector's part of an embedding; their squares sum to 1

SPEECH_DETECTOR_SIZES = (ENCODER_WIDTH, 64, 2)


def build_mel_matrix() -> NDArray[np.float32]:
    """(REFINER_BIN_COUNT, MEL_COUNT): triangles that sum to 1, each at least one bin wide on either side."""
    low, high = np.log1p(np.array(MEL_RANGE_HZ) / 700)
    edges = np.expm1(np.linspace(low, high, MEL_COUNT + 2)) * 700 * FFT_SIZE / SAMPLE_RATE
    half_width = np.maximum((edges[2:] - edges[:-2]) / 2, 1)
    weights = np.maximum(1 - abs(np.arange(REFINER_BIN_COUNT)[:, None] - edges[1:-1]) / half_width, 0)
    return (weights / weights.sum(0)).astype(np.float32)
