"""Check the output paths before any work starts."""

import os
import stat
from collections.abc import Hashable, Iterable
from pathlib import Path

from rtsep.constants import PRESETS_DIRECTORY
from rtsep.errors import RtsepError
from rtsep.io.streams import STANDARD_STREAM

_STDIN_FILENO = 0
_STDOUT_FILENO = 1


def _identify_file(path: Path, standard_fileno: int) -> Hashable:
    """Equal for two names of one file, whether or not it exists yet. `-` is the file open at `standard_fileno`."""
    if path == STANDARD_STREAM:
        status = os.fstat(standard_fileno)
        if not stat.S_ISREG(status.st_mode):  # one terminal or socket may serve both directions
            return standard_fileno
    elif path.exists():
        status = path.stat()
    else:
        return path.resolve()
    return status.st_dev, status.st_ino


class OutputValidator:
    """Refuses an output path if writing to it would lose data.

    input_paths: every file that the command reads, voices included. The bundled files always count.
    force: whether an existing file may be replaced.
    """

    def __init__(self, input_paths: Iterable[Path], force: bool) -> None:
        self._input_ids = {_identify_file(path, _STDIN_FILENO) for path in (*input_paths, *PRESETS_DIRECTORY.iterdir())}
        self._force = force
        self._output_ids: set[Hashable] = set()

    def check(self, path: Path) -> None:
        file_id = _identify_file(path, _STDOUT_FILENO)
        name = "Standard output" if path == STANDARD_STREAM else path
        if file_id in self._input_ids:
            raise RtsepError(f"{name} is an input, which rtsep never overwrites. Choose another name.")
        if file_id in self._output_ids:
            raise RtsepError(f"Two outputs would both be written to {path}. Give them different names.")
        if path != STANDARD_STREAM and path.is_file() and path.stat().st_size and not self._force:
            raise RtsepError(f"{path} already exists. Choose another name, or replace it with --force.")

    def claim(self, path: Path | None) -> None:
        """As `check`, after which no other output may have this path."""
        if path is not None:
            self.check(path)
            self._output_ids.add(_identify_file(path, _STDOUT_FILENO))
