"""`rtsep live`."""

import argparse
import json
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from rtsep.cli.controller import Controller
from rtsep.cli.live_job import create_job
from rtsep.cli.shared import describe_error, print_status
from rtsep.cli.status import State, Status
from rtsep.cli.suppression_alert import SuppressionAlert
from rtsep.cli.terminal import Screen
from rtsep.live.messages import LearningResult, Notice, Phase, Report, Started
from rtsep.live.service.control_server import serve_requests
from rtsep.live.session import Disconnected, Event, Session
from rtsep.live.signals import FAULT_SIGNALS, block_signals, stop_on_signals

if TYPE_CHECKING:
    from rtsep.live.recorder import Recorder

STATUS_LINE_INTERVAL_SECONDS = 5
_SUMMARY = "Ran {seconds} s: latency {latency_ms} ms, real-time factor {real_time_factor}, dropouts {dropouts}."


class _EventHandler:
    """Shows a session's events and records its output."""

    def __init__(self, session: Session, status: Status, screen: Screen, output_path: Path | None) -> None:
        self.recorder: Recorder | None = None
        self._session = session
        self._status = status
        self._screen = screen
        self._alert = SuppressionAlert(session, screen.print_notice)
        self._output_path = output_path
        self._has_reported_recorder_error = False
        self._next_line_seconds = STATUS_LINE_INTERVAL_SECONDS
        self._disconnection_reason: str | None = None

    def _format_banner(self, started: Started) -> str:
        job = self._session.job
        device = "the microphone `rtsep`" if job.virtual_mic else started.output_name
        destinations = " and ".join(str(name) for name in (device, self._output_path) if name)
        model = f"Speaker model: {started.speaker_model}. " if started.speaker_model else ""
        return (
            f"Keeping {job.target_name}: from {started.input_name} to {destinations}, at {started.sample_rate} Hz. "
            f"{model}{'MUTED. ' if job.controls.is_muted else ''}Ctrl-C stops."
        )

    def _handle_started(self, started: Started) -> None:
        status = self._status
        if status.state == State.DISCONNECTED and status.microphone:
            status.reconnections += 1
            self._screen.print_notice("Reconnected.")
        if started.input_name != status.microphone:
            self._screen.print_notice(self._format_banner(started))
        status.microphone = started.input_name
        status.speaker_model = started.speaker_model
        status.set_state(State.RUNNING)
        self._disconnection_reason = None
        if self._output_path and not self.recorder:
            from rtsep.live.recorder import Recorder

            self.recorder = Recorder(self._output_path, started.sample_rate, started.sample_type)

    def _handle_disconnected(self, reason: str) -> None:
        status = self._status
        if status.state in (State.RUNNING, State.IDLE):
            status.dropouts += status.state == State.RUNNING
            self._screen.print_notice(f"Lost the audio. {reason} Silent until it is back; reconnecting.")
        elif reason != self._disconnection_reason:
            self._screen.print_notice(f"Waiting for the audio. {reason}")
        self._disconnection_reason = reason
        status.set_state(State.DISCONNECTED)

    def _handle_report(self, report: Report) -> None:
        job = self._session.job
        if self.recorder:
            self.recorder.write(report.samples)
            if self.recorder.error and not job.has_playback:
                self._session.stop()
            elif self.recorder.error and not self._has_reported_recorder_error:
                self._has_reported_recorder_error = True
                cause = describe_error(self.recorder.error)
                self._screen.print_notice(f"The recording has stopped; the sound goes on. {cause}")
        self._status.update(report)
        if not (self._screen.is_interactive or job.on_demand) and self._status.seconds >= self._next_line_seconds:
            self._next_line_seconds += STATUS_LINE_INTERVAL_SECONDS
            self._screen.print_notice(self._status.format_line(job))

    def handle_event(self, event: Event) -> None:
        match event:
            case Started():
                self._handle_started(event)
            case Disconnected(reason):
                self._handle_disconnected(reason)
            case Report():
                self._handle_report(event)
            case Phase.SUSPENDED:
                self._status.set_state(State.IDLE)
            case Notice(text):
                self._screen.print_notice(text)
            case LearningResult(text):
                self._alert.show_learning_result(text)
        self._alert.update(self._status.has_suppression_warning, time.monotonic())
        if self._screen.is_interactive and self._status.state != State.STARTING:
            self._screen.draw(self._status.format_display(self._session.job))

    def close(self) -> None:
        self._alert.close()
        if self.recorder:
            self.recorder.close()


def run(args: argparse.Namespace) -> int:
    with block_signals(FAULT_SIGNALS):  # NumPy may start threads here, which must inherit the mask
        job = create_job(args)
    session = Session(job)
    status = Status()
    controller = Controller(session, status)
    screen = Screen()
    with closing(_EventHandler(session, status, screen, args.output)) as handler, ExitStack() as stack:
        stack.enter_context(stop_on_signals(session.stop))
        stack.enter_context(serve_requests(job.virtual_mic, controller.handle_request))
        stack.enter_context(screen)
        for event in stack.enter_context(closing(session.generate_events())):
            handler.handle_event(event)
            for key in screen.read_keys():
                controller.handle_key(key)
        controller.remove_mute_marker()
    summary = status.create_summary()
    (print_status if args.output == Path("-") else print)(
        json.dumps(summary) if args.json else _SUMMARY.format(**summary)
    )
    if handler.recorder and handler.recorder.error:
        raise handler.recorder.error
    return 1 if status.state == State.DISCONNECTED and not job.on_demand else 0
