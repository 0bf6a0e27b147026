"""Supervise the worker: start it, detect when its audio stops, and start it again."""

import logging
import math
import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rtsep.errors import RtsepError
from rtsep.live.audio.devices import PULSE_DEVICE
from rtsep.live.messages import (
    REPORT_INTERVAL_SECONDS,
    Command,
    Job,
    LearningResult,
    Notice,
    Phase,
    Report,
    SetTarget,
    Started,
    TargetResult,
)
from rtsep.live.process import ChildProcess
from rtsep.live.pulse.routing import NoMicrophoneError, Routing
from rtsep.live.worker import run_worker

# A timeout counts down by the nominal length of each wait, not by the clock, so that stopping the whole program
# (SIGSTOP, or the machine's sleep) does not look like a fault.
STREAM_TIMEOUT_SECONDS = 1.2
OPEN_TIMEOUT_SECONDS = 6.0
STOP_TIMEOUT_SECONDS = 0.4
POLL_SECONDS = 2 * REPORT_INTERVAL_SECONDS
IDLE_POLL_SECONDS = 0.25
EXIT_GRACE_SECONDS = 0.5
SAVE_TIMEOUT_SECONDS = 3.0
RETRY_SECONDS = 0.5
FAST_RETRY_COUNT = 60
SLOW_RETRY_SECONDS = 5.0
NO_MICROPHONE_RETRY_SECONDS = 60.0

logger = logging.getLogger(__name__)


class Disconnected(NamedTuple):
    """There is no audio, and the session is trying to connect."""

    reason: str


# None: nothing new
type Event = Started | Report | Notice | LearningResult | Disconnected | Literal[Phase.SUSPENDED] | None


