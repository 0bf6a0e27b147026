"""The network's inputs for one frame: per-bin planes from the spectrum and the posterior."""

import math

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd, compute_power
from rtsep.inference.estimates import Estimates
from rtsep.native.functions import LOG_ZERO, exp, fill, multiply, scale_complex, sum_weighted_rows
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, maximum, store
from rtsep.native.structs import Complexes, Floats, allocate_on_stack
from rtsep.refiner.adapter import VoiceAdapter, compute_responsibilities
from rtsep.refiner.dimensions import BIN_PADDING, PLANE_COUNT
from rtsep.refiner.network import Network


@kernel
def _compute_phase_difference(value: complex, reference: complex, magnitude: float) -> complex:
    """A phasor of this magnitude, or zero if either input is zero."""
    product = multiply(value, reference.conjugate())
    power = compute_power(product)
    return scale_complex(product, magnitude / math.sqrt(power)) if power > 0 else 0j


@kernel
def write_spectrum_planes(network: Network, front_end: FrontEnd, previous_spectrum: Complexes) -> None:
    """Planes 0 to 5: log power, compressed magnitude, and the phase differences along time and frequency."""
    planes = network.planes
    spectrum = front_end.spectrum
    log_power = front_end.log_power
    magnitude = allocate_on_stack(REFINER_BIN_COUNT)
    for d in range(0, REFINER_BIN_COUNT, LANES):
        store(magnitude, d, 2.0 * exp(0.15 * load(log_power, d)))
    for d in range(REFINER_BIN_COUNT):
        time_phase = _compute_phase_difference(spectrum[d], previous_spectrum[d], magnitude[d])
        frequency_phase = _compute_phase_difference(spectrum[d], spectrum[d - 1], magnitude[d]) if d else 0j
        offset = (BIN_PADDING + d) * PLANE_COUNT
        planes[offset] = network.frame_planes[d] = log_power[d] / 4 + 2.5
        planes[offset + 1] = magnitude[d]
        planes[offset + 2] = time_phase.real
        planes[offset + 3] = time_phase.imag
        planes[offset + 4] = frequency_phase.real
        planes[offset + 5] = frequency_phase.imag


@kernel
def write_posterior_planes(network: Network, estimates: Estimates, target: VoiceAdapter, log_power: Floats) -> None:
    """Planes 6 to 9: the mask, and the expected log power of the target, the loudest other and the target alone."""
    search = estimates.search
    target_mean = allocate_on_stack(REFINER_BIN_COUNT)
    other_mean = allocate_on_stack(REFINER_BIN_COUNT)
    solo_mean = allocate_on_stack(REFINER_BIN_COUNT)
    fill(other_mean, LOG_ZERO)
    for index in range(1, search.talker_count):
        sum_weighted_rows(search.talkers[index].posterior, search.talkers[index].mean, solo_mean)
        for d in range(0, REFINER_BIN_COUNT, LANES):
            store(other_mean, d, maximum(load(other_mean, d), load(solo_mean, d)))
    sum_weighted_rows(target.talker.posterior, target.talker.mean, target_mean)
    compute_responsibilities(target)
    sum_weighted_rows(target.responsibilities, target.talker.mean, solo_mean)
    planes = network.planes
    for d in range(REFINER_BIN_COUNT):
        offset = (BIN_PADDING + d) * PLANE_COUNT
        planes[offset + 6] = network.frame_planes[REFINER_BIN_COUNT + d] = 2 * estimates.mask[d] - 1
        planes[offset + 7] = (target_mean[d] - log_power[d]) / 4
        planes[offset + 8] = (other_mean[d] - log_power[d]) / 4
        planes[offset + 9] = (solo_mean[d] - log_power[d]) / 4
