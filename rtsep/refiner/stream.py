"""One stream's refiner: from the posterior to the target's spectrum."""

import math
from collections.abc import Sequence

import numpy as np

from rtsep.constants import FFT_SIZE, HOP_SAMPLES, REFINER_BIN_COUNT
from rtsep.dsp.frontend import FrontEnd
from rtsep.dsp.level import LevelTracker
from rtsep.inference.estimates import Estimates
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import copy, multiply, scale_complex
from rtsep.native.jit import kernel
from rtsep.native.simd import load_scalar
from rtsep.native.structs import Complexes, Complexes2, Floats, Struct, zeros
from rtsep.refiner.adaptation import Adaptation, adapt_to_frame, run_round
from rtsep.refiner.dimensions import BAND_GROUPS, TAP_COUNT
from rtsep.refiner.features import write_posterior_planes, write_spectrum_planes
from rtsep.refiner.network import Network, run_network

_HOP_ROTATION = np.exp(2j * np.pi * HOP_SAMPLES / FFT_SIZE * np.arange(REFINER_BIN_COUNT))  # of a steady tone's phase


class Refiner(Struct):
    network: Network
    adaptation: Adaptation
    past_spectra: Complexes2  # (2, REFINER_BIN_COUNT): the last two frames, rotated to this frame's phase
    previous_level: float
    level_change: float  # the log of the level's ratio to previous_level
    saved_states: Floats  # the network's states from before the input became quiet

    def __init__(self, talkers: Sequence[TalkerModel], is_enrolled: tuple[bool, bool]) -> None:
        """talkers: the target's first. is_enrolled: the target; the others."""
        self.network = Network(talkers)
        self.network.conditions[3:5] = not is_enrolled[0], is_enrolled[1]
        self.adaptation = Adaptation(talkers)
        self.past_spectra = zeros(2, REFINER_BIN_COUNT, dtype=np.complex128)
        self.saved_states = zeros(len(self.network.states))
        run_round(self.adaptation, self.network)


@kernel
def _restore_states_after_drop(refiner: Refiner, tracker: LevelTracker) -> None:
    """Until the level follows a drop in gain, the network sees the target as background. Undo those frames."""
    if tracker.quiet_frame_count == 1:
        copy(refiner.network.states, refiner.saved_states)
    elif tracker.has_dropped:
        copy(refiner.saved_states, refiner.network.states)


@kernel
def _apply_filter(refiner: Refiner, spectrum: Complexes, target_spectrum: Complexes) -> None:
    """Apply the network's complex taps to each bin, its last two frames and its two neighbours."""
    past = refiner.past_spectra
    for group in range(len(BAND_GROUPS)):
        first, end, size = BAND_GROUPS[group]
        coefficients = refiner.network.coefficients[group]
        stride = refiner.network.weights.filter_outputs[group].bias.size
        for d in range(first, end):
            lower = spectrum[d - 1] if d else 0j
            upper = spectrum[d + 1] if d + 1 < REFINER_BIN_COUNT else 0j
            offset = (d - first) // size * stride + d % size * 2 * TAP_COUNT
            total = scale_complex(spectrum[d], 0.5)
            for tap in (spectrum[d], past[0, d], past[1, d], lower, upper):
                total += multiply(
                    complex(load_scalar(coefficients, offset), load_scalar(coefficients, offset + 1)), tap
                )
                offset += 2
            target_spectrum[d] = total


@kernel
def append_past_spectrum(refiner: Refiner, spectrum: Complexes) -> None:
    """Call after each frame, whether or not it was refined."""
    past = refiner.past_spectra
    for d in range(REFINER_BIN_COUNT):
        past[1, d] = multiply(past[0, d], _HOP_ROTATION[d])
        past[0, d] = multiply(spectrum[d], _HOP_ROTATION[d])


@kernel
def refine_frame(
    refiner: Refiner,
    front_end: FrontEnd,
    estimates: Estimates,
    embedding: Floats,
    log_odds: float,
    target_spectrum: Complexes,
) -> None:
    """Write target_spectrum (BIN_COUNT,) for the front end's latest frame, and adapt to it.

    embedding: the bundled encoder's, which adaptation sums. log_odds: the tracker's, that the frame is the target's.
    """
    network = refiner.network
    log_level = math.log(front_end.level)
    refiner.level_change = log_level - math.log(refiner.previous_level) if refiner.previous_level else 0.0
    refiner.previous_level = front_end.level
    write_spectrum_planes(network, front_end, refiner.past_spectra[0])
    write_posterior_planes(network, estimates, refiner.adaptation.adapters[0], front_end.log_power)
    _restore_states_after_drop(refiner, front_end.tracker)
    run_network(network)
    _apply_filter(refiner, front_end.spectrum, target_spectrum)
    if front_end.power > 0:
        adapt_to_frame(refiner.adaptation, network, front_end.log_power, embedding, log_odds)
