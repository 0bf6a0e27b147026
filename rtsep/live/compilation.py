"""Compile all that the commands need in one step, on the first run."""

import importlib
from collections.abc import Callable

import numpy as np

from rtsep.api import warm_up
from rtsep.constants import BIN_COUNT, SAMPLE_RATE
from rtsep.engine import process
from rtsep.enrollment import EnrollmentAudio
from rtsep.native.jit import announce_compiling, is_cached
from rtsep.speaker.embedding import embed_speech_frames


def compile_on_first_run(notify: Callable[[str], object]) -> None:
    """Call `notify` if anything is compiled, now or later."""
    announce_compiling(notify)
    if not is_cached(process):
        importlib.import_module("rtsep.live.audio.callbacks")
        importlib.import_module("rtsep.live.scheduling.priority")
        EnrollmentAudio().add([np.zeros(SAMPLE_RATE, np.float32)], SAMPLE_RATE)
        embed_speech_frames(np.zeros((0, BIN_COUNT), np.float32))
        warm_up()
