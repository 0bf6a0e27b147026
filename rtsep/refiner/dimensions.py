"""The refiner's dimensions and constants, shared with training."""

BAND_GROUPS = ((0, 64, 4), (64, 128, 8), (128, 256, 16))  # first bin, end bin, bins per band
BAND_COUNT = 32
BIN_PADDING = 8  # bins of zeros beyond each end of the spectrum, which the outer bands read
PLANE_COUNT = 10  # input features per bin
TAP_COUNT = 5  # the filter reads a bin now, one and two frames ago, and its two neighbours
BLOCK_COUNT = 5
BAND_WIDTH = 64  # features per band
BAND_HIDDEN_SIZE = 96
FRAME_WIDTH = 192  # features for the whole frame
BOTTLENECK_SIZE = 8  # features per band that pass between the bands and the frame
HEAD_COUNT = 4
HEAD_SIZE = 24
BLOCK_STATE_SIZE = FRAME_WIDTH + BAND_COUNT * BAND_HIDDEN_SIZE

CONDITION_COUNT = 8  # inputs that change at most once per adaptation round
INPUT_GAIN = 4.0  # of the conditions, against the spectrum

# Adaptation of the GMMs to the stream.
ACTIVE_PROBABILITY = 0.9  # a frame adapts a voice if that voice's activity is above this
INACTIVE_PROBABILITY = 0.2  # and the other's is below this
MIN_TARGET_FRAMES = 100.0  # before the interferer adapts: until then, the removed speech might be the target's
CHANNEL_RELEVANCE_FRAMES = 50.0  # shift all of a voice's means half way
COMPONENT_RELEVANCE_FRAMES = 8.0  # move one component half way from there
MAX_EVIDENCE_FRAMES = 1000.0  # older frames decay beyond this, so a wrong adaptation cannot persist
HALF_EVIDENCE_FRAMES = 200.0  # the network reads a frame count n as n / (n + HALF_EVIDENCE_FRAMES)
