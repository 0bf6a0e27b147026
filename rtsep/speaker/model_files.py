"""Find and download the pretrained speaker model's file. Importing this loads neither NumPy nor onnxruntime."""

import hashlib
import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

from rtsep.atomic import replace_atomically
from rtsep.constants import ENCODER_ID_BYTES
from rtsep.errors import RtsepError
from rtsep.voices.store import get_voices_directory

type SpeakerModelLike = str | os.PathLike[str] | None

BUNDLED = "bundled"
VARIABLE_NAME = "RTSEP_SPEAKER_MODEL"
# 3D-Speaker's CAM++, as sherpa-onnx converted it
REPOSITORY = "csukuangfj/speaker-embedding-models"
REVISION = "0743f301363dec56491a490f6d6cbc9d67f9a3bf"
FILE_NAME = "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
SHA256 = "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2"


def get_default_model_path() -> Path:
    return get_voices_directory().with_name("models") / "campplus.onnx"


def has_onnxruntime() -> bool:
    return find_spec("onnxruntime") is not None


def is_model_named(speaker_model: SpeakerModelLike) -> bool:
    return bool(speaker_model or os.environ.get(VARIABLE_NAME))


def locate_speaker_model(speaker_model: SpeakerModelLike = None) -> Path | None:
    """The ONNX file to use, or None for the bundled encoder: the argument, $RTSEP_SPEAKER_MODEL, or the download."""
    if not isinstance(speaker_model, str | os.PathLike | None):
        raise RtsepError(f"speaker_model must be a path or {BUNDLED!r}, not {type(speaker_model).__name__}.")
    choice = speaker_model or os.environ.get(VARIABLE_NAME)
    if not choice:
        return path if (path := get_default_model_path()).is_file() and has_onnxruntime() else None
    if isinstance(choice, str) and choice.lower() == BUNDLED:
        return None
    if not os.path.isfile(path := Path(os.path.expanduser(choice))):
        raise RtsepError(f"No speaker model {str(choice)!r}. Give the path of an ONNX file, or {BUNDLED!r}.")
    if not has_onnxruntime():
        raise RtsepError(f"The speaker model {path} needs onnxruntime, which is not installed. Use {BUNDLED!r}.")
    return path.absolute()


def _compute_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def compute_model_id(path: Path) -> bytes:
    return _compute_digest(path)[:ENCODER_ID_BYTES]


def has_default_model() -> bool:
    """Whether it is downloaded and undamaged."""
    return (path := get_default_model_path()).is_file() and _compute_digest(path).hex() == SHA256


def download_speaker_model() -> Path:
    """Fetch the default model, with a progress bar. The file appears only once its hash is right."""
    from huggingface_hub import hf_hub_download

    path = get_default_model_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        try:
            download_path = Path(hf_hub_download(REPOSITORY, FILE_NAME, revision=REVISION, local_dir=directory))
        except Exception as error:  # the hub's client raises its HTTP library's types as well as its own
            cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
            raise RtsepError(f"Cannot download the speaker model: {cause}.") from error
        if (digest := _compute_digest(download_path).hex()) != SHA256:
            raise RtsepError(f"The downloaded speaker model has SHA-256 {digest}; expected {SHA256}.")
        with replace_atomically(path) as partial_path:
            shutil.copyfile(download_path, partial_path)
    return path
