"""Codecs and converters often cut an enrolment's band somewhere above 7 kHz.

The refiner attributes sound where the voice has none to another talker, so the voice is extrapolated from below.
"""

from typing import Any

EDGE_BIN = 224
REFERENCE_BIN_COUNT = 16  # below EDGE_BIN
SPEECH_SLOPE = -0.06  # of log power, per bin


def extrapolate_band_edge(means: Any, variances: Any) -> None:
    """Raise the bins from EDGE_BIN up, in place, where they lie lower. Takes arrays or tensors, with bins last."""
    mean, variance = (x[..., EDGE_BIN - REFERENCE_BIN_COUNT : EDGE_BIN].mean(-1) for x in (means, variances))
    for d in range(EDGE_BIN, means.shape[-1]):
        means[..., d] = means[..., d].clip(min=mean + SPEECH_SLOPE * (d - EDGE_BIN + REFERENCE_BIN_COUNT / 2))
        variances[..., d] = variances[..., d].clip(min=variance)
