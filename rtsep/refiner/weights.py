"""The refiner's weights, loaded once and shared by every stream. Their names are those of the training model."""

from functools import cache

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.native.structs import Floats, Floats2, Struct, copy_aligned
from rtsep.nn.byte_linear import STEPS_SUFFIX, ByteLinear
from rtsep.nn.checkpoint import Checkpoint, open_checkpoint
from rtsep.nn.layers import Int8Linear, Int16Linear, Mlp, Recurrence
from rtsep.refiner.dimensions import (
    BAND_COUNT,
    BAND_GROUPS,
    BAND_HIDDEN_SIZE,
    BAND_WIDTH,
    BLOCK_COUNT,
    BOTTLENECK_SIZE,
    CONDITION_COUNT,
    FRAME_WIDTH,
    HEAD_COUNT,
    HEAD_SIZE,
    INPUT_GAIN,
    PLANE_COUNT,
    TAP_COUNT,
)


class BandInput(Struct):
    groups: list[Int16Linear]
    position: Floats
    plane_count: int

    def __init__(self, checkpoint: Checkpoint, name: str, plane_count: int) -> None:
        self.groups = [
            Int16Linear(*checkpoint.get_linear(f"{name}.groups.{index}", 2 * size * plane_count, BAND_WIDTH))
            for index, (*_, size) in enumerate(BAND_GROUPS)
        ]
        self.position = copy_aligned(checkpoint.get_array(f"{name}.position", BAND_COUNT, BAND_WIDTH).ravel())
        self.plane_count = plane_count


class VoiceEncoderWeights(Struct):
    token_mlp: Mlp
    pooling: Int8Linear
    context: Int8Linear
    band_input: BandInput
    band_output: Int16Linear

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self.token_mlp = Mlp(checkpoint, f"{name}.token_mlp", (2 * REFINER_BIN_COUNT, FRAME_WIDTH, FRAME_WIDTH))
        self.pooling = Int8Linear(*checkpoint.get_linear(f"{name}.pooling", FRAME_WIDTH, 1))
        self.context = Int8Linear(*checkpoint.get_linear(f"{name}.context", FRAME_WIDTH, BAND_WIDTH))
        self.band_input = BandInput(checkpoint, f"{name}.band_input", 2)
        self.band_output = Int16Linear(*checkpoint.get_linear(f"{name}.band_output", BAND_WIDTH, BAND_WIDTH))


class BlockWeights(Struct):
    band_down: Int16Linear
    band_to_frame: Int8Linear
    query: Int8Linear
    key_value: Int8Linear
    attention_output: Int8Linear
    frame_gain: Int8Linear
    frame_recurrence: Recurrence
    frame_to_band: Int8Linear
    band_up: Int16Linear
    band_gain: Int16Linear
    band_recurrence_output: Int16Linear
    band_mlp_output: Int16Linear
    is_rounded: int  # the two largest layers have 8-bit weights. Only one of the next two pairs is set
    band_recurrence_input: Int16Linear
    band_mlp_input: Int16Linear
    rounded_recurrence_input: ByteLinear
    rounded_mlp_input: ByteLinear

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        def load_int8(layer_name: str, input_size: int, output_size: int) -> Int8Linear:
            return Int8Linear(*checkpoint.get_linear(f"{name}.{layer_name}", input_size, output_size))

        def load_int16(layer_name: str, input_size: int, output_size: int) -> Int16Linear:
            return Int16Linear(*checkpoint.get_linear(f"{name}.{layer_name}", input_size, output_size))

        attention_size = HEAD_COUNT * HEAD_SIZE
        link_size = BAND_COUNT * BOTTLENECK_SIZE
        self.band_down = load_int16("band_down", BAND_WIDTH, BOTTLENECK_SIZE)
        self.band_to_frame = load_int8("band_to_frame", link_size, FRAME_WIDTH)
        self.query = load_int8("query", FRAME_WIDTH, attention_size)
        self.key_value = load_int8("key_value", FRAME_WIDTH, 2 * attention_size)
        self.attention_output = load_int8("attention_output", attention_size, FRAME_WIDTH)
        self.frame_gain = load_int8("frame_gain", 2 * FRAME_WIDTH, FRAME_WIDTH)
        self.frame_recurrence = Recurrence(checkpoint, f"{name}.frame_recurrence", FRAME_WIDTH)
        self.frame_to_band = load_int8("frame_to_band", FRAME_WIDTH, link_size)
        self.band_up = load_int16("band_up", BOTTLENECK_SIZE, 2 * BAND_WIDTH)
        self.band_gain = load_int16("band_gain", 2 * BAND_WIDTH, BAND_WIDTH)
        self.band_recurrence_output = load_int16("band_recurrence.output", BAND_HIDDEN_SIZE, BAND_WIDTH)
        self.band_mlp_output = load_int16("band_mlp.2", BAND_HIDDEN_SIZE, BAND_WIDTH)
        recurrence_input = f"{name}.band_recurrence.input", BAND_WIDTH, 3 * BAND_HIDDEN_SIZE
        mlp_input = f"{name}.band_mlp.0", 3 * BAND_WIDTH, BAND_HIDDEN_SIZE
        self.is_rounded = mlp_input[0] + STEPS_SUFFIX in checkpoint.arrays
        if self.is_rounded:
            self.rounded_recurrence_input = ByteLinear(checkpoint, *recurrence_input)
            self.rounded_mlp_input = ByteLinear(checkpoint, *mlp_input)
        else:
            self.band_recurrence_input = Int16Linear(*checkpoint.get_linear(*recurrence_input))
            self.band_mlp_input = Int16Linear(*checkpoint.get_linear(*mlp_input))


class RefinerWeights(Struct):
    voice_encoder: VoiceEncoderWeights
    role_embedding: Floats2
    band_input: BandInput
    frame_input: Int8Linear
    condition_input: Int8Linear
    blocks: list[BlockWeights]
    filter_outputs: list[Int16Linear]
    activity_output: Int8Linear

    def __init__(self, checkpoint: Checkpoint) -> None:
        get_linear = checkpoint.get_linear
        self.voice_encoder = VoiceEncoderWeights(checkpoint, "voice_encoder")
        self.role_embedding = copy_aligned(checkpoint.get_array("role_embedding", 2, FRAME_WIDTH))
        self.band_input = BandInput(checkpoint, "band_input", PLANE_COUNT)
        self.frame_input = Int8Linear(*get_linear("frame_input", 2 * REFINER_BIN_COUNT, FRAME_WIDTH))
        self.condition_input = Int8Linear(*get_linear("condition_input", CONDITION_COUNT, FRAME_WIDTH), INPUT_GAIN)
        self.blocks = [BlockWeights(checkpoint, f"blocks.{index}") for index in range(BLOCK_COUNT)]
        self.filter_outputs = [
            Int16Linear(*get_linear(f"filter_outputs.{index}", BAND_WIDTH, size * 2 * TAP_COUNT))
            for index, (*_, size) in enumerate(BAND_GROUPS)
        ]
        self.activity_output = Int8Linear(*get_linear("activity_output", FRAME_WIDTH, 2))


@cache
def load_refiner_weights() -> RefinerWeights:
    return RefinerWeights(open_checkpoint("refiner.npz", "RTSEP_WEIGHTS"))
