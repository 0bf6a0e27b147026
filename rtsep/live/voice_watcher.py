"""Detect that a voice's file has been rewritten."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def _get_version(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


class VoiceWatcher:
    """Create it before the voices are read, so that no change is missed."""

    def __init__(self, paths: Sequence[Path | None]) -> None:
        self._versions = {path: _get_version(path) for path in paths if path}

    def find_changed_paths(self) -> list[Path]:
        """Since the previous call. A removed file counts only once it is back."""
        previous_versions = self._versions
        self._versions = {path: _get_version(path) or version for path, version in previous_versions.items()}
        return [path for path, version in self._versions.items() if version != previous_versions[path]]
