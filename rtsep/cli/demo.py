"""`rtsep demo`."""

import argparse
import sys
from itertools import count
from pathlib import Path

from rtsep.cli.shared import prepare_kernels
from rtsep.constants import PRESETS_DIRECTORY, SAMPLE_RATE
from rtsep.evaluation.measures import compute_si_sdr, load_demo_audio
from rtsep.files.outputs import OutputValidator
from rtsep.io.streams import STANDARD_STREAM
from rtsep.io.writing import check_format, open_writer
from rtsep.offline.api import separate
from rtsep.text import escape_control_characters


def _create_output_directory(force: bool) -> Path:
    """`rtsep-demo`, or without `force` the first of `rtsep-demo-2`, `rtsep-demo-3`, ... that does not exist."""
    candidates = (Path("rtsep-demo" if number == 1 else f"rtsep-demo-{number}") for number in count(1))
    directory = next(path for path in candidates if force or not path.exists())
    directory.mkdir(exist_ok=True)
    return directory


def run(args: argparse.Namespace) -> None:
    if args.output:
        check_format(args.output)
        OutputValidator([], args.force).claim(args.output)
    prepare_kernels()
    target, mixture = load_demo_audio()
    result = separate(
        mixture, SAMPLE_RATE, PRESETS_DIRECTORY / "speakerA.voice", [PRESETS_DIRECTORY / "speakerB.voice"]
    )
    if args.output:
        outputs = {"Separated": (args.output, result)}
    else:
        directory = _create_output_directory(args.force)
        outputs = {"Mixture": (directory / "mixture.wav", mixture), "Separated": (directory / "separated.wav", result)}
    report_file = sys.stderr if args.output == STANDARD_STREAM else sys.stdout
    for title, (path, samples) in outputs.items():
        with open_writer(path, SAMPLE_RATE, overwrite=args.force) as write:
            write(samples)
        print(escape_control_characters(f"{title + ':':11}{path}"), file=report_file)
    gain_db = compute_si_sdr(result, target) - compute_si_sdr(mixture, target)
    print(f"Kept speakerA and removed speakerB: a gain of {gain_db:.1f} dB SI-SDR.", file=report_file)
