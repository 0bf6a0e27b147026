"""Find and lock voices by name. Names are case-insensitive on every file system."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from rtsep.constants import PRESETS_DIRECTORY
from rtsep.errors import RtsepError

if TYPE_CHECKING:
    from rtsep.voices.voice import Voice

SUFFIX = ".voice"
# The model of an unknown talker, and the prior that voices are adapted from.
BACKGROUND_VOICE_PATH = PRESETS_DIRECTORY / f"anyone{SUFFIX}"
MAX_NAME_BYTES = 200


def get_voices_directory() -> Path:
    return Path(os.environ.get("RTSEP_HOME") or user_data_path("rtsep", appauthor=False)).expanduser() / "voices"


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def list_voice_files() -> list[Path]:
    """The user's voices, then the bundled ones."""
    directories = (get_voices_directory(), PRESETS_DIRECTORY)
    return [path for directory in directories for path in sorted(directory.glob(f"*{SUFFIX}"))]


def find_voice(name: str) -> Path | None:
    return next((path for path in list_voice_files() if _normalize_name(path.stem) == _normalize_name(name)), None)


def get_voice_path(name: str) -> Path:
    """The path of the user's voice of this name, whether or not it exists."""
    is_safe_name = name.isprintable() and not set(name) & set("/\\:") and not name.startswith(".")
    if not (is_safe_name and name.strip() and len(name.encode()) <= MAX_NAME_BYTES):
        raise RtsepError(f"{name!r} cannot name a voice. Use a short name without / \\ : or a leading dot.")
    existing_path = find_voice(name)
    if existing_path and not is_bundled_voice(existing_path):
        return existing_path
    return get_voices_directory() / f"{name}{SUFFIX}"


@contextmanager
def lock_voice(name: str) -> Iterator[Path]:
    """Hold the voice's lock, against other threads and processes, and yield its path as of that moment.

    Any read-modify-write of a voice belongs inside the block. The system releases the lock if its holder dies.
    """
    import hashlib

    from filelock import FileLock

    get_voices_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    digest = hashlib.sha256(os.fsencode(_normalize_name(name))).hexdigest()[:16]
    with FileLock(get_voices_directory().with_name("locks") / f"{digest}.lock"):
        yield get_voice_path(name)


def is_bundled_voice(path: Path) -> bool:
    return path.parent.resolve() == PRESETS_DIRECTORY.resolve()


def locate_voice(name_or_path: str | os.PathLike[str]) -> Path:
    if not isinstance(name_or_path, str | os.PathLike):
        raise RtsepError(f"name_or_path must be a voice's name or its path, not {type(name_or_path).__name__}.")
    path = (isinstance(name_or_path, str) and find_voice(name_or_path)) or Path(name_or_path)
    if not os.path.isfile(path):
        names = ", ".join(known.stem for known in list_voice_files())
        raise RtsepError(f"No voice {str(name_or_path)!r}. Known voices: {names}. Add one with `rtsep enroll`.")
    return path


def load_voice(name_or_path: str | os.PathLike[str]) -> Voice:
    """An enrolled or bundled voice by its name, or a voice file by its path."""
    from rtsep.voices.voice import read_voice

    return read_voice(locate_voice(name_or_path))
