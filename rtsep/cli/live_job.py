"""Check the options of `rtsep live`, and turn them into a Job."""

import argparse
from pathlib import Path

from rtsep.cli.shared import get_separator_options, locate_voice_files
from rtsep.errors import RtsepError
from rtsep.live.messages import Controls, Job
from rtsep.voices.store import is_bundled_voice


def _check_options(args: argparse.Namespace) -> None:
    if args.input == Path("-"):
        raise RtsepError("A pipe sets its own pace. Use `rtsep separate - -o -`, which streams.")
    if args.input and args.input_device:
        raise RtsepError("--input and --input-device both name the input. Give one.")
    if args.track and not args.input:
        raise RtsepError("--track picks an audio track of a file. Add --input.")
    if args.learn and not args.target:
        raise RtsepError("--learn adds to a saved voice. Name it with --target.")
    if args.virtual_mic and args.output_device:
        raise RtsepError("--virtual-mic and --output-device both name the output. Give one.")
    if args.input and args.echo_cancel:
        raise RtsepError("--echo-cancel works on a microphone, not on a file. Leave out --input.")
    if args.learn and (args.paper or args.method not in (None, "refined")):
        raise RtsepError("--learn needs the default method, refined. Leave out --method and --paper.")
    if args.on_demand and not args.virtual_mic:
        raise RtsepError("--on-demand follows the virtual microphone's use. Add --virtual-mic.")
    if args.on_demand and (args.input or args.output or args.duration):
        raise RtsepError("--on-demand pauses the audio, so it cannot go with --input, --output or --duration.")
    if args.output:
        from rtsep.atomic import check_writable
        from rtsep.files.outputs import OutputValidator
        from rtsep.io.writing import check_format
        from rtsep.live.recorder import RECORDING_SUFFIXES

        check_format(args.output, RECORDING_SUFFIXES)
        voice_paths = locate_voice_files([*args.target, *args.other]).values()
        OutputValidator([*voice_paths, *([args.input] if args.input else [])], args.force).claim(args.output)
        check_writable(args.output)


def create_job(args: argparse.Namespace) -> Job:
    targets = locate_voice_files(args.target).values()
    target = next(iter(targets), None)
    if len(targets) > 1:
        raise RtsepError("`rtsep live` keeps one voice. Give one --target, or use `rtsep separate` for several.")
    if args.learn and target and is_bundled_voice(target):
        raise RtsepError(f"--learn cannot change the bundled voice {target.stem}. Enrol your own with `rtsep enroll`.")
    _check_options(args)
    engine_options = get_separator_options(args)
    controls = Controls(strength=engine_options.pop("strength"))
    return Job(
        target,
        list(locate_voice_files(args.other).values()),
        engine_options,
        controls,
        input_file=args.input,
        input_stream_number=args.track,
        input_device=args.input_device,
        output_device=args.output_device,
        has_playback=bool(args.virtual_mic or args.output_device or not args.output),
        virtual_mic=args.virtual_mic,
        on_demand=args.on_demand,
        echo_cancel=args.echo_cancel,
        learn=args.learn,
        sends_samples=bool(args.output),
        duration_seconds=args.duration,
    )
