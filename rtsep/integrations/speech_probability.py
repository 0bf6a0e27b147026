"""The value that both frameworks' voice activity detectors threshold."""

from rtsep.api import Separator


def get_speech_probability(separator: Separator) -> float:
    """`presence` while `is_speaking` is set, else 0.

    `is_speaking` alone includes the hangover, so one false onset would last long enough to interrupt an agent.
    """
    return separator.presence if separator.is_speaking else 0.0
