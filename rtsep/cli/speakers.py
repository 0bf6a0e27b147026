"""Report and save the speakers that `rtsep separate` has found."""

import re
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from rtsep.cli.shared import print_status
from rtsep.constants import MAX_SPEAKERS
from rtsep.errors import RtsepError
from rtsep.files.jobs import SeparationJob, SeparationResult
from rtsep.io.streams import STANDARD_STREAM
from rtsep.offline.turns import find_solo_turn
from rtsep.voices.store import find_voice, lock_voice
from rtsep.voices.voice import Voice

MAX_STEM_CHARACTERS = 40


def print_speakers(result: SeparationResult, output_path: Path | None) -> None:
    format_time = tqdm.format_interval
    width = max(map(len, result.track_names))
    for name in result.track_names:
        seconds = sum(turn.end_seconds - turn.start_seconds for turn in result.turns if turn.speaker == name)
        line = f"  {name:{width}}  talks for {format_time(round(seconds))}"
        if turn := find_solo_turn(result.turns, name):
            line += f", alone from {format_time(turn.start_seconds)} to {format_time(round(turn.end_seconds))}"
        print_status(line)
    removed_names = [name for name in result.found_voices if name not in result.kept_names]
    if output_path and removed_names:
        kept_names = [name for name in result.found_voices if name in result.kept_names]
        print_status(f"{output_path} keeps {', '.join(kept_names) or 'nobody'}; removed {', '.join(removed_names)}.")


def _get_voice_name(task: SeparationJob, speaker: str) -> str:
    """Such as episode-speaker-1, so that two recordings' speakers do not collide."""
    stem = "stdin" if task.input_path == STANDARD_STREAM else task.input_path.stem
    return "-".join([*re.findall(r"\w+", stem[:MAX_STEM_CHARACTERS]), speaker])


def _check_voice_name(name: str, overwrite: bool) -> None:
    if find_voice(name) and not overwrite:
        raise RtsepError(f"The voice {name!r} already exists. Rename it, or replace it with --force.")


def check_voice_names(task: SeparationJob) -> None:
    """Refuse, before any work, an existing voice that `save_voices` might replace."""
    for number in range(1, MAX_SPEAKERS + 1):
        _check_voice_name(_get_voice_name(task, f"speaker-{number}"), task.overwrite)


def save_voices(task: SeparationJob, voices: Mapping[str, Voice]) -> None:
    names = [_get_voice_name(task, speaker) for speaker in voices]
    for name, voice in zip(names, voices.values(), strict=True):
        with lock_voice(name) as path:
            _check_voice_name(name, task.overwrite)
            voice.save(path)
    if names:
        print_status(f"Saved {', '.join(names)}. Name each with `rtsep voices rename {names[0]} NAME`.")
    else:
        print_status("Saved no voice: every speaker found already has one.")
