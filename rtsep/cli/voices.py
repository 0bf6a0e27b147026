"""`rtsep voices`, with `remove` and `rename`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from rtsep.cli.shared import print_status
from rtsep.errors import RtsepError
from rtsep.speaker.model_files import BUNDLED, compute_model_id, locate_speaker_model
from rtsep.text import escape_control_characters
from rtsep.voices.store import (
    SUFFIX,
    find_voice,
    get_voice_path,
    is_bundled_voice,
    list_voice_files,
    load_voice,
    lock_voice,
)


def _describe_speaker_model(path: Path, model_id: bytes | None) -> str:
    """Which model the voice uses. model_id: that of the pretrained model in use, if there is one."""
    if not model_id:
        return BUNDLED
    if is_bundled_voice(path):
        return "pretrained"
    try:
        model_ids = [embedding.encoder_id for embedding in load_voice(path).pretrained_embeddings]
    except RtsepError, OSError:
        return "none: the voice is unreadable"
    return "pretrained" if model_id in model_ids else f"{BUNDLED}, until `rtsep enroll --add`"


def _list_voices() -> None:
    model_path = locate_speaker_model()
    model_id = compute_model_id(model_path) if model_path else None
    for path in list_voice_files():
        is_bundled = is_bundled_voice(path)
        if not is_bundled or find_voice(path.stem) == path:
            line = f"{path.stem:20} {'bundled' if is_bundled else path}"
            print(escape_control_characters(f"{line}  (speaker model: {_describe_speaker_model(path, model_id)})"))


def _find_enrolled_voice(name: str) -> Path:
    path = find_voice(name)
    if not path:
        raise RtsepError(f"No voice {name!r}. `rtsep voices` lists them.")
    if is_bundled_voice(path):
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
