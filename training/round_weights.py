"""Round the weights of the refiner's largest layers to 8 bits, so that the error of each layer's output is small.

Each weight's rounding error is offset by the weights that are not yet rounded, through the covariance of their inputs.
This is the method of Frantar et al. (2022), "GPTQ".
"""

import argparse
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rtsep.nn.byte_linear import ROW_SIZE, STEPS_SUFFIX, compute_min_steps
from rtsep.nn.checkpoint import Checkpoint
from training.checkpoints import write_checkpoint
from training.data.mixer import Labels, Mixer
from training.data.talkers import GROUP_SIZE
from training.models.layers import load_checkpoint
from training.models.refiner import Refiner
from training.models.stream import Frames, Setup, create_state, run_segment
from training.options import add_data_arguments, create_talker_factory

# The later blocks amplify the errors of block 0, so it keeps 16 bits.
BYTE_LAYER_PATTERN = r"blocks\.[1-9]\.(band_recurrence\.input|band_mlp\.0)$"
INT8_LAYER_PATTERN = r"(frame_input|band_to_frame|query|frame_recurrence\.(input|output)|frame_to_band)$"
DAMPING = 0.01  # of the mean input power, added to the covariance's diagonal
STREAM_FRAMES = 400

type Matrix = NDArray[np.float64]


@torch.no_grad()
def measure_input_moments(refiner: Refiner, batches: Iterable[tuple[Frames, Setup, Labels]]) -> dict[str, Matrix]:
    """Σ x xᵀ over the inputs x of each layer that is rounded."""
    pattern = f"{BYTE_LAYER_PATTERN}|{INT8_LAYER_PATTERN}"
    names = {layer: name for name, layer in refiner.named_modules() if re.search(pattern, name)}
    moments: dict[str, Matrix] = {}

    def add_inputs(layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        x = inputs[0].flatten(0, -2)
        moments[names[layer]] = moments.get(names[layer], 0) + (x.T @ x).double().numpy()

    for layer in names:
        layer.register_forward_pre_hook(add_inputs)
    for frames, setup, _ in batches:
        run_segment(refiner, frames, setup, create_state(len(frames.log_power)))
    return moments


def _round_columns(weight: Matrix, steps: Matrix, moment: Matrix) -> Matrix:
    """The weights in whole units of `steps`, which has their shape."""
    damped = moment + DAMPING * moment.diagonal().mean() * np.eye(len(moment))
    factor = np.linalg.cholesky(np.linalg.inv(damped), upper=True)
    weight = weight.astype(float)
    for column, step in enumerate(steps.T):
        error = weight[:, column] - np.rint(weight[:, column] / step).clip(-127, 127) * step
        weight[:, column:] -= np.outer(error / factor[column, column], factor[column, column:])
    return np.rint(weight / steps)


def round_int8_weight(weight: Matrix, moment: Matrix) -> Matrix:
    """For `Int8Linear`. It derives each output's step from its largest weight, so that weight is kept."""
    peak = abs(weight).max(1, keepdims=True).astype(float)
    steps = np.broadcast_to(peak / 127 + 1e-14, weight.shape)
    return np.where(abs(weight) == peak, weight, _round_columns(weight, steps, moment) * steps)


def round_byte_weight(weight: Matrix, moment: Matrix) -> tuple[Matrix, Matrix]:
    """For `ByteLinear`: the weights, and their steps (outputs, rows), which are raised until no sum can overflow."""
    steps = compute_min_steps(weight.astype(float)).clip(np.finfo(np.float16).tiny).astype(np.float16)
    while True:
        weight_steps = steps.repeat(ROW_SIZE, 1).astype(float)
        integers = _round_columns(weight, weight_steps, moment)
        if not (is_overflowing := compute_min_steps(integers) > 1).any():
            return integers * weight_steps, steps.astype(float)
        steps[is_overflowing] *= 1.01


def round_layers(arrays: dict[str, Matrix], moments: dict[str, Matrix]) -> None:
    """Replace the weights in a checkpoint's arrays, and add the steps that `ByteLinear` needs."""
    for name, moment in moments.items():
        key = f"{name}.weight"
        if re.search(BYTE_LAYER_PATTERN, name):
            arrays[key], arrays[name + STEPS_SUFFIX] = round_byte_weight(arrays[key], moment)
        else:
            arrays[key] = round_int8_weight(arrays[key], moment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add_data_arguments(parser)
    parser.add_argument("checkpoint", type=Path, help="the refiner's; it is replaced")
    parser.add_argument("--stream-count", type=int, default=72, help="of 4 s each, to measure the inputs on")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    refiner = load_checkpoint(Refiner(), arguments.checkpoint).eval()
    batches = Mixer(create_talker_factory(arguments, "cpu"), STREAM_FRAMES).generate_streams(1)
    batch_count = max(arguments.stream_count // GROUP_SIZE, 1)
    arrays = Checkpoint(arguments.checkpoint).arrays
    round_layers(arrays, measure_input_moments(refiner, islice(batches, batch_count)))
    write_checkpoint(arguments.checkpoint, arrays)


if __name__ == "__main__":
    main()
