"""Write files atomically: a final name always refers to a complete file."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rtsep.errors import RtsepError


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(source.st_mode)
    if path.stat().st_gid != source.st_gid:
        try:
            os.chown(path, -1, source.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # those permissions were granted to another group
    with suppress(PermissionError):  # FAT and some network file systems have no modes
        path.chmod(mode)


@contextmanager
def replace_atomically(path: Path, mode: int | None = None, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield an empty temporary file, which is renamed to `path` if the block succeeds and removed if not.

    mode: the new file's permissions. By default those of the file that it replaces, if any.
    overwrite: whether a non-empty file that is at `path` when the block ends may be replaced.
    """
    destination = path.resolve()
    if destination.exists() and not destination.is_file():
        raise RtsepError(f"{path} is not a regular file. Give a file name.")
    replaced_status = destination.stat() if mode is None and destination.exists() else None
    partial_path = destination.with_name(f".rtsep-{secrets.token_hex(8)}.part")
    try:
        partial_path.touch(0o600 if replaced_status else mode or 0o666, exist_ok=False)
    except OSError as error:
        raise RtsepError(f"Cannot write {path}: {error.strerror}. Choose a writable directory.") from error
    try:
        yield partial_path
        if replaced_status:
            _copy_permissions(replaced_status, partial_path)
        if not overwrite:
            try:
                destination.touch(exist_ok=False)  # reserves the name atomically, which os.link cannot do on FAT
            except FileExistsError:
                if replaced_status is None or destination.stat().st_size:
                    raise RtsepError(
                        f"{path} was created while rtsep ran, and is kept. Choose another name, or use --force."
                    ) from None
        partial_path.replace(destination)
    finally:
        partial_path.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    if not os.access(path if path.exists() else path.absolute().parent, os.W_OK) or path.is_dir():
        raise RtsepError(f"Cannot write {path}. Give a file name in an existing, writable directory.")
