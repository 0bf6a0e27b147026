"""Small matrix products on the calling thread. BLAS would start threads that spin on the other cores."""

import numpy as np

from rtsep.native.jit import entry
from rtsep.native.simd import LANES, load, load_scalar, round_up_to_lanes, store
from rtsep.native.structs import Floats2, allocate_on_stack

_TILE_ROWS = 4
_TILE_SIZE = _TILE_ROWS * LANES


@entry
def _write_product(a: Floats2, b: Floats2, out: Floats2) -> None:
    """`out` has a multiple of _TILE_ROWS rows, whose sums stay in registers."""
    sums = allocate_on_stack(_TILE_SIZE)
    last_row = len(a) - 1
    for column in range(0, b.shape[1], LANES):
        for first_row in range(0, len(out), _TILE_ROWS):
            for row in range(_TILE_ROWS):
                store(sums, row * LANES, 0.0)
            for index in range(len(b)):
                values = load(b, (index, column))
                for row in range(_TILE_ROWS):
                    factor = load_scalar(a, (min(first_row + row, last_row), index))
                    store(sums, row * LANES, load(sums, row * LANES) + factor * values)
            for row in range(_TILE_ROWS):
                store(out, (first_row + row, column), load(sums, row * LANES))


def multiply_matrices(a: Floats2, b: Floats2) -> Floats2:
    """a @ b, in float32."""
    padded = np.zeros((len(b), round_up_to_lanes(b.shape[1])), np.float32)
    padded[:, : b.shape[1]] = b
    out = np.empty((len(a) + -len(a) % _TILE_ROWS, padded.shape[1]), np.float32)
    _write_product(np.ascontiguousarray(a, np.float32), padded, out)
    return out[: len(a), : b.shape[1]]
