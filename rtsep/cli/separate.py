"""`rtsep separate`."""

import argparse
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from rtsep.cli.arguments.common import parse_path
from rtsep.cli.download import download_if_missing
from rtsep.cli.shared import (
    check_plot,
    describe_error,
    get_separator_options,
    locate_voice_files,
    prepare_kernels,
    print_status,
)
from rtsep.cli.speakers import check_voice_names, print_speakers, save_voices
from rtsep.config import create_config, resolve_target, validate_stream_config
from rtsep.errors import RtsepError
from rtsep.files.batch import plan_batch
from rtsep.files.jobs import SeparationJob, SeparationOptions
from rtsep.files.labels import LABEL_SUFFIXES
from rtsep.files.outputs import OutputValidator
from rtsep.files.separation import separate_file
from rtsep.io.streams import STANDARD_STREAM, RawFormat, is_stream
from rtsep.io.writing import SUFFIXES, VIDEO_SUFFIXES, check_format
from rtsep.voices.store import load_voice

_SINGLE_INPUT_OPTIONS = ("rest", "split", "rttm", "labels", "plot", "save-voices")
_OUTPUT_SUFFIXES = (*SUFFIXES, *VIDEO_SUFFIXES)
_PROGRESS_FORMAT = "{desc} {percentage:3.0f}% {bar} {n:.0f} s [{remaining} left]"
_NUMBERED_TRACK = re.compile(r"speaker-[1-9]\d*\.wav")


def _has_single_input_option(args: argparse.Namespace) -> bool:
    return any(getattr(args, name.replace("-", "_")) for name in _SINGLE_INPUT_OPTIONS)


def _remove_stale_tracks(job: SeparationJob, names: list[str], previous_tracks: list[Path]) -> None:
    """Delete the `previous_tracks` that this run did not replace. Other WAV files may be the user's, and are named."""
    assert job.split_directory
    current_paths = [job.input_path, *job.list_output_paths(), *job.list_track_paths(names)]
    kept_names = []
    for path in sorted(job.split_directory.glob("*.wav")):
        if path.is_file() and not any(other.exists() and path.samefile(other) for other in current_paths):
            if job.overwrite and path in previous_tracks:
                path.unlink()
                print_status(f"Removed {path}, a track of an earlier run.")
            else:
                kept_names.append(path.name)
    if kept_names:
        print_status(f"rtsep: {job.split_directory} also holds files from before this run: {', '.join(kept_names)}.")


def _separate_single_input(args: argparse.Namespace, options: SeparationOptions, voice_paths: list[Path]) -> None:
    if args.split == STANDARD_STREAM:
        raise RtsepError("--split writes several files, so it cannot write to standard output. Give a directory.")
    known_names = [*options.targets, *options.others]
    validator = OutputValidator([args.inputs[0], *voice_paths], args.force)
    job = SeparationJob(
        input_path=args.inputs[0],
        output_path=parse_path(args.output) if args.output else None,
        rest_path=args.rest,
        split_directory=args.split,
        rttm_path=args.rttm,
        labels_path=args.labels,
        plot_path=args.plot,
        overwrite=args.force,
        claim_track_path=validator.claim,
    )
    check_plot(job.plot_path)
    if job.plot_path:
        from rtsep.evaluation.plots import draw_separation

        options.draw_plot = draw_separation
    for path in filter(None, (job.output_path, job.rest_path)):
        check_format(path, _OUTPUT_SUFFIXES)
    output_paths = job.list_output_paths()
    for path in output_paths:
        validator.claim(path)
    if args.labels and args.labels.suffix.lower() not in ("", *LABEL_SUFFIXES):
        print_status(f"rtsep: {args.labels} gets Audacity labels. --labels knows {', '.join(LABEL_SUFFIXES)}.")
    if args.save_voices:
        check_voice_names(job)
    if args.split:
        # Finding the speakers takes time, so refuse now any file that a track might replace.
        previous_tracks = [path for path in args.split.glob("*.wav") if _NUMBERED_TRACK.fullmatch(path.name)]
        for path in [*job.list_track_paths(known_names), *previous_tracks]:
            validator.check(path)
        args.split.mkdir(parents=True, exist_ok=True)
    is_quiet = is_stream(job.input_path) or STANDARD_STREAM in output_paths
    with tqdm(bar_format=_PROGRESS_FORMAT, disable=is_quiet or None, leave=False, delay=1, smoothing=0) as progress_bar:

        def report_progress(stage: str, seconds: float, total_seconds: float | None) -> None:
            if seconds < progress_bar.n:
                progress_bar.reset()
            progress_bar.desc = stage
            progress_bar.total = total_seconds and max(total_seconds, seconds)
            progress_bar.update(seconds - progress_bar.n)

        try:
            result = separate_file(job, options, report_progress)
        except BrokenPipeError as error:
            if len(output_paths) == 1 and not args.split:
                raise
            raise RtsepError("Standard output was closed early, so the other outputs were not written.") from error
    if args.split:
        _remove_stale_tracks(job, result.track_names, previous_tracks)
    if not is_quiet:
        print_status(f"Separated {result.seconds:.1f} s of {job.input_path}.")
        if options.finds_speakers:
            print_speakers(result, job.output_path)
    if args.save_voices:
        save_voices(job, {name: result.found_voices[name] for name in result.found_voices if name not in known_names})


