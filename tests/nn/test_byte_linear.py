import numpy as np
import pytest
from numpy.testing import assert_allclose

from rtsep.errors import RtsepError
from rtsep.evaluation.measures import compute_snr
from rtsep.native.jit import entry
from rtsep.nn.byte_linear import (
    ROW_SIZE,
    ByteLinear,
    ByteRows,
    apply_byte_linear,
    compute_min_steps,
    quantize_rows,
)
from rtsep.nn.checkpoint import Checkpoint
from training.checkpoints import write_checkpoint

ROW_COUNT = 16
OUTPUT_SIZE = 32


@entry
def _apply_layer(layer, rows, x, is_normalized, out):
    quantize_rows(x, rows, is_normalized)
    apply_byte_linear(layer, rows, out)


def create_layer(path, weight, steps):
    write_checkpoint(path, {"a.weight": weight, "a.bias": np.arange(OUTPUT_SIZE) / 8, "a.weight_steps": steps})
    return ByteLinear(Checkpoint(path), "a", weight.shape[1], OUTPUT_SIZE)


def compute_outputs(path, weight, x, is_normalized=False):
    """The layer's output, then that of float64 arithmetic on the same weights."""
    steps = (1.03 * compute_min_steps(weight)).astype(np.float16).astype(float)
    weight = np.rint(weight / steps.repeat(ROW_SIZE, 1)) * steps.repeat(ROW_SIZE, 1)
    out = np.empty((ROW_COUNT, OUTPUT_SIZE), np.float32)
    layer = create_layer(path, weight, steps)
    _apply_layer(layer, ByteRows(ROW_COUNT), x.astype(np.float32).ravel(), is_normalized, out.ravel())
    if is_normalized:
        x = x / np.sqrt(np.square(x).mean(1, keepdims=True) + 1e-5)
    if weight.shape[1] > ROW_SIZE:
        padded = np.pad(x, ((1, 1), (0, 0)))
        x = np.hstack([padded[:-2], x, padded[2:]])
    return out, x @ weight.T + np.arange(OUTPUT_SIZE) / 8


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("kernel_size", [1, 3])
def test_the_layer_matches_float_arithmetic(tmp_path, rng, kernel_size, is_normalized):
    weight = rng.normal(size=(OUTPUT_SIZE, kernel_size * ROW_SIZE))
    x = rng.normal(size=(ROW_COUNT, ROW_SIZE)) * np.logspace(-1, 3, ROW_COUNT)[:, None]
    for row, expected in zip(*compute_outputs(tmp_path / "a.npz", weight, x, is_normalized), strict=True):
        assert compute_snr(row, expected) > 35


@pytest.mark.parametrize("nonzero_count", [1, 17, 32, 64])
@pytest.mark.parametrize("sign", [1, -1])
def test_inputs_parallel_to_the_weights_do_not_overflow(tmp_path, rng, nonzero_count, sign):
    weight = rng.choice([-1.0, 1.0], (OUTPUT_SIZE, ROW_SIZE))
    weight[:2] = [[1], [-1]]
    weight[:, nonzero_count:] = 0
    weight[2] = 0
    weight[2, [0, 16]] = 1  # a pair of products that is summed first
    assert_allclose(*compute_outputs(tmp_path / "a.npz", weight, sign * weight[:ROW_COUNT]), atol=0.03 * nonzero_count)


def test_a_row_of_zeros_gives_the_bias(tmp_path, rng):
    weight = rng.normal(size=(OUTPUT_SIZE, 3 * ROW_SIZE))
    assert_allclose(*compute_outputs(tmp_path / "a.npz", weight, np.zeros((ROW_COUNT, ROW_SIZE)), True))


def test_weights_that_could_overflow_are_refused(tmp_path):
    with pytest.raises(RtsepError, match=r"a\.weight_steps is too small"):
        create_layer(tmp_path / "a.npz", np.full((OUTPUT_SIZE, ROW_SIZE), 28.0), np.ones((OUTPUT_SIZE, 1)))
