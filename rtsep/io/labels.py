"""Format turns as RTTM or as Audacity labels."""

import re
from collections.abc import Iterable

from rtsep.diarization.turns import Turn


def _format_field(text: str) -> str:
    return re.sub(r"\s", "_", text)


def format_rttm(turns: Iterable[Turn], recording_name: str) -> str:
    file_id = _format_field(recording_name)
    return "".join(
        f"SPEAKER {file_id} 1 {start:.3f} {end - start:.3f} <NA> <NA> {_format_field(name)} <NA> <NA>\n"
        for start, end, name in turns
    )


def format_audacity_labels(turns: Iterable[Turn]) -> str:
    return "".join(f"{start:.6f}\t{end:.6f}\t{' '.join(name.split())}\n" for start, end, name in turns)
