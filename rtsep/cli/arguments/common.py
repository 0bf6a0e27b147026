"""Argument types and options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path

from rtsep.constants import METHODS, REFINED_TOP_N, TOP_N

type Subparsers = argparse._SubParsersAction

VERBOSE_HELP = "log each stage on standard error"
_FLAG_HELP = {"force": "replace what already exists", "json": "print the result as JSON"}


def make_range_type[T: (int, float)](number_type: type[T], minimum: float, maximum: float) -> Callable[[str], T]:
    """An argparse type that accepts a `number_type` from `minimum` to `maximum`, inclusive."""

    def number(text: str) -> T:  # argparse prints this name: "invalid number value"
        if not minimum <= (value := number_type(text)) <= maximum:
            raise argparse.ArgumentTypeError(f"{text} is not between {minimum} and {maximum}")
        return value

    return number


def parse_path(text: str) -> Path:
    """`-` is a standard stream, but `./-`, which `Path` would reduce to it, is a file."""
    return Path(text).absolute() if text != "-" and Path(text) == Path("-") else Path(text)


def add_command(commands: Subparsers, name: str, summary: str, module: str | None = None) -> argparse.ArgumentParser:
    """Add the subcommand `name`. `module` names the module of `rtsep.cli` whose `run(args)` implements it."""
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    if module:
        parser.set_defaults(module=module)
    parser.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help=VERBOSE_HELP)
    return parser


def add_speaker_model_argument(parser: argparse.ArgumentParser) -> None:
    help_text = "an ONNX file, or bundled ($RTSEP_SPEAKER_MODEL, or else the downloaded one)"
    parser.add_argument("--speaker-model", metavar="MODEL", help=help_text)


def add_engine_arguments(parser: argparse.ArgumentParser, every_method: bool = False) -> None:
    add = parser.add_argument
    add("--other", action="append", default=[], metavar="NAME", help="an enrolled talker to remove; may be repeated")
    top_n_help = f"pairs kept; 0 is all ({REFINED_TOP_N} with refined, else {TOP_N})"
    add("--top-n", type=make_range_type(int, 0, 10**9), metavar="N", help=top_n_help)
    add("--paper", action="store_true", help="the paper's own setting: no level tracking, tempering or pruning")
    if not every_method:
        add_speaker_model_argument(parser)
        add("--method", type=str.lower, choices=METHODS, metavar="M", help=f"{', '.join(METHODS)} (refined)")
        strength_help = "0 is the input, 1 is full (1)"
        add("--strength", type=make_range_type(float, 0, 1), default=1.0, metavar="S", help=strength_help)


def add_device_arguments(parser: argparse.ArgumentParser, *directions: str) -> None:
    for direction in directions:
        help_text = "a number or part of a name from `rtsep devices`"
        parser.add_argument(f"--{direction}-device", metavar="D", help=help_text)


def add_track_argument(parser: argparse.ArgumentParser) -> None:
    help_text = "the audio track to read, counted from 1 (the file's default track)"
    parser.add_argument("--track", type=make_range_type(int, 1, 1000), metavar="N", help=help_text)


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", action="store_true", help=_FLAG_HELP[name])
