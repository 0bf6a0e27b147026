"""`rtsep enroll`."""

import argparse
from functools import partial

from tqdm import tqdm

from rtsep.atomic import check_writable
from rtsep.cli.download import download_if_missing
from rtsep.cli.shared import prepare_kernels, print_status
from rtsep.config import resolve_speaker_model
from rtsep.constants import COMPONENT_COUNT
from rtsep.enrollment.recordings import EnrollmentAudio
from rtsep.errors import RtsepError
from rtsep.io.reading import find_recordings, open_recording, slice_blocks
from rtsep.speaker.cohort import load_cohort
from rtsep.text import escape_control_characters
from rtsep.voices.store import find_voice, get_voice_path, load_voice, lock_voice

RECOMMENDED_SPEECH_SECONDS = 6.0  # without pauses: what a 10 s recording holds

_show_progress = partial(tqdm, disable=None, leave=False, delay=0.5)


def _check_name_is_available(args: argparse.Namespace) -> None:
    if find_voice(args.name) and not (args.force or args.add):
        raise RtsepError(f"The voice {args.name!r} already exists. Extend it with --add, or replace it with --force.")


def _validate_arguments(args: argparse.Namespace) -> None:
    if bool(args.audio) == bool(args.record):
        raise RtsepError("Give recordings of the voice, or --record 30 to use the microphone, but not both.")
    if args.add and args.components:
        raise RtsepError("--add keeps the voice's own components. Leave out --components.")
    _check_name_is_available(args)
    if args.add:
        load_voice(args.name)  # a missing or damaged voice fails before any recording


def run(args: argparse.Namespace) -> None:
    directory = get_voice_path(args.name).parent
    _validate_arguments(args)
    audio_paths = [path for argument in args.audio for path in find_recordings(argument)]
    if args.span and len(audio_paths) != 1:
        raise RtsepError("--span selects part of one recording. Give exactly one.")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_writable(directory / "new")
    download_if_missing(args.speaker_model)
    prepare_kernels()
    model = resolve_speaker_model(args.speaker_model)
    load_cohort(model)  # so that the first call does not wait for it
    speech = EnrollmentAudio()
    if args.record:
        from rtsep.cli.recording import record_speech

        samples, sample_rate = record_speech(args.record, args.input_device)
        speech.add([samples], sample_rate)
    for audio_path in _show_progress(audio_paths, "Reading"):
        for span in args.span or [None]:
            with open_recording(audio_path, stream_number=args.track) as audio:
                speech.add(slice_blocks(audio, *span) if span else audio.blocks, audio.rate)
    with lock_voice(args.name) as voice_path:
        _check_name_is_available(args)  # another process may have enrolled it meanwhile
        base_voice = load_voice(args.name) if args.add else None
        voice = speech.fit_voice(
            model, args.components or COMPONENT_COUNT, base_voice, partial(_show_progress, desc="Fitting")
        )
        voice.save(voice_path)
    action = "Extended" if args.add else "Enrolled"
    print(escape_control_characters(f"{action} {voice_path.stem} with {speech.seconds:.0f} s of speech: {voice_path}"))
    if args.record:
        from rtsep.cli.recording import describe_voice_check

        print(describe_voice_check(voice, samples, sample_rate, model.name))
    if speech.seconds < RECOMMENDED_SPEECH_SECONDS and not args.add:
        print_status("That is too little speech for the best results. Give it more with --add.")