def _run_jobs(jobs: list[SeparationJob], options: SeparationOptions, worker_count: int | None) -> int:
    """Report each job that fails, and continue. Returns the number that succeeded."""
    stop_event = threading.Event()

    def raise_if_stopped(*_: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt

    def run_job(job: SeparationJob) -> bool:
        assert job.output_path
        try:
            job.output_path.parent.mkdir(parents=True, exist_ok=True)
            separate_file(job, options, raise_if_stopped)
        except (RtsepError, OSError) as error:
            with tqdm.external_write_mode():
                print_status(f"rtsep: {describe_error(error)}")
            return False
        return True

    pool = ThreadPoolExecutor(worker_count)
    try:
        return sum(tqdm(pool.map(run_job, jobs), total=len(jobs), unit="file", disable=None, leave=False))
    finally:
        stop_event.set()
        pool.shutdown(cancel_futures=True)


def _separate_batch(args: argparse.Namespace, options: SeparationOptions, voice_paths: list[Path]) -> int:
    if _has_single_input_option(args) or STANDARD_STREAM in args.inputs:
        raise RtsepError(f"-, --{', --'.join(_SINGLE_INPUT_OPTIONS)} go with one input and no output directory.")
    directory = parse_path(args.output)
    names_file = not directory.is_dir() and (directory.exists() or directory.suffix.lower() in _OUTPUT_SUFFIXES)
    if directory == STANDARD_STREAM or names_file:
        raise RtsepError(f"Several inputs need a directory after -o, and {directory} names a file.")
    inputs_by_output = plan_batch(args.inputs, directory)
    validator = OutputValidator([*inputs_by_output.values(), *voice_paths], args.force)
    jobs = []
    for output_path, input_path in inputs_by_output.items():
        try:
            validator.claim(output_path)
        except RtsepError as error:
            print_status(f"rtsep: {error}")
        else:
            # Even --force replaces only what is there now: a file system may ignore the case that tells two apart.
            jobs.append(SeparationJob(input_path, output_path, overwrite=output_path.exists() and args.force))
    options.worker_count = 1 if len(jobs) > 1 else args.jobs
    success_count = _run_jobs(jobs, options, args.jobs or os.process_cpu_count())
    print_status(f"Separated {success_count} of {len(inputs_by_output)} files into {directory}.")
    return 0 if success_count == len(inputs_by_output) else 1


def run(args: argparse.Namespace) -> int | None:
    if not (args.output or _has_single_input_option(args)):
        raise RtsepError("Nothing to write. Give -o FILE.")
    target_paths = locate_voice_files(args.target).values()
    voice_paths = locate_voice_files(args.target + args.other)
    finds_speakers = bool(
        args.split or args.speakers or args.save_voices or (not args.target and (args.offline or not args.output))
    )
    if finds_speakers:
        download_if_missing(args.speaker_model)
    targets = {name: resolve_target(path) for name, path in voice_paths.items() if path in target_paths}
    others = {name: load_voice(path) for name, path in voice_paths.items() if path not in target_paths}
    options = SeparationOptions(
        targets,
        others,
        create_config(next(iter(targets.values()), None), others.values(), **get_separator_options(args)),
        is_offline=args.offline or finds_speakers or (len(target_paths) > 1 and not is_stream(args.inputs[0])),
        finds_speakers=finds_speakers,
        speaker_count=args.speakers,
        worker_count=args.jobs,
        keeps_channels=args.keep_channels,
        has_room_tone=args.room_tone,
        raw_format=RawFormat(args.rate, args.channels, args.raw) if args.raw else None,
        stream_number=args.track,
    )
    if not options.is_offline:
        validate_stream_config(options.config)
    prepare_kernels()
    has_output_directory = args.output not in (None, "-") and (
        args.output.endswith(("/", os.sep)) or Path(args.output).is_dir()
    )
    if len(args.inputs) > 1 or args.inputs[0].is_dir() or has_output_directory:
        return _separate_batch(args, options, list(voice_paths.values()))
    _separate_single_input(args, options, list(voice_paths.values()))
    return None
