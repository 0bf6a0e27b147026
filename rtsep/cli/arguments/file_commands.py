"""The arguments of `demo`, `enroll`, `separate` and `eval`."""

import argparse
import re

from rtsep.cli.arguments.common import (
    Subparsers,
    add_command,
    add_device_arguments,
    add_engine_arguments,
    add_flags,
    add_speaker_model_argument,
    add_track_argument,
    make_range_type,
    parse_path,
)
from rtsep.constants import (
    COMPONENT_COUNT,
    MAX_CHANNELS,
    MAX_COMPONENTS,
    MAX_SAMPLE_RATE,
    MAX_SPEAKERS,
    MIN_SAMPLE_RATE,
    SAMPLE_RATE,
)


def add_commands(commands: Subparsers) -> None:
    _add_demo_arguments(add_command(commands, "demo", "separate a bundled mixture; needs no audio device", "demo"))
    _add_enroll_arguments(
        add_command(commands, "enroll", "learn a voice from recordings or from the microphone", "enroll")
    )
    add_command(commands, "download", "download the pretrained speaker model (28 MB)", "download")
    _add_separate_arguments(add_command(commands, "separate", "keep a voice, or give each speaker a track", "separate"))
    _add_eval_arguments(add_command(commands, "eval", "mix two clean recordings and measure every method", "evaluate"))


def _parse_span(text: str) -> tuple[float, float]:
    """The start and end, in seconds, of a span such as `0:12-0:40`."""
    time = r"\s*((?:\d+:){0,2}\d+(?:\.\d*)?)\s*"
    if match := re.fullmatch(f"{time}[-–—]{time}", text):
        start, end = (sum(float(p) * 60**i for i, p in enumerate(t.split(":")[::-1])) for t in match.groups())
        if start < end:
            return start, end
    raise argparse.ArgumentTypeError(f"{text!r} is not a start and a later end, such as 0:12-0:40")


def _add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=parse_path, metavar="FILE", help="for the result (a new directory, rtsep-demo)"
    )
    add_flags(parser, "force")


def _add_enroll_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME")
    add(
        "audio",
        nargs="*",
        type=parse_path,
        metavar="AUDIO",
        help="recordings of that talker alone, or directories of them",
    )
    add_speaker_model_argument(parser)
    add("--record", type=make_range_type(float, 1, 3600), metavar="SECONDS", help="record from the microphone")
    add(
        "--span",
        type=_parse_span,
        action="append",
        default=[],
        metavar="0:12-0:40",
        help="use this part; may be repeated",
    )
    add(
        "--components",
        type=make_range_type(int, 1, MAX_COMPONENTS),
        metavar="K",
        help=f"any but {COMPONENT_COUNT} runs full EM",
    )
    add("--add", action="store_true", help="extend the voice with this speech")
    add_track_argument(parser)
    add_device_arguments(parser, "input")
    add_flags(parser, "force")


def _add_separate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        type=parse_path,
        metavar="INPUT",
        help="recordings, directories of them, or - for standard input",
    )
    add(
        "--target",
        action="append",
        default=[],
        metavar="NAME",
        help="a voice to keep; may be repeated (the first talker)",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="an audio or video file, a directory for several inputs, or - for standard output",
    )
    add("--rest", type=parse_path, metavar="FILE", help="write everything but the target, or but the split tracks")
    add("--split", type=parse_path, metavar="DIRECTORY", help="find the speakers, and write a track for each")
    add(
        "--speakers",
        type=make_range_type(int, 1, MAX_SPEAKERS),
        metavar="N",
        help="how many people speak (estimated)",
    )
    add("--save-voices", action="store_true", help="keep the voices found, as INPUT-speaker-1 and so on")
    add("--offline", action="store_true", help="learn the voices first and look ahead: better, and slower")
    add("--keep-channels", action="store_true", help="filter every channel alike instead of writing mono")
    add("--room-tone", action="store_true", help="keep the room's noise floor steady under the voices")
    add("--rttm", type=parse_path, metavar="FILE", help="write the turns as RTTM; - is standard output")
    add("--labels", type=parse_path, metavar="FILE", help="write the turns as .srt, .vtt or Audacity labels (.txt)")
    add("--plot", type=parse_path, metavar="FILE.png", help="draw the first minute's mixture and results")
    add(
        "--jobs",
        type=make_range_type(int, 1, 256),
        metavar="N",
        help="files, or offline chunks, at a time (one per core)",
    )
    add(
        "--raw",
        nargs="?",
        const="int16",
        choices=("int16", "float32"),
        help="pipes and .raw or .pcm files hold samples without a header (int16)",
    )
    add(
        "--rate",
        type=make_range_type(int, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
        default=SAMPLE_RATE,
        metavar="HZ",
        help=f"of raw input ({SAMPLE_RATE})",
    )
    add("--channels", type=make_range_type(int, 1, MAX_CHANNELS), default=1, metavar="N", help="of raw input (1)")
    add_track_argument(parser)
    add_engine_arguments(parser)
    add_flags(parser, "force")


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target_audio", type=parse_path, metavar="TARGET_AUDIO", help="the talker to keep, alone")
    add("other_audio", type=parse_path, metavar="OTHER_AUDIO", help="the talker to remove, alone")
    add("--target", metavar="NAME", help="the target's voice; without it, both are enrolled from their first halves")
    add(
        "--ratio",
        type=make_range_type(float, -60, 60),
        action="append",
        metavar="DB",
        help="the target over the other (0); may be repeated",
    )
    add(
        "--components",
        type=make_range_type(int, 1, MAX_COMPONENTS),
        metavar="K",
        help=f"of the voices that eval enrols ({COMPONENT_COUNT})",
    )
    add("--save", type=parse_path, metavar="DIRECTORY", help="write the mixture and every method's audio")
    add("--plot", type=parse_path, metavar="FILE.png", help="draw every method's result, at the first ratio")
    add_track_argument(parser)
    add_engine_arguments(parser, every_method=True)
    add_flags(parser, "json", "force")
