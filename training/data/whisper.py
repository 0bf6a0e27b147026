"""Turn voiced speech into a whisper."""

import numpy as np
from scipy.fft import irfft, rfft
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

from rtsep.samples import Samples


def synthesize_whisper(speech: Samples, random: np.random.Generator) -> Samples:
    """Excite each frame's vocal tract filter with noise, at unit power."""
    window = np.hanning(400)
    speech = lfilter([1, -random.uniform(0.7, 0.99)], 1, speech)
    order = random.integers(14, 24)
    output = np.zeros(len(speech))
    for start in range(0, len(speech) - len(window), 133):
        correlation = irfft(abs(rfft(speech[start : start + len(window)] * window, 512)) ** 2)[: order + 1]
        correlation[0] = 1.001 * correlation[0] + 1e-9
        coefficients = solve_toeplitz(correlation[:-1], correlation[1:])
        gain = max(correlation[0] - coefficients @ correlation[1:], 0) ** 0.5
        excitation = random.standard_normal(len(window))
        output[start : start + len(window)] += window * lfilter([gain], np.r_[1, -coefficients], excitation)
    return (output / (output.std() + 1e-12)).astype(np.float32)
