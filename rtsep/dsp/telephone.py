"""Simulate the band of a telephone line."""

import numpy as np
from scipy.signal import butter, resample_poly, sosfilt

from rtsep.native.structs import Floats

TELEPHONE_HZ = (300, 3400)


def apply_telephone_band(audio: Floats) -> Floats:
    """From and to 16 kHz, through 8 kHz."""
    narrow = sosfilt(butter(4, TELEPHONE_HZ, "band", fs=8000, output="sos"), resample_poly(audio, 1, 2))
    return resample_poly(narrow.astype(np.float32), 2, 1, window=("kaiser", 9.0))[: len(audio)].astype(np.float32)
