"""A vector of 16 float32 lanes for kernels.

Each operation is one generic LLVM instruction, which LLVM splits into whatever registers the processor has: AVX,
SSE or NEON. Plain numbers mix with vectors and stand for the same value in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
HAS_AVX512 = "+avx512bw" in codegen.get_host_cpu_features()  # room for 32 vectors, where AVX2 has room for 8
UINT8_OFFSET = 128
Vector = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
_WIDE_INTS = ir.VectorType(ir.IntType(32), 2 * LANES)
_CONTRACT = ("contract",)  # a multiply and an add may fuse; nothing else about IEEE arithmetic is relaxed


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def round_up_to_lanes(count: int) -> int:
    """`count` rounded up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def _broadcast(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    lane = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), lane, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _create_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(_broadcast(context, builder, *a) for a in zip(signature.args, arguments, strict=True)))

    return generate


def _define_operator(instruction: str, *operators: Any) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _VECTOR if _VECTOR in (left, right) else None

    generate = _create_codegen(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_CONTRACT))
    for function in operators:
        type_callable(function)(lambda context: typer)
        for numba_types in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(function, *numba_types)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _define_lanewise(emit: Callable[..., Any], result: Any = _VECTOR) -> Any:
    """Make a function for kernels out of `emit(builder, *vectors)`."""

    def declared(*operands: Any) -> Any:
        raise TypeError(f"{emit.__name__} works in kernels only")

    count = emit.__code__.co_argcount - 1
    type_callable(declared)(lambda context: lambda a, b=None, c=None, d=None: result)
    lower_builtin(declared, *[types.Any] * count)(_create_codegen(emit))
    return declared


def _splat_int32(value: int) -> ir.Constant:
    return _INTS([value] * LANES)


def _deinterleave(builder: Any, vector: Any) -> list[Any]:
    """The even elements, then the odd ones."""
    count = vector.type.count
    mask_type = ir.VectorType(ir.IntType(32), count // 2)
    return [builder.shuffle_vector(vector, vector, mask_type(list(range(first, count, 2)))) for first in (0, 1)]


def _round_to_low_bits(builder: Any, vector: Any, offset: int) -> Any:
    """Integers whose low 22 bits are round(vector) + offset."""
    return builder.bitcast(builder.fadd(vector, _FLOATS([1.5 * 2**23 + offset] * LANES), flags=_CONTRACT), _INTS)


@_define_lanewise
def splat(builder: Any, a: Any) -> Any:
    """A number in every lane."""
    return a


@_define_lanewise
def absolute(builder: Any, a: Any) -> Any:
    return builder.bitcast(builder.and_(builder.bitcast(a, _INTS), _splat_int32(0x7FFFFFFF)), _FLOATS)


@_define_lanewise
def square_root(builder: Any, a: Any) -> Any:
    function_type = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANES}f32"), [a])


