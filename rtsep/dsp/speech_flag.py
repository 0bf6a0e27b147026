"""Debounce the target's presence into a flag. Streams and file labels both use it."""

from rtsep.native.jit import entry
from rtsep.native.structs import Struct

PRESENCE_THRESHOLD = 0.5
# The flag rises once presence has lasted ONSET_SECONDS and is above ONSET_THRESHOLD. Raising either rejects more
# keystrokes and background syllables, and delays barge-in.
ONSET_SECONDS = 0.025
ONSET_THRESHOLD = 0.8
HANGOVER_SECONDS = 0.6  # bridges the pauses within a sentence


class SpeechFlag(Struct):
    hangover_seconds: float
    is_speaking: int
    was_present: int  # at the previous update
    start_seconds: float  # when the presence that raised the flag, or may yet raise it, began
    end_seconds: float  # when the target was last present

    def __init__(self) -> None:
        self.hangover_seconds = HANGOVER_SECONDS


@entry
def update_speech_flag(flag: SpeechFlag, seconds: float, presence: float) -> None:
    """Add the presence at a time, which must not precede that of the previous call."""
    is_present = presence > PRESENCE_THRESHOLD
    if is_present:
        if not (flag.was_present or flag.is_speaking):
            flag.start_seconds = seconds
        flag.end_seconds = seconds
        flag.is_speaking |= presence > ONSET_THRESHOLD and seconds - flag.start_seconds >= ONSET_SECONDS
    elif seconds - flag.end_seconds > flag.hangover_seconds:
        flag.is_speaking = 0
    flag.was_present = is_present
