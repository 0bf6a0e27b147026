"""Linear discriminants over a frame's log power, fitted to the verifier's labels of this stream.

The covariance of all speech needs no labels, and gives the same direction as the within-class one. The products are
kernels because BLAS would start threads on other cores.
"""

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.native.functions import add_scaled, compute_dot, fill, scale_in_place
from rtsep.native.jit import entry
from rtsep.native.simd import LANES, load, store
from rtsep.native.structs import Floats, Floats2, allocate_on_stack, zeros

MAX_FRAMES = 6000.0  # older speech decays beyond this
RIDGE = 0.15  # relative to the mean variance
ITERATION_COUNT = 10  # for each segment, from the previous solution


@entry
def _add_scatter(scatter: Floats2, decay: float, rows: Floats2) -> None:
    """scatter = decay · scatter + rowsᵀ rows."""
    for d in range(REFINER_BIN_COUNT):
        scale_in_place(scatter[d], decay)
        for row in range(len(rows)):
            add_scaled(scatter[d], float(rows[row, d]), rows, row)


@entry
def _solve(matrix: Floats2, ridge: float, right_side: Floats, solution: Floats) -> None:
    """Improve the solution of (matrix + ridge · I) solution = goal, by conjugate gradients."""
    residual = allocate_on_stack(REFINER_BIN_COUNT)
    direction = allocate_on_stack(REFINER_BIN_COUNT)
    product = allocate_on_stack(REFINER_BIN_COUNT)
    for d in range(REFINER_BIN_COUNT):
        residual[d] = right_side[d] - compute_dot(matrix[d], solution) - ridge * solution[d]
    fill(direction, 0.0)
    previous_error = 1.0
    for _ in range(ITERATION_COUNT):
        error = compute_dot(residual, residual)
        if error < 1e-12:
            return
        for d in range(0, REFINER_BIN_COUNT, LANES):
            store(direction, d, load(residual, d) + error / previous_error * load(direction, d))
        for d in range(REFINER_BIN_COUNT):
            product[d] = compute_dot(matrix[d], direction) + ridge * direction[d]
        step = error / compute_dot(direction, product)
        for d in range(0, REFINER_BIN_COUNT, LANES):
            store(solution, d, load(solution, d) + step * load(direction, d))
            store(residual, d, load(residual, d) - step * load(product, d))
        previous_error = error


class SpeechCovariance:
    """The running mean and scatter of the stream's speech frames."""

    def __init__(self) -> None:
        self.frame_count = 0.0
        self._mean = zeros(REFINER_BIN_COUNT)
        self._scatter = zeros(REFINER_BIN_COUNT, REFINER_BIN_COUNT)

    def add_frames(self, log_powers: Floats2, weights: Floats, mean: Floats) -> None:
        """mean: of log_powers (frames, REFINER_BIN_COUNT), under those weights."""
        count = float(weights.sum())
        decay = min(1.0, (MAX_FRAMES - count) / (self.frame_count + 1e-9))
        earlier_count = decay * self.frame_count
        self.frame_count = earlier_count + count
        shift = mean - self._mean
        rows = np.vstack(
            [np.sqrt(weights)[:, None] * (log_powers - mean), (earlier_count * count / self.frame_count) ** 0.5 * shift]
        )
        _add_scatter(self._scatter, decay, rows)
        self._mean += count / self.frame_count * shift

    def fit_weights(self, difference: Floats, solution: Floats) -> Floats:
        """The weights that best separate two means `difference` apart, scaled to score that difference as 1.

        solution: the solver's state, which the caller keeps between calls.
        """
        ridge = RIDGE * float(self._scatter.trace()) / REFINER_BIN_COUNT + 1e-3
        _solve(self._scatter, ridge, difference * np.float32(self.frame_count), solution)
        return solution / max(float(solution @ difference), 1e-3)
