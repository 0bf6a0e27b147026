"""Call a C function from a kernel. Numba cannot cache a call through ctypes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_POINTER = ir.IntType(8).as_pointer()


@intrinsic
def call_c_function(typing_context: Any, address: Any, pointers: Any) -> Any:
    """Call the function at `address` with a tuple of pointers, each a Struct or an integer. It returns nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            builder.inttoptr(value, _POINTER) if isinstance(value.type, ir.IntType) else value
            for value in cgutils.unpack_tuple(builder, arguments[1])
        ]
        function_type = ir.FunctionType(ir.VoidType(), [_POINTER] * len(values))
        builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), values)
        return context.get_dummy_value()

    return types.none(address, pointers), generate
