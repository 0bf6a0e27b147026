"""The control socket's address and client: one JSON request and one JSON reply on each connection."""

import json
import os
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from platformdirs import user_runtime_path

from rtsep.errors import RtsepError

# The instance that provides the virtual microphone is the one that calls hear, so requests go to it first.
VIRTUAL_MIC_INSTANCE = "virtual-mic"
OTHER_INSTANCE = "live"
REPLY_TIMEOUT_SECONDS = 3.0

type Message = dict[str, Any]


def get_runtime_directory() -> Path:
    """Created if need be. Its permissions are what keeps other users from the socket."""
    with warnings.catch_warnings(action="ignore"):  # without XDG_RUNTIME_DIR, platformdirs warns of its default
        directory = user_runtime_path("rtsep", appauthor=False)
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(mode=0o700, exist_ok=True)
    if sys.platform != "win32":
        status = directory.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise RtsepError(f"{directory} must be a directory that you own, with mode 700. Remove it, then try again.")
    return directory


def get_address(instance: str) -> str:
    path = get_runtime_directory() / f"{instance}.sock"
    return rf"\\.\pipe\{path.as_posix()}" if sys.platform == "win32" else str(path)


def send_request(request: Message) -> Message:
    for instance in (VIRTUAL_MIC_INSTANCE, OTHER_INSTANCE):
        try:
            connection = Client(get_address(instance))
        except FileNotFoundError, ConnectionRefusedError:
            continue
        with connection, suppress(EOFError, ConnectionError):
            connection.send_bytes(json.dumps(request).encode())
            if connection.poll(REPLY_TIMEOUT_SECONDS):
                reply = json.loads(connection.recv_bytes())
                if "error" in reply:
                    raise RtsepError(reply["error"])
                return reply
        raise RtsepError("rtsep is running but did not answer. It may be stopping, or suspended with Ctrl-Z.")
    raise RtsepError("rtsep is not running. Start it with `rtsep live` or `rtsep service install`.")
