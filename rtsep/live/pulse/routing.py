"""Choose the audio server's devices for the worker's streams, and keep the streams on them.

When a device disappears or the default changes, PulseAudio and PipeWire silently move a stream to another device,
which could be rtsep's own output.
"""

import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rtsep.errors import RtsepError
from rtsep.live.audio.devices import PULSE_DEVICE
from rtsep.live.messages import ECHO_REFERENCE_PROPERTY, OWNER_PROPERTY, Job, Route, Started
from rtsep.live.pulse import virtual_mic
from rtsep.live.pulse.pactl import ServerState, Subscription, describe_device, move_source_output

RETRY_SECONDS = 3.0  # after a failed query. Each one can block the detection of a frozen server for a second

logger = logging.getLogger(__name__)


class NoMicrophoneError(RtsepError):
    """The server runs, but has no microphone."""


def _find_own_stream(streams: list[dict[str, Any]], key: str = OWNER_PROPERTY) -> dict[str, Any] | None:
    return next((stream for stream in streams if stream["properties"].get(key) == str(os.getpid())), None)


class Routing:
    """Does nothing where no such server runs, unless the job needs one."""

    def __init__(self, job: Job, on_change: Callable[[], None]) -> None:
        self.has_changed = False  # since the latest look at the server
        self.is_output_needed = True  # False while an on-demand job's virtual microphone has no recorder
        self._job = job
        self._on_change = on_change
        self._uses_default_source = not job.input_file and job.input_device in (None, PULSE_DEVICE, "default")
        self._source: str | None = None  # the real microphone
        self._owns_virtual_mic = False
        self._recorder_indices: set[int] = set()  # of the streams on the virtual microphone, while all was well
        self._subscription: Subscription | None = None
        self._device_generation = 0  # counts the changes to the devices and their defaults
        self._server = ServerState()
        self._server_generation = 0
        self._retry_time = math.inf

    def _notify_change(self, have_devices_changed: bool) -> None:
        if have_devices_changed:
            self._device_generation += 1
        self.has_changed = True
        self._on_change()

    def _claim_virtual_mic(self, server: ServerState) -> None:
        # The instance lock does not cover a process with another runtime directory.
        if not self._owns_virtual_mic and any(
            OWNER_PROPERTY in stream["properties"] and server.sinks.get(stream["sink"]) == virtual_mic.SINK_NAME
            for stream in server.sink_inputs
        ):
            raise RtsepError("Another rtsep is already providing the virtual microphone. Stop that one first.")
        self._owns_virtual_mic = True
        if virtual_mic.SOURCE_NAME not in server.sources.values():
            self._recorder_indices = set()  # a restarted server numbers its streams afresh
        virtual_mic.create_virtual_mic(server)

    def _choose_source(self, server: ServerState, prefers_default: bool = False) -> str:
        sources = [name for name in server.sources.values() if name not in virtual_mic.SOURCE_NAMES]
        microphones = [name for name in sources if not name.endswith(".monitor")]
        default = os.environ.get("PULSE_SOURCE") or server.default_source
        if default in microphones and prefers_default:
            return default
        # A monitor is the default when there is no microphone, so an unattended job takes one only by name.
        accepts_monitor = not self._job.on_demand or "PULSE_SOURCE" in os.environ
        if (preferred := self._source or default) in (sources if accepts_monitor else microphones):
            return preferred
        if not microphones:
            raise NoMicrophoneError("No microphone was found. Plug one in, or choose one with --input-device.")
        return default if default in microphones else microphones[0]

    def _choose_echo_reference(self, server: ServerState) -> str:
        sinks = [name for name in server.sinks.values() if name != virtual_mic.SINK_NAME]
        if not sinks:
            raise RtsepError("--echo-cancel found no loudspeaker. Connect one, or leave the option out.")
        return f"{server.default_sink if server.default_sink in sinks else sinks[0]}.monitor"

    def choose_route(self, prefers_default: bool = False) -> Route:
        server = self._server
        needs_source = self._uses_default_source and (self._job.virtual_mic or self._source)
        self._source = self._choose_source(server, prefers_default) if needs_source else None
        return Route(
            self._source,
            virtual_mic.SINK_NAME if self._job.virtual_mic else None,
            self._choose_echo_reference(server) if self._job.echo_cancel else None,
        )

    def prepare(self) -> Route:
        """Set the server up for a new worker."""
        self._unsubscribe()
        if self._job.uses_devices:
            with suppress(FileNotFoundError):
                self._subscription = Subscription(self._notify_change)
        try:
            if self._subscription and (self._job.virtual_mic or self._source):
                self._subscription.wait_until_active()
        finally:
            self.has_changed = False
        self.is_output_needed = True
        self._server = ServerState()
        if self._job.virtual_mic:
            self._claim_virtual_mic(self._server)
        try:
            return self.choose_route()
        except NoMicrophoneError:
            # The virtual microphone is now the default, so the server would move its recorders to the next real one,
            # past the separation and the mute. The monitor has the same audio and is not the default.
            virtual_mic.move_recorders(self._server, self._recorder_indices, virtual_mic.MONITOR_NAME)
            raise

    def finish_connecting(self, started: Started) -> Started:
        """Call once the streams are open. Returns `started` with the server's device names in place of PortAudio's."""
        self.has_changed = True
        if not self._job.uses_devices:
            return started
        server = ServerState()
        with suppress(RtsepError):
            virtual_mic.move_recorders(server, self._recorder_indices, virtual_mic.SOURCE_NAME)
            capture = _find_own_stream(server.source_outputs)
            if capture and (source := server.sources.get(capture["source"]) or self._source):
                started = started._replace(input_name=describe_device("sources", source))
            playback = None if self._job.virtual_mic else _find_own_stream(server.sink_inputs)
            if playback and (sink := server.sinks.get(playback["sink"])):
                started = started._replace(output_name=describe_device("sinks", sink))
        return started

    def check(self) -> None:
        """After a change, move streams back and update `is_output_needed`. Raises RtsepError if a device is gone."""
        if not ((self.has_changed or time.monotonic() > self._retry_time) and self._subscription):
            return
        self.has_changed = False
        self._retry_time = math.inf
        if not self._subscription.is_connected:
            if self._job.virtual_mic:
                raise RtsepError("The audio server closed the connection.")
            return
        # While idle, the devices are queried ahead of time, so that a single query comes between a recorder and sound.
        if self.is_output_needed or self._server_generation != self._device_generation:
            self._server_generation = self._device_generation
            self._server = ServerState()
        self._server.refresh_streams()
        try:
            problem = self._check_streams(self._server)
            if not self.is_output_needed:
                self._server.load_devices()
        except RtsepError as error:  # a frozen server also stops the callbacks, which the session detects
            logger.debug("Cannot check the streams: %s", error)
            self.is_output_needed = True
            self._retry_time = time.monotonic() + RETRY_SECONDS
            return
        if problem:
            raise RtsepError(problem)

    def _check_streams(self, server: ServerState) -> str | None:
        capture = _find_own_stream(server.source_outputs)
        if self._job.virtual_mic and virtual_mic.SOURCE_NAME not in server.sources.values():
            return "The virtual microphone was removed."
        if self._job.on_demand:
            self.is_output_needed = bool(virtual_mic.find_recorders(server))
            if not capture:
                return None
        playback = _find_own_stream(server.sink_inputs)
        sink = server.sinks.get(playback["sink"]) if playback else None
        if self._job.virtual_mic and sink not in (None, virtual_mic.SINK_NAME):
            return f"The output was moved from the virtual microphone to {sink}."
        if capture and self._source and self._source not in server.sources.values():
            return "The microphone was unplugged."
        if capture and self._job.virtual_mic:
            self._recorder_indices = virtual_mic.find_recorders(server)
        if capture and (source := server.sources.get(capture["source"])):
            feedback_sources = {*virtual_mic.SOURCE_NAMES} if self._source or self._job.virtual_mic else set()
            if self._source:
                feedback_sources.add(f"{sink}.monitor")
            if source in feedback_sources and source != self._source:
                move_source_output(capture["index"], self._source or self._choose_source(server))
            else:
                self._source = source
        if reference := _find_own_stream(server.source_outputs, ECHO_REFERENCE_PROPERTY):
            expected_source = self._choose_echo_reference(server)
            if server.sources.get(reference["source"]) not in (None, expected_source):
                move_source_output(reference["index"], expected_source)
        return None

    def _unsubscribe(self) -> None:
        if self._subscription:
            self._subscription.close()
            self._subscription = None

    def close(self) -> None:
        self._unsubscribe()
        if self._owns_virtual_mic:
            try:
                virtual_mic.remove_virtual_mic()
            except RtsepError as error:
                logger.debug("Cannot remove the virtual microphone: %s", error)
