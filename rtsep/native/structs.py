"""Objects that Python builds and kernels use through one pointer.

An audio callback gets a single `void *` and may not touch reference counts, which rules out Numba's own classes.
A `Struct` keeps a table of 8-byte slots: its numbers, and the address and shape of each of its arrays.
"""

import math
import operator
from functools import cache
from typing import Annotated, Any, ClassVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
    unbox,
)
from numpy.typing import DTypeLike, NDArray


@cache
def _get_array_type(dtype: DTypeLike, dimensions: int) -> types.Array:
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "C")


Floats = Annotated[NDArray[np.float32], _get_array_type(np.float32, 1)]
Floats2 = Annotated[NDArray[np.float32], _get_array_type(np.float32, 2)]
Floats3 = Annotated[NDArray[np.float32], _get_array_type(np.float32, 3)]
Doubles = Annotated[NDArray[np.float64], _get_array_type(np.float64, 1)]
Doubles2 = Annotated[NDArray[np.float64], _get_array_type(np.float64, 2)]
Complexes = Annotated[NDArray[np.complex128], _get_array_type(np.complex128, 1)]
Complexes2 = Annotated[NDArray[np.complex128], _get_array_type(np.complex128, 2)]
Ints = Annotated[NDArray[np.int64], _get_array_type(np.int64, 1)]
Ints2 = Annotated[NDArray[np.int64], _get_array_type(np.int64, 2)]


def zeros(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def copy_aligned(values: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A copy of `values` that starts on a cache line."""
    copy = zeros(*values.shape, dtype=dtype)
    copy[...] = values
    return copy


class _StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, types.Type]]) -> None:
        self.fields = fields
        super().__init__(name)


class _ListType(types.Type):
    def __init__(self, item: _StructType) -> None:
        self.item = item
        super().__init__(f"list[{item}]")


def _get_field_type(annotation: Any) -> types.Type:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is list:
        return _ListType(get_args(annotation)[0]._numba_type_)
    return {int: types.int64, float: types.float64}.get(annotation) or annotation._numba_type_


def _create_scalar_property(slot: int, dtype: DTypeLike) -> property:
    def write(self: Struct, value: float) -> None:
        self._slots.view(dtype)[slot] = value

    return property(lambda self: self._slots.view(dtype)[slot].item(), write)


class Struct:
    """Subclasses annotate their fields as int, float, an array alias above, a Struct or a list of Structs.

    Numbers start at zero, and both sides see the other's changes. Python must set any other field before a kernel
    uses it, and keep the struct alive while one runs.
    """

    _numba_type_: ClassVar[_StructType]
    _size: ClassVar[int]
    _slots: NDArray[np.int64]
    address: int

    def __init_subclass__(cls) -> None:
        fields = {}
        cls._size = 0
        for name, annotation in cls.__annotations__.items():
            numba_type = _get_field_type(annotation)
            fields[name] = (cls._size, numba_type)
            if isinstance(numba_type, types.Number):
                setattr(cls, name, _create_scalar_property(cls._size, numba_type.name))
            cls._size += 1 + getattr(numba_type, "ndim", 0)
        cls._numba_type_ = _StructType(f"{cls.__module__}.{cls.__name__}", fields)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        self._slots = np.zeros(cls._size, np.int64)
        self.address = self._slots.ctypes.data
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        slot, numba_type = self._numba_type_.fields.get(name, (0, None))
        if isinstance(numba_type, types.Array):
            if _get_array_type(value.dtype, value.ndim) != numba_type or not value.flags.c_contiguous:
                raise TypeError(f"{name} must be {numba_type}")
            self._slots[slot : slot + 1 + value.ndim] = (value.ctypes.data, *value.shape)
        elif isinstance(numba_type, _ListType):
            self.__dict__[f"_{name}"] = table = np.array([item.address for item in value], np.int64)
            self._slots[slot] = table.ctypes.data
        elif isinstance(numba_type, _StructType):
            self._slots[slot] = value.address
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must point at its own arrays, so it is rebuilt from the fields."""
        return {name: getattr(self, name) for name in self._numba_type_.fields if hasattr(self, name)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


_SLOT = ir.IntType(64)
register_model(_StructType)(models.OpaqueModel)
register_model(_ListType)(models.OpaqueModel)


def _get_slot_pointer(builder: Any, table: Any, index: Any, value_type: ir.Type) -> Any:
    return builder.bitcast(builder.gep(builder.bitcast(table, _SLOT.as_pointer()), [index]), value_type.as_pointer())


def _wrap_pointer_as_array(context: Any, builder: Any, numba_type: types.Array, data: Any, shape: list[Any]) -> Any:
    strides = [_SLOT(context.get_abi_sizeof(context.get_data_type(numba_type.dtype)))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(numba_type)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@intrinsic
def view_pointer_as_matrix(typing_context: Any, pointer: Any, rows: Any, columns: Any) -> Any:
    """The (rows, columns) array at a C pointer. `numba.carray` does the same, but needs Numba's runtime."""
    numba_type = types.Array(pointer.dtype, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _wrap_pointer_as_array(context, builder, numba_type, arguments[0], list(arguments[1:]))

    return numba_type(pointer, types.int64, types.int64), generate


@intrinsic(prefer_literal=True)
def allocate_on_stack(typing_context: Any, size: Any) -> Any:
    """`size` float32 of scratch space, unset, until the calling kernel returns. The size must be a constant."""
    numba_type = _get_array_type(np.float32, 1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.FloatType(), size.literal_value, zfill=False)
        return _wrap_pointer_as_array(context, builder, numba_type, data, [_SLOT(size.literal_value)])

    return numba_type(size), generate


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> types.Type | None:
        return struct.fields.get(name, (0, None))[1]


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, struct: _StructType, table: Any, name: str) -> Any:
    slot, numba_type = struct.fields[name]
    if not isinstance(numba_type, types.Array):
        return builder.load(_get_slot_pointer(builder, table, _SLOT(slot), context.get_value_type(numba_type)))
    data = builder.load(
        _get_slot_pointer(builder, table, _SLOT(slot), context.get_data_type(numba_type.dtype).as_pointer())
    )
    shape = [
        builder.load(_get_slot_pointer(builder, table, _SLOT(slot + 1 + axis), _SLOT))
        for axis in range(numba_type.ndim)
    ]
    return _wrap_pointer_as_array(context, builder, numba_type, data, shape)


@lower_setattr_generic(_StructType)
def _set_number(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    """A release store: another thread that sees a counter move also sees the samples written before it."""
    slot, numba_type = signature.args[0].fields[name]
    value = context.cast(builder, arguments[1], signature.args[1], numba_type)
    builder.store_atomic(value, _get_slot_pointer(builder, arguments[0], _SLOT(slot), value.type), "release", 8)


@intrinsic
def acquire(typing_context: Any) -> Any:
    """Call after reading a counter that another thread moves, before reading the samples it stands for."""
    return types.none(), lambda context, builder, signature, arguments: builder.fence("acquire") and None


@intrinsic
def _load_list_item(typing_context: Any, items: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_slot_pointer(builder, arguments[0], arguments[1], context.get_value_type(items.item)))

    return items.item(items, types.int64), generate


@overload(operator.getitem)
def _get_item(items, index):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202  (must match the lambda)
    return (lambda items, index: _load_list_item(items, index)) if isinstance(items, _ListType) else None


@unbox(_StructType)
def _unbox(struct: _StructType, instance: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(instance, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)
