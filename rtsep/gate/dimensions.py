"""The gate's dimensions, shared with training."""

WIDTH = 48
OUTPUT_COUNT = 4  # the logits of the gains a and b, then of the target's and other activity
VOICE_FEATURE_COUNT = 48
FEATURE_COUNT = 80  # the tracker's features follow the voices'

# The voice stage
SIGNAL_COUNT = 3  # that it compares: the mixture, the refined signal and the residual
SOURCE_COUNT = 1 + SIGNAL_COUNT  # of embedding parts: the network on the mixture, then each signal's supervector
BLOCK_COUNT = 3
VOICE_OUTPUT_SCALE = 3.0
ENROLLED_SCORE_COUNT = 16
MEMORY_SCORE_COUNT = 16
MEMORY_RATE = 0.012  # per step at full write weight: about 3 s of speech
MEMORY_NORM_OFFSET = 0.05  # keeps the scores of a nearly empty memory small

# The tracker stage
TRACKER_STAGES = ("enrolled", "unenrolled")  # it has weights for each kind of stream
LOGIT_SCALE = 4.0  # the logit for which a feature is 1
TRACKER_OUTPUT_SCALE = 2.0
