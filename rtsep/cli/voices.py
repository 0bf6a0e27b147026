"""`rtsep voices`, with `remove` and `rename`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from rtsep.cli.shared import print_status
from rtsep.constants import PRESETS_DIRECTORY
from rtsep.errors import RtsepError
from rtsep.text import escape_control_characters
from rtsep.voices.store import SUFFIX, find_voice, get_voice_path, list_voice_files, lock_voice


def _list_voices() -> None:
    for path in list_voice_files():
        is_bundled = path.parent == PRESETS_DIRECTORY
        if not is_bundled or find_voice(path.stem) == path:
            print(escape_control_characters(f"{path.stem:20} {'bundled' if is_bundled else path}"))


def _find_enrolled_voice(name: str) -> Path:
    path = find_voice(name)
    if not path:
        raise RtsepError(f"No voice {name!r}. `rtsep voices` lists them.")
    if path.parent == PRESETS_DIRECTORY:
        raise RtsepError(f"The voice {path.stem!r} is bundled with rtsep. Only enrolled voices can be changed.")
    return path


def _remove_voice(name: str) -> Path:
    with lock_voice(name):
        path = _find_enrolled_voice(name)
        path.unlink()
    print(escape_control_characters(f"Removed {path.stem}: {path}"))
    return path


def _rename_voice(old_name: str, new_name: str, force: bool) -> Path:
    with ExitStack() as stack:
        # One lock for each file, in a fixed order, so that two renames cannot deadlock.
        for path in sorted({_find_enrolled_voice(old_name), get_voice_path(new_name)}):
            stack.enter_context(lock_voice(path.stem))
        old_path = _find_enrolled_voice(old_name)
        if find_voice(new_name) not in (None, old_path) and not force:
            raise RtsepError(f"The voice {new_name!r} already exists. Replace it with --force.")
        # The first step overwrites a voice whose name differs in case, and the second corrects the case.
        new_path = old_path.replace(get_voice_path(new_name)).replace(old_path.with_name(f"{new_name}{SUFFIX}"))
    print(escape_control_characters(f"Renamed {old_path.stem} to {new_name}: {new_path}"))
    return old_path


def run(args: argparse.Namespace) -> None:
    if not args.action:
        _list_voices()
        return
    path = _remove_voice(args.name) if args.action == "remove" else _rename_voice(args.name, args.new_name, args.force)
    from rtsep.live.service.systemd import is_used_by_unit

    if is_used_by_unit(path):
        print_status(f"The service uses {path.stem}. Run `rtsep service install` again with a voice that exists.")