class Session:
    """Iterate `generate_events` in one thread. The other methods may be called from any."""

    def __init__(self, job: Job) -> None:
        self._routing = Routing(job, on_change=self._wake)
        if job.virtual_mic:
            job = replace(job, input_device=job.input_device or PULSE_DEVICE, output_device=PULSE_DEVICE)
        self.job = job  # as a new worker would get it
        self._lock = threading.RLock()  # guards `job`, and the choice of the worker that a change goes to
        self._worker: ChildProcess | None = None
        self._has_started = False
        self._is_stopping = False
        self._is_connected = False
        self._is_suspended = False
        self._timeout_seconds = math.inf
        self._failure_count = 0
        self._target_results: queue.SimpleQueue[TargetResult] = queue.SimpleQueue()

    def _wake(self) -> None:
        if worker := self._worker:
            worker.inbox.put(None)

    def stop(self) -> None:
        """End `generate_events` soon. A signal handler may call this."""
        self._is_stopping = True
        self._wake()

    def _update_job(self, **changes: Any) -> None:
        with self._lock:
            self.job = replace(self.job, **changes)

    def update_controls(self, **changes: Any) -> None:
        """Change fields of `job.controls`."""
        with self._lock:
            self._update_job(controls=self.job.controls._replace(**changes))
            if self._worker:
                self._worker.send(self.job.controls)

    def learn_suppressed_speech(self) -> None:
        """Add the speech of the current suppression warning to the target's file. A LearningResult follows."""
        if worker := self._worker:
            worker.send(Command.LEARN_SUPPRESSED_SPEECH)

    def set_target(self, path: Path) -> None:
        """Raises RtsepError, and keeps the current target, if the voice cannot be loaded. Call from one thread."""
        with self._lock:
            is_validated = not self._is_connected
            if is_validated:  # otherwise the worker does it, which saves importing NumPy here
                from rtsep.config import resolve_target

                resolve_target(path)
                self._update_job(target=path)
            if self._worker:
                self._worker.send(SetTarget(path))
        while not is_validated:
            try:
                result = self._target_results.get(timeout=STREAM_TIMEOUT_SECONDS)
            except queue.Empty:
                raise RtsepError("The audio process does not answer. Try again.") from None
            is_validated = result.path == path  # earlier requests may have left replies
            if is_validated and result.error:
                raise RtsepError(result.error)

    def _consume_duration(self, seconds: float) -> None:
        if remaining_seconds := self.job.duration_seconds:
            self._is_stopping |= seconds >= remaining_seconds
            self._update_job(duration_seconds=max(remaining_seconds - seconds, 1e-3))

    def _handle_started(self, started: Started) -> Started:
        """Devices are remembered by name, because their numbers change when one is unplugged."""
        self._update_job(
            input_device=self.job.input_device and started.input_name,
            output_device=self.job.output_device and started.output_name,
            sample_rate=started.sample_rate if self.job.sends_samples else None,
        )
        self._has_started = True
        self._is_connected = True
        self._failure_count = 0
        return self._routing.finish_connecting(started)

    def _handle_message(self, message: Any) -> Event:
        match message:
            case RtsepError():
                raise message
            case Phase.LOADING:
                self._timeout_seconds = math.inf
            case Phase.OPENING:
                self._timeout_seconds = STOP_TIMEOUT_SECONDS if self._is_stopping else OPEN_TIMEOUT_SECONDS
            case Phase.SUSPENDED:
                if self._is_suspended and not self._is_stopping:
                    self._timeout_seconds = math.inf
                return Phase.SUSPENDED
            case Started():
                return self._handle_started(message)
            case TargetResult(path, error):
                if not error:
                    self._update_job(target=path)
                self._target_results.put(message)
            case Report():
                self._consume_duration(message.seconds)
                if not message.is_streaming:
                    self._timeout_seconds -= REPORT_INTERVAL_SECONDS
                elif not self._is_stopping:
                    self._timeout_seconds = STREAM_TIMEOUT_SECONDS if self.job.uses_devices else math.inf
                return message
            case Notice() | LearningResult():
                return message
        return None

    def _follow_demand(self, worker: ChildProcess) -> None:
        """Suspend the worker while nothing needs its output, and resume it when something does."""
        if self._is_suspended == self._routing.is_output_needed:
            worker.send(self._routing.choose_route(prefers_default=True) if self._is_suspended else Command.SUSPEND)
            self._is_suspended = not self._is_suspended
            self._timeout_seconds = OPEN_TIMEOUT_SECONDS

    def _supervise(self, worker: ChildProcess) -> Iterator[Event]:
        """One worker's events. Raises RtsepError if it fails."""
        self._timeout_seconds = OPEN_TIMEOUT_SECONDS if self.job.uses_devices else math.inf
        self._is_suspended = False
        is_stop_sent = False
        while self._timeout_seconds > 0 and (self._is_connected or not self._is_stopping):
            if self._is_stopping and not is_stop_sent:
                worker.send(Command.STOP)
                is_stop_sent = True
                self._timeout_seconds = STOP_TIMEOUT_SECONDS
            poll_seconds = IDLE_POLL_SECONDS if self._is_suspended else POLL_SECONDS
            try:
                message = worker.inbox.get(timeout=poll_seconds)
            except queue.Empty:
                message = None
                self._timeout_seconds -= poll_seconds
            if message is Phase.STOPPED:
                worker.kill(EXIT_GRACE_SECONDS)
                return
            yield self._handle_message(message)
            if self._is_connected and not self._is_stopping:
                self._routing.check()
                self._follow_demand(worker)
        raise RtsepError("The audio device does not answer. Check it, and that the audio server is running.")

    def _stop_to_save_learning(self, worker: ChildProcess) -> Iterator[Notice]:
        """A worker that has lost its devices still holds what its engine has learnt."""
        worker.send(Command.STOP)
        deadline = time.monotonic() + SAVE_TIMEOUT_SECONDS
        with suppress(queue.Empty):
            while worker.is_alive or not worker.inbox.empty():
                message = worker.inbox.get(timeout=max(deadline - time.monotonic(), 0))
                if message is Phase.STOPPED:
                    return
                if isinstance(message, Notice):
                    yield message

    def _run_worker(self) -> Generator[Event]:
        route = self._routing.prepare()
        with self._lock:
            worker = self._worker = ChildProcess(run_worker, self.job, route)
        try:
            yield from self._supervise(worker)
        except RtsepError:
            if self.job.learn and self._is_connected:
                yield from self._stop_to_save_learning(worker)
            raise
        finally:
            with self._lock:
                self._worker = None
                self._is_connected = False
            worker.kill()

    def _wait_before_retry(self, max_seconds: float) -> Iterator[None]:
        """A change on the audio server ends the wait, once it has lasted RETRY_SECONDS."""
        for index in range(round(max_seconds / IDLE_POLL_SECONDS)):
            if self._is_stopping or (self._routing.has_changed and index * IDLE_POLL_SECONDS >= RETRY_SECONDS):
                return
            time.sleep(IDLE_POLL_SECONDS)
            yield None

    def _run_with_retries(self) -> Generator[Event]:
        while not self._is_stopping:
            try:
                yield from self._run_worker()
                return
            except RtsepError as error:
                logger.debug("No audio: %s", error)
                if self._is_stopping:
                    return
                if self.job.input_file or not (self._has_started or self.job.on_demand):
                    raise
                self._failure_count += 1
                retry_seconds = SLOW_RETRY_SECONDS if self._failure_count > FAST_RETRY_COUNT else RETRY_SECONDS
                if isinstance(error, NoMicrophoneError):
                    retry_seconds = NO_MICROPHONE_RETRY_SECONDS
                yield Disconnected(str(error))
            yield from self._wait_before_retry(retry_seconds)

    def generate_events(self) -> Generator[Event]:
        """Run until stopped, or until the input or the duration ends.

        A failure before any audio raises RtsepError, unless the job is on demand.
        """
        is_disconnected = False
        previous_time = time.monotonic()
        with closing(self._routing), closing(self._run_with_retries()) as events:
            for event in events:
                now = time.monotonic()
                if is_disconnected:
                    self._consume_duration(now - previous_time)
                previous_time = now
                if isinstance(event, Disconnected | Started):
                    is_disconnected = isinstance(event, Disconnected)
                yield event
