"""Helpers that several subcommands use."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rtsep.errors import RtsepError
from rtsep.speaker.model_files import BUNDLED, locate_speaker_model
from rtsep.text import escape_control_characters
from rtsep.voices.store import locate_voice


def print_status(message: str) -> None:
    """Print one line on standard error. Standard output is reserved for results."""
    print(f"{escape_control_characters(message)}\n", end="", file=sys.stderr, flush=True)  # one write, for threads


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        return f"{prefix}{error.strerror or error}. Check the path, its permissions and the room on the disk."
    return str(error)


def prepare_kernels() -> None:
    from rtsep.live.compilation import compile_on_first_run

    compile_on_first_run(print_status)


def locate_voice_files(names: list[str]) -> dict[str, Path]:
    """The files by voice name, numbered where two share one. An unknown name fails before any slow import."""
    paths = list(dict.fromkeys(locate_voice(name) for name in names))
    stems = [path.stem for path in paths]
    return {
        path.stem if stems.count(path.stem) == 1 else f"{path.stem}-{number}": path
        for number, path in enumerate(paths, 1)
    }


def get_separator_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in ("method", "top_n", "paper", "strength")}
    return options | {"speaker_model": args.speaker_model and str(locate_speaker_model(args.speaker_model) or BUNDLED)}


def check_plot(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise RtsepError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")
    if path and not find_spec("matplotlib"):
        raise RtsepError("--plot needs matplotlib. Install rtsep's [plot] extra, or run `pip install matplotlib`.")