@_define_lanewise
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_define_lanewise
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_define_lanewise
def where_greater(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """if_true in the lanes where a > b, if_false in the rest."""
    return builder.select(builder.fcmp_ordered(">", a, b), if_true, if_false)


@_define_lanewise
def get_exponent(builder: Any, a: Any) -> Any:
    """127 + floor(log2(a)), for a > 0."""
    return builder.sitofp(builder.lshr(builder.bitcast(a, _INTS), _splat_int32(23)), _FLOATS)


@_define_lanewise
def add_exponent(builder: Any, total: Any, a: Any) -> Any:
    """total + get_exponent(a) in two instructions, for a total between 2^23 and 2^24."""
    exponents = builder.lshr(builder.bitcast(a, _INTS), _splat_int32(23))
    return builder.bitcast(builder.add(builder.bitcast(total, _INTS), exponents), _FLOATS)


@_define_lanewise
def replace_exponent(builder: Any, a: Any, power_of_two: Any) -> Any:
    """a scaled by a power of two, to lie between power_of_two and twice that. For a > 0."""
    fraction = builder.and_(builder.bitcast(a, _INTS), _splat_int32(0x007FFFFF))
    return builder.bitcast(builder.or_(fraction, builder.bitcast(power_of_two, _INTS)), _FLOATS)


@_define_lanewise
def convert_low_bits_to_exponent(builder: Any, a: Any) -> Any:
    """2^(n - 127), where n is the lowest byte of a's bit pattern."""
    return builder.bitcast(builder.shl(builder.bitcast(a, _INTS), _splat_int32(23)), _FLOATS)


@_define_lanewise
def add_pair_products(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """On bit patterns: a lane of a and of b holds two int16, and of total an int32. Adds a₀·b₀ + a₁·b₁ to total."""
    products = builder.mul(*(builder.sext(builder.bitcast(v, _SHORTS), _WIDE_INTS) for v in (a, b)))
    sums = builder.add(*_deinterleave(builder, products))
    return builder.bitcast(builder.add(builder.bitcast(total, _INTS), sums), _FLOATS)


@_define_lanewise
def sum_int16_pairs(builder: Any, a: Any) -> Any:
    """On bit patterns: the int32 sum of each lane's two int16."""
    values = builder.sext(builder.bitcast(a, _SHORTS), _WIDE_INTS)
    return builder.bitcast(builder.add(*_deinterleave(builder, values)), _FLOATS)


@_define_lanewise
def add_byte_products(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """On bit patterns: a lane of a holds four uint8, of b four int8, and of total two int16, which wrap around.

    Adds a₀·b₀ + a₁·b₁ and a₂·b₂ + a₃·b₃ to total. Each of the two must fit an int16.
    """
    is_x86 = builder.module.triple.startswith("x86")
    product_type = _WIDE_INTS if is_x86 else _SHORTS
    factors = zip(*(_deinterleave(builder, builder.bitcast(v, _BYTES)) for v in (a, b)), strict=True)
    sums = builder.add(*(builder.mul(builder.zext(x, product_type), builder.sext(y, product_type)) for x, y in factors))
    if is_x86:  # its instruction saturates, and LLVM selects it only for that pattern
        for comparison, limit in (("<", 2**15 - 1), (">", -(2**15))):
            limits = _WIDE_INTS([limit] * 2 * LANES)
            sums = builder.select(builder.icmp_signed(comparison, sums, limits), sums, limits)
        sums = builder.trunc(sums, _SHORTS)
    return builder.bitcast(builder.add(builder.bitcast(total, _SHORTS), sums), _FLOATS)


@_define_lanewise
def from_int32(builder: Any, a: Any) -> Any:
    """The value of a lane whose bits are an int32."""
    return builder.sitofp(builder.bitcast(a, _INTS), _FLOATS)


@_define_lanewise
def pack_uint8(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Round four vectors of values within ±127, add UINT8_OFFSET, and hold them in the bytes of one, lowest first."""
    packed = _splat_int32(0)
    for index, vector in enumerate((a, b, c, d)):
        byte = builder.and_(_round_to_low_bits(builder, vector, UINT8_OFFSET), _splat_int32(0xFF))
        packed = builder.or_(packed, builder.shl(byte, _splat_int32(8 * index)))
    return builder.bitcast(packed, _FLOATS)


@_define_lanewise
def pack_bfloat16(builder: Any, high: Any, low: Any) -> Any:
    """Round two vectors to their upper 16 bits, and hold both in the bit pattern of one."""
    high, low = (builder.add(builder.bitcast(v, _INTS), _splat_int32(0x8000)) for v in (high, low))
    high = builder.and_(high, _splat_int32(-0x10000))
    return builder.bitcast(builder.or_(high, builder.lshr(low, _splat_int32(16))), _FLOATS)


@_define_lanewise
def unpack_high(builder: Any, a: Any) -> Any:
    """The first operand of `pack_bfloat16`."""
    return builder.bitcast(builder.and_(builder.bitcast(a, _INTS), _splat_int32(-0x10000)), _FLOATS)


@_define_lanewise
def unpack_low(builder: Any, a: Any) -> Any:
    """The second operand of `pack_bfloat16`."""
    return builder.bitcast(builder.shl(builder.bitcast(a, _INTS), _splat_int32(16)), _FLOATS)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        while (half := a.type.count // 2) > 0:
            masks = (ir.VectorType(ir.IntType(32), half)(list(range(offset, offset + half))) for offset in (0, half))
            a = combine(builder, *(builder.shuffle_vector(a, a, mask) for mask in masks))
        return builder.extract_element(a, ir.IntType(32)(0))

    return _define_lanewise(emit, types.float32)


lane_sum = _define_reduction(lambda builder, a, b: builder.fadd(a, b))
lane_product = _define_reduction(lambda builder, a, b: builder.fmul(a, b))
lane_max = _define_reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _get_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of array[index], where index is a tuple or an offset into the flattened array. It is not checked."""
    numba_type, index_kind = signature.args[:2]
    array = context.make_array(numba_type)(context, builder, arguments[0])
    index = arguments[1]
    if isinstance(index_kind, types.BaseTuple):
        index, *rest = cgutils.unpack_tuple(builder, index)
        for size, position in zip(cgutils.unpack_tuple(builder, array.shape)[1:], rest, strict=True):
            index = builder.add(builder.mul(index, size), position)
    return builder.gep(array.data, [index], inbounds=True)


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """The LANES values of a C-contiguous float32 array that start at `index`."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(
            builder.bitcast(_get_element_pointer(context, builder, *call), _FLOATS.as_pointer()), align=4
        )

    return (_VECTOR(array, index), generate) if array.dtype == types.float32 else None


@intrinsic
def load_int8(typing_context: Any, array: Any, index: Any) -> Any:
    """Widen the int8 in the LANES / 2 elements of a float32 array that start at `index` to two int16 a lane."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        int8_type, int16_type = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (8, 16))
        values = builder.load(
            builder.bitcast(_get_element_pointer(context, builder, *call), int8_type.as_pointer()), align=4
        )
        return builder.bitcast(builder.sext(values, int16_type), _FLOATS)

    return _VECTOR(array, index), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of an element, indexed as in `load`. The index may lie beyond the array."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        pointer = builder.bitcast(_get_element_pointer(context, builder, *call), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep in every cache, data

    return types.none(array, index), generate


@intrinsic
def load_scalar(typing_context: Any, array: Any, index: Any) -> Any:
    """One value, indexed as in `load`, without the test for negative indices that `array[index]` makes."""
    return array.dtype(array, index), lambda context, builder, *call: builder.load(
        _get_element_pointer(context, builder, *call)
    )


@intrinsic
def store(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """Write LANES values to a C-contiguous float32 array, starting at `index`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_get_element_pointer(context, builder, signature, arguments), _FLOATS.as_pointer())
        builder.store(_broadcast(context, builder, values, arguments[2]), pointer, align=4)

    return (types.none(array, index, values), generate) if array.dtype == types.float32 else None


@intrinsic
def store_int16(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """Round a vector to int16, and write it over the LANES / 2 elements of a float32 array that start at `index`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int16_type = ir.VectorType(ir.IntType(16), LANES)
        pointer = builder.bitcast(_get_element_pointer(context, builder, signature, arguments), int16_type.as_pointer())
        builder.store(builder.trunc(_round_to_low_bits(builder, arguments[2], 0), int16_type), pointer, align=4)

    return types.none(array, index, values), generate
