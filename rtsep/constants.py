"""The front end's constants and the product's limits, shared by the engine, enrolment, training and the CLI."""

from pathlib import Path

PRESETS_DIRECTORY = Path(__file__).parent / "presets"

SAMPLE_RATE = 16000
WINDOW_SAMPLES = 400
HOP_SAMPLES = 160
FRAMES_PER_SECOND = SAMPLE_RATE // HOP_SAMPLES
STEPS_PER_SECOND = 25  # in which the activity of speakers is decided offline
FFT_SIZE = 512
BIN_COUNT = FFT_SIZE // 2 + 1
REFINER_BIN_COUNT = FFT_SIZE // 2  # the level tracker and the refiner leave out the Nyquist bin
POWER_FLOOR = 1e-7  # relative to the tracked level

TEMPER = 0.1  # neighbouring bins are not independent, so the plain likelihood is overconfident and sounds choppy
# the refiner does as well on a rough posterior
TOP_N = 32
REFINED_TOP_N = 8
COMPONENT_COUNT = 64
EMBEDDING_PART_SIZE = 128
EMBEDDING_SIZE = 2 * EMBEDDING_PART_SIZE  # the speaker network's part, then the supervector encoder's
ENCODER_ID_BYTES = 16
VARIANCE_FLOOR = 0.5
MAP_RELEVANCE_FRAMES = 3.0  # frames that a component of the prior is worth at enrolment
METHODS = ("refined", "soft-mask", "log-soft-mask", "mmse", "maxvq")

MIN_SAMPLE_RATE = 4000
MAX_SAMPLE_RATE = 384000
MAX_CHANNELS = 64
MAX_COMPONENTS = 1024
MAX_EMBEDDING_SIZE = 4096  # in a voice file, from any speaker encoder
MAX_SPEAKER_MODELS = 16  # pretrained ones, whose embeddings a voice holds
MAX_OTHERS = 15
MAX_SPEAKERS = MAX_OTHERS + 1  # of a recording
MAX_ENROLLMENT_HOURS = 4
