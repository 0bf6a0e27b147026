"""Small matrix products on the calling thread. BLAS would start threads that spin on the other cores."""

import numpy as np

from rtsep.native.functions import add_scaled
from rtsep.native.jit import entry
from rtsep.native.simd import LANES
from rtsep.native.structs import Floats2


@entry
def _add_product(a: Floats2, b: Floats2, out: Floats2) -> None:
    for row in range(len(a)):
        for index in range(len(b)):
            add_scaled(out[row], float(a[row, index]), b, index)


def multiply_matrices(a: Floats2, b: Floats2) -> Floats2:
    """a @ b, in float32."""
    padded = np.zeros((len(b), b.shape[1] + -b.shape[1] % LANES), np.float32)
    padded[:, : b.shape[1]] = b
    out = np.zeros((len(a), padded.shape[1]), np.float32)
    _add_product(np.ascontiguousarray(a, np.float32), padded, out)
    return out[:, : b.shape[1]]
