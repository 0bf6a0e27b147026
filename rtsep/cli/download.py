"""`rtsep download`, and the download that other commands try when the speaker model is missing."""

import argparse

from rtsep.cli.shared import describe_error, prepare_kernels, print_status
from rtsep.errors import RtsepError
from rtsep.speaker.model_files import (
    download_speaker_model,
    get_default_model_path,
    has_default_model,
    has_onnxruntime,
    is_model_named,
)
from rtsep.text import escape_control_characters

NO_RUNTIME_MESSAGE = "The pretrained speaker model needs onnxruntime, which rtsep installs on Python 3.14 only."


def download_if_missing(speaker_model: str | None) -> None:
    """Get the default model unless another is named. On any failure, say so and leave the bundled encoder in use."""
    if is_model_named(speaker_model) or get_default_model_path().is_file():
        return
    try:
        if not has_onnxruntime():
            raise RtsepError(NO_RUNTIME_MESSAGE)
        download_speaker_model()
    except (RtsepError, OSError) as error:
        print_status(f"{describe_error(error)} Using the bundled speaker model.")


def run(args: argparse.Namespace) -> None:
    if not has_onnxruntime():
        raise RtsepError(NO_RUNTIME_MESSAGE)
    path = get_default_model_path() if has_default_model() else download_speaker_model()
    prepare_kernels()
    from rtsep.speaker.cohort import load_cohort
    from rtsep.speaker.models import load_speaker_model

    load_cohort(load_speaker_model(path))  # so that the first call does not wait for it
    print(escape_control_characters(f"The speaker model is ready: {path}"))
    print_status("A voice that was enrolled without it uses the bundled model until `rtsep enroll NAME --add`.")
