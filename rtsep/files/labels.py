"""Format turns as RTTM, SubRip, WebVTT or Audacity labels."""

import html
import re
from collections.abc import Iterable

from rtsep.offline.turns import Turn

LABEL_SUFFIXES = (".srt", ".vtt", ".rttm", ".txt")


def _format_field(text: str) -> str:
    return re.sub(r"\s", "_", text)


def _format_cue_time(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"


def _format_cues(turns: Iterable[Turn], decimal_mark: str) -> str:
    return "".join(
        f"{number}\n{_format_cue_time(start, decimal_mark)} --> {_format_cue_time(end, decimal_mark)}\n{name}\n\n"
        for number, (start, end, name) in enumerate(turns, 1)
    )


def format_rttm(turns: Iterable[Turn], recording_name: str) -> str:
    file_id = _format_field(recording_name)
    return "".join(
        f"SPEAKER {file_id} 1 {start:.3f} {end - start:.3f} <NA> <NA> {_format_field(name)} <NA> <NA>\n"
        for start, end, name in turns
    )


def format_labels(turns: Iterable[Turn], suffix: str, recording_name: str) -> str:
    """In the format of `suffix`, or as Audacity labels if it selects no other."""
    turns = [Turn(start, end, " ".join(name.split())) for start, end, name in turns]
    match suffix.lower():
        case ".srt":  # SubRip has no escapes. A word joiner, which is invisible, keeps a name from starting a tag.
            return _format_cues(
                (Turn(start, end, re.sub(r"[<{\\]", "\\g<0>\u2060", name)) for start, end, name in turns), ","
            )
        case ".vtt":
            return "WEBVTT\n\n" + _format_cues(
                (Turn(start, end, html.escape(name, False)) for start, end, name in turns), "."
            )
        case ".rttm":
            return format_rttm(turns, recording_name)
    return "".join(f"{start:.6f}\t{end:.6f}\t{name}\n" for start, end, name in turns)
