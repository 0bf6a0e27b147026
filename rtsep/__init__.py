"""Keep one enrolled voice from a single microphone and remove the other talkers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rtsep.errors import RtsepError

if TYPE_CHECKING:
    from rtsep.api import Separator, process_batch, warm_up
    from rtsep.enrollment.recordings import enroll
    from rtsep.equations import Posterior, posterior
    from rtsep.offline.api import diarize, separate
    from rtsep.voices.store import load_voice
    from rtsep.voices.voice import Voice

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

# Imported on first use, so that `rtsep --help` does not load NumPy and Numba.
_MODULES_BY_NAME = {
    "Separator": "rtsep.api",
    "process_batch": "rtsep.api",
    "warm_up": "rtsep.api",
    "diarize": "rtsep.offline.api",
    "enroll": "rtsep.enrollment.recordings",
    "Posterior": "rtsep.equations",
    "posterior": "rtsep.equations",
    "separate": "rtsep.offline.api",
    "load_voice": "rtsep.voices.store",
    "Voice": "rtsep.voices.voice",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'rtsep' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_MODULES_BY_NAME[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
