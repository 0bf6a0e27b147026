"""A real FFT that allocates nothing, which NumPy's and SciPy's cannot promise inside a kernel."""

import numpy as np

from rtsep.constants import FFT_SIZE
from rtsep.native.functions import multiply, scale_complex
from rtsep.native.jit import kernel
from rtsep.native.simd import load_scalar
from rtsep.native.structs import Complexes, Doubles, Floats

_HALF_SIZE = FFT_SIZE // 2
_TWIDDLES = np.exp(-2j * np.pi * np.arange(_HALF_SIZE + 1) / FFT_SIZE)
_ROTATED_TWIDDLES = -1j * _TWIDDLES
_BIT_REVERSED = np.array([int(f"{i:0{_HALF_SIZE.bit_length() - 1}b}"[::-1], 2) for i in range(_HALF_SIZE)])


@kernel
def _apply_butterflies(x: Complexes) -> None:
    """The DFT of FFT / 2 points, a power of 4, that stand in bit-reversed order, in place."""
    span = 1
    while span < _HALF_SIZE:  # each pass does two radix-2 stages
        for offset in range(span):
            index = offset * (_HALF_SIZE // 2 // span)
            first, second = _TWIDDLES[index], _TWIDDLES[2 * index]
            third = multiply(first, second)
            for i in range(offset, _HALF_SIZE, 4 * span):
                a = load_scalar(x, i)
                b = multiply(load_scalar(x, i + span), second)
                c = multiply(load_scalar(x, i + 2 * span), first)
                d = multiply(load_scalar(x, i + 3 * span), third)
                rotated = complex(c.imag - d.imag, d.real - c.real)
                x[np.uint64(i)] = (a + b) + (c + d)
                x[np.uint64(i + span)] = (a - b) + rotated
                x[np.uint64(i + 2 * span)] = (a + b) - (c + d)
                x[np.uint64(i + 3 * span)] = (a - b) - rotated
        span *= 4


@kernel
def rfft(samples: Doubles, spectrum: Complexes, work: Complexes) -> None:
    """spectrum (BIN_COUNT,) = numpy.fft.rfft(samples (FFT,)). work: (FFT / 2,)."""
    for i in range(_HALF_SIZE):
        work[_BIT_REVERSED[i]] = complex(samples[2 * i], samples[2 * i + 1])
    _apply_butterflies(work)
    for k in range(_HALF_SIZE + 1):
        a = work[k % _HALF_SIZE]
        b = work[-k % _HALF_SIZE].conjugate()
        spectrum[k] = scale_complex(a + b + multiply(_ROTATED_TWIDDLES[k], a - b), 0.5)


@kernel
def irfft(spectrum: Complexes, samples: Floats, work: Complexes) -> None:
    """samples (FFT,) = numpy.fft.irfft(spectrum (BIN_COUNT,)). work: (FFT / 2,)."""
    for k in range(_HALF_SIZE):
        a = spectrum[k].conjugate()
        b = spectrum[_HALF_SIZE - k]
        if k == 0:
            a = complex(a.real)
            b = complex(b.real)
        work[_BIT_REVERSED[k]] = a + b + multiply(_ROTATED_TWIDDLES[k], a - b)
    _apply_butterflies(work)
    for i in range(_HALF_SIZE):
        samples[2 * i] = work[i].real / FFT_SIZE
        samples[2 * i + 1] = -work[i].imag / FFT_SIZE
