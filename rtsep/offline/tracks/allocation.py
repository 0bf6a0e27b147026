"""Let the speakers compete for each bin, so that their tracks never hold more than the mixture does."""

import numpy as np

from rtsep.offline.tracks.spectra import Spectra, compute_power
from rtsep.samples import Samples

POWER_FLOOR = 1e-30


def allocate_bins(mixture: Spectra, estimates: Spectra) -> Spectra:
    """Y[k] = S[k] + w[k] · (X − ΣS), with w[k] = |S[k]| / (Σ|S| + U) in each bin.

    mixture (X): (frames, bins). estimates (S): (speakers, frames, bins).
    U = max(|X| − Σ|S|, 0) is the magnitude that no speaker claims, whose share of the difference stays off the tracks.
    """
    magnitudes: Samples = np.sqrt(compute_power(estimates))
    total = np.maximum(magnitudes.sum(0), np.sqrt(compute_power(mixture) + POWER_FLOOR))
    return estimates + magnitudes / total * (mixture - estimates.sum(0))
