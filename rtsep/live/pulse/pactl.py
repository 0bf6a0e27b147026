"""A client of PulseAudio and PipeWire, through `pactl`."""

import json
import logging
import os
import re
import subprocess
import threading
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any

from rtsep.errors import RtsepError

TIMEOUT_SECONDS = 1.0
MAX_MOVE_ATTEMPTS = 12
SUBSCRIBE_POLL_SECONDS = 0.02
MAX_SUBSCRIBE_POLLS = 250
_UNTRANSLATED = {"LC_ALL": "C.UTF-8"}
_STREAM_EVENT = re.compile(rb"on (source-output|sink-input) |'change' on (source|sink) ")

logger = logging.getLogger(__name__)


def run_pactl(*arguments: str) -> str:
    command = ["pactl", *arguments]
    logger.debug("Running %s", " ".join(command))
    try:
        return subprocess.run(
            command,
            capture_output=True,
            check=True,
            timeout=TIMEOUT_SECONDS,
            stdin=subprocess.DEVNULL,
            env=os.environ | _UNTRANSLATED,
            encoding="utf-8",
            errors="replace",
        ).stdout
    except FileNotFoundError as error:
        raise RtsepError(
            "--virtual-mic and --echo-cancel need PulseAudio or PipeWire, and `pactl` (pulseaudio-utils). "
            "On macOS or Windows, use --output-device with BlackHole or VB-Cable."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise RtsepError(f"The audio server did not answer `pactl` in {TIMEOUT_SECONDS:g} s. Restart it.") from error
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().partition("\n")[0] or f"exit status {error.returncode}"
        raise RtsepError(
            f"`{' '.join(command[:3])}` failed: {cause}. Check the audio server (PulseAudio or PipeWire)."
        ) from error


def list_rows(kind: str) -> list[list[str]]:
    return [line.split("\t") for line in run_pactl("list", "short", kind).splitlines() if line[:1].isdigit()]


def describe_device(kind: str, name: str) -> str:
    """The description and the name of one of the "sources" or "sinks". pactl 16's JSON drops non-ASCII text."""
    match = re.search(rf"^\tName: {re.escape(name)}\n\tDescription: (.*)$", run_pactl("list", kind), re.MULTILINE)
    return f"{match[1]} ({name})" if match else name


def _list_streams(kind: str) -> list[dict[str, Any]]:
    try:
        return json.loads(run_pactl("--format=json", "list", kind))
    except json.JSONDecodeError as error:
        raise RtsepError(f"`pactl list {kind}` printed invalid JSON: {error}.") from error


class ServerState:
    """A snapshot of the server. Each part is queried when it is first used."""

    def load_devices(self) -> None:
        for name in ("sources", "sinks", "default_source", "default_sink"):
            getattr(self, name)

    def refresh_streams(self) -> None:
        for name in ("source_outputs", "sink_inputs"):
            vars(self).pop(name, None)

    @cached_property
    def sources(self) -> dict[int, str]:
        return {int(row[0]): row[1] for row in list_rows("sources")}

    @cached_property
    def sinks(self) -> dict[int, str]:
        return {int(row[0]): row[1] for row in list_rows("sinks")}

    @cached_property
    def source_outputs(self) -> list[dict[str, Any]]:
        return _list_streams("source-outputs")

    @cached_property
    def sink_inputs(self) -> list[dict[str, Any]]:
        return _list_streams("sink-inputs")

    @cached_property
    def default_source(self) -> str:
        return run_pactl("get-default-source").strip()

    @cached_property
    def default_sink(self) -> str:
        return run_pactl("get-default-sink").strip()


def move_source_output(index: int, source_name: str) -> None:
    """PipeWire sometimes acknowledges a move and does not make it, so it is checked and repeated."""
    for _ in range(MAX_MOVE_ATTEMPTS):
        run_pactl("move-source-output", str(index), source_name)
        server = ServerState()
        streams = (stream for stream in server.source_outputs if stream["index"] == index)
        if all(server.sources.get(stream["source"]) == source_name for stream in streams):
            return


class Subscription:
    """Calls `on_change` from a thread of its own, on a change or a disconnection.

    Its argument is False if only a stream, or a device's state, has changed: the devices and defaults are as before.
    """

    def __init__(self, on_change: Callable[[bool], None]) -> None:
        self.is_connected = True
        self._has_received_event = threading.Event()
        self._process = subprocess.Popen(
            ["pactl", "subscribe"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _UNTRANSLATED,
        )
        threading.Thread(target=self._read_events, args=(self._process.stdout, on_change), daemon=True).start()

    def wait_until_active(self) -> None:
        """Changes before this returns may go unreported. pactl confirms nothing, so this causes client events."""
        for _ in range(MAX_SUBSCRIBE_POLLS):
            run_pactl("stat")
            if self._has_received_event.wait(SUBSCRIBE_POLL_SECONDS):
                return
            if not self.is_connected:
                break
        raise RtsepError("`pactl subscribe` received no events. Check the audio server (PulseAudio or PipeWire).")

    def _read_events(self, events: IO[bytes], on_change: Callable[[bool], None]) -> None:
        with events:
            for event in events:
                self._has_received_event.set()
                if b" client " not in event:  # every pactl call causes client events
                    on_change(not _STREAM_EVENT.search(event))
        self.is_connected = False
        on_change(True)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
