"""Compile all that the commands need in one step, on the first run."""

import importlib
from collections.abc import Callable

from rtsep.api import warm_up
from rtsep.engine import process_until_waiting
from rtsep.native.jit import announce_compiling, is_cached


def compile_on_first_run(notify: Callable[[str], object]) -> None:
    """Call `notify` if anything is compiled, now or later."""
    announce_compiling(notify)
    if not is_cached(process_until_waiting):
        importlib.import_module("rtsep.live.audio.callbacks")
        importlib.import_module("rtsep.live.scheduling.priority")
        warm_up()
