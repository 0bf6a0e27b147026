"""The background voice, `anyone`: the model of an unknown talker, and the prior that voices are adapted from."""

from functools import cache

import numpy as np

from rtsep.voices.store import BACKGROUND_VOICE_PATH
from rtsep.voices.voice import Voice, read_voice


@cache
def load_background_voice() -> Voice:
    """One shared instance. Do not modify it."""
    return read_voice(BACKGROUND_VOICE_PATH)


def is_background_voice(voice: Voice) -> bool:
    return np.array_equal(voice.means, load_background_voice().means)
