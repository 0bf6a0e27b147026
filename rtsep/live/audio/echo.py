"""Acoustic echo cancellation by SpeexDSP, called from the input callback.

The reference, which is what the loudspeaker plays, arrives on a stream of its own. SpeexDSP needs a constant offset
between the two streams, so the offset is measured once and changed only when a stream has lost or gained samples.
"""

import ctypes
import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from rtsep.dsp.resampling import RingBuffer, read_sample, write_sample
from rtsep.errors import RtsepError
from rtsep.native.calls import call_c_function
from rtsep.native.jit import kernel
from rtsep.native.structs import Struct, acquire, zeros

LIBRARY_NAME = "libspeexdsp.so.1"
FILTER_SECONDS = 0.3  # a shorter filter leaves a room's reverberation, and a longer one converges more slowly
RESIDUAL_SUPPRESSION_DB = -60
MICROPHONE_DELAY_FRAMES = 2  # so that the reference precedes its echo, whichever stream calls back first
REFERENCE_MARGIN_FRAMES = 1  # how late the reference may arrive
MAX_REFERENCE_LEAD_FRAMES = 2.5  # beyond it, the echo could precede the reference
SYNC_WINDOW_FRAMES = 25
INT16_SCALE = 32768

# Requests from speex_echo.h and speex_preprocess.h.
_ECHO_SET_SAMPLING_RATE = 24
_PREPROCESS_SET_NOISE_SUPPRESS = 18
_PREPROCESS_SET_ECHO_SUPPRESS = 20
_PREPROCESS_SET_ECHO_STATE = 24

Shorts = Annotated[NDArray[np.int16], types.int16[::1]]


def _load_library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LIBRARY_NAME)
    except OSError as error:
        raise RtsepError(f"--echo-cancel needs SpeexDSP ({error}). Install libspeexdsp1.") from error
    library.speex_echo_state_init.restype = ctypes.c_void_p
    library.speex_preprocess_state_init.restype = ctypes.c_void_p
    library.speex_echo_ctl.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    library.speex_preprocess_ctl.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    return library


class EchoCanceller(Struct):
    """Works on frames of 10 ms. Its SpeexDSP states last as long as the process."""

    cancel_function: int  # C addresses
    echo_state: int
    suppress_function: int
    suppressor_state: int
    microphone: RingBuffer
    microphone_position: int
    reference: RingBuffer
    reference_position: int  # written by the reference's callback
    reference_offset: int  # added to a microphone position to give the reference position that it is paired with
    is_synchronised: int
    min_lead_samples: float  # in this window, the least and the most that the reference has been ahead of its reader
    max_lead_samples: float
    microphone_frame: Shorts
    reference_frame: Shorts
    output_frame: Shorts
    latency_samples: int

    def __init__(self, sample_rate: int) -> None:
        library = _load_library()
        frame_samples = sample_rate // 100
        self.cancel_function = ctypes.cast(library.speex_echo_cancellation, ctypes.c_void_p).value or 0
        self.suppress_function = ctypes.cast(library.speex_preprocess_run, ctypes.c_void_p).value or 0
        self.echo_state = library.speex_echo_state_init(frame_samples, round(FILTER_SECONDS * sample_rate))
        library.speex_echo_ctl(self.echo_state, _ECHO_SET_SAMPLING_RATE, ctypes.byref(ctypes.c_int(sample_rate)))
        self.suppressor_state = library.speex_preprocess_state_init(frame_samples, sample_rate)
        for request, argument in (
            (_PREPROCESS_SET_ECHO_STATE, self.echo_state),
            (_PREPROCESS_SET_ECHO_SUPPRESS, ctypes.byref(ctypes.c_int(RESIDUAL_SUPPRESSION_DB))),
            (_PREPROCESS_SET_NOISE_SUPPRESS, ctypes.byref(ctypes.c_int(0))),  # noise is the engine's job
        ):
            library.speex_preprocess_ctl(self.suppressor_state, request, argument)
        self.microphone = RingBuffer((MICROPHONE_DELAY_FRAMES + 2) * frame_samples)
        self.reference = RingBuffer(sample_rate)
        self.microphone_frame = zeros(frame_samples, dtype=np.int16)
        self.reference_frame = zeros(frame_samples, dtype=np.int16)
        self.output_frame = zeros(frame_samples, dtype=np.int16)
        self.latency_samples = (MICROPHONE_DELAY_FRAMES + 1) * frame_samples  # the suppressor delays by one frame
        self.reset_streams()

    def reset_streams(self) -> None:
        """Call before the two streams open. The adaptive filter is kept."""
        self.microphone.samples[:] = 0
        self.microphone_position = 0
        self.reference_position = 0
        self.reference_offset = 0
        self.is_synchronised = 0
        self.min_lead_samples = math.inf
        self.max_lead_samples = -math.inf


@kernel
def _convert_to_int16(value: float) -> int:
    return round(min(max(value * INT16_SCALE, -INT16_SCALE), INT16_SCALE - 1)) if math.isfinite(value) else 0


@kernel
def _synchronise_reference(canceller: EchoCanceller, lead_samples: int) -> None:
    """At the end of each window, move the offset if the reference was always late or always too early."""
    frame_samples = len(canceller.output_frame)
    canceller.min_lead_samples = min(canceller.min_lead_samples, lead_samples)
    canceller.max_lead_samples = max(canceller.max_lead_samples, lead_samples)
    if canceller.microphone_position % (SYNC_WINDOW_FRAMES * frame_samples) == 0:
        is_late = canceller.max_lead_samples < 0
        is_early = canceller.min_lead_samples > MAX_REFERENCE_LEAD_FRAMES * frame_samples
        if is_late or is_early or not canceller.is_synchronised:
            canceller.reference_offset += lead_samples - REFERENCE_MARGIN_FRAMES * frame_samples
            canceller.is_synchronised = 1
        canceller.min_lead_samples = math.inf
        canceller.max_lead_samples = -math.inf


@kernel
def push_microphone_sample(canceller: EchoCanceller, value: float) -> bool:
    """Returns whether that completed a frame, in which case `output_frame` holds the result."""
    frame_samples = len(canceller.output_frame)
    write_sample(canceller.microphone, canceller.microphone_position, value)
    canceller.microphone_position += 1
    if canceller.microphone_position % frame_samples:
        return False
    reference_end = canceller.reference_position
    acquire()
    _synchronise_reference(canceller, reference_end - canceller.microphone_position - canceller.reference_offset)
    frame_start = canceller.microphone_position - frame_samples
    for i in range(frame_samples):
        position = frame_start + i + canceller.reference_offset
        is_available = max(reference_end - canceller.reference.index_mask, 0) <= position < reference_end
        reference = float(read_sample(canceller.reference, position)) if is_available else 0.0
        microphone = float(read_sample(canceller.microphone, frame_start + i - MICROPHONE_DELAY_FRAMES * frame_samples))
        canceller.reference_frame[i] = _convert_to_int16(reference)
        canceller.microphone_frame[i] = _convert_to_int16(microphone)
    output = canceller.output_frame.ctypes.data
    inputs = (canceller.microphone_frame.ctypes.data, canceller.reference_frame.ctypes.data)
    call_c_function(canceller.cancel_function, (canceller.echo_state, inputs[0], inputs[1], output))
    call_c_function(canceller.suppress_function, (canceller.suppressor_state, output))
    return True
