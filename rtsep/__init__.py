"""Keep one enrolled voice from a single microphone and remove the other talkers."""

from rtsep.errors import RtsepError

# Lazy, so that `rtsep --help` does not load NumPy and Numba.
lazy from rtsep.api import Separator, process_batch, warm_up
lazy from rtsep.diarization.api import diarize
lazy from rtsep.enrolment import enroll
lazy from rtsep.equations import Posterior, posterior
lazy from rtsep.one_shot import separate
lazy from rtsep.voices.store import load_voice
lazy from rtsep.voices.voice import Voice

__all__ = [
    "Posterior",
    "RtsepError",
    "Separator",
    "Voice",
    "diarize",
    "enroll",
    "load_voice",
    "posterior",
    "process_batch",
    "separate",
    "warm_up",
]
