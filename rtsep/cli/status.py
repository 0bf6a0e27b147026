"""The measurements of a `rtsep live` run, and their display."""

from enum import StrEnum, auto
from typing import Any

from rtsep.cli.terminal import amplitude_to_db, format_meter
from rtsep.live.messages import Job, Priority, Report
from rtsep.text import escape_control_characters

METER_DECAY = 0.8  # per report
PRESENCE_DECAY = 0.9


class State(StrEnum):
    STARTING = auto()
    RUNNING = auto()
    IDLE = auto()  # nothing records from the virtual microphone
    DISCONNECTED = auto()


class Status:
    def __init__(self) -> None:
        self.state = State.STARTING
        self.microphone: str | None = None
        self.speaker_model: str | None = None
        self.seconds = 0.0
        self.dropouts = 0
        self.reconnections = 0
        self.has_suppression_warning = False
        self._latency_ms = 0.0
        self._cpu_load = 0.0
        self._busy_seconds = 0.0
        self._input_rms = 0.0
        self._output_rms = 0.0
        self._presence = 0.0
        self._priority: Priority | None = None

    def set_state(self, state: State) -> None:
        self.state = state
        self.has_suppression_warning = False
        self._priority = None
        self._input_rms = 0.0
        self._output_rms = 0.0
        self._presence = 0.0

    def update(self, report: Report) -> None:
        self.seconds += report.seconds
        self.dropouts += report.dropouts
        self._latency_ms = report.latency_ms
        self._cpu_load = report.cpu_load
        self._busy_seconds += report.seconds * report.cpu_load
        self._input_rms = max(report.input_rms, METER_DECAY * self._input_rms)
        self._output_rms = max(report.output_rms, METER_DECAY * self._output_rms)
        self._presence = max(report.target_presence, PRESENCE_DECAY * self._presence)
        self._priority = report.priority
        self.speaker_model = report.speaker_model
        self.has_suppression_warning = report.has_suppression_warning

    def _format_figures(self) -> str:
        minutes, seconds = divmod(int(self.seconds), 60)
        return (
            f"{minutes}:{seconds:02}  latency {self._latency_ms:.0f} ms  load {self._cpu_load:.0%}  "
            f"dropouts {self.dropouts}"
        )

    def _format_activity(self, job: Job) -> str:
        if job.controls.is_muted:
            return "MUTED"
        if self.state == State.IDLE:
            return "idle until a program records"
        if self.state != State.RUNNING:
            return "waiting for the audio device"
        if self.has_suppression_warning:
            return "REMOVING SPEECH"
        return f"{escape_control_characters(job.target_name)} is {'speaking' if self._presence > 0.5 else 'quiet'}"

    def format_display(self, job: Job) -> list[str]:
        mode = "BYPASSED: everyone is heard" if job.controls.is_bypassed else f"strength {job.controls.strength:.0%}"
        return [
            f"in  {format_meter(self._input_rms)}",
            f"out {format_meter(self._output_rms)}  {self._format_activity(job)}",
            f"{self._format_figures()}  {mode}",
            "m mute   b bypass   + - strength   q quit",
        ]

    def format_line(self, job: Job) -> str:
        return f"{self._format_figures()}  {self._format_activity(job)}"

    def to_message(self, job: Job) -> dict[str, Any]:
        """The reply of `rtsep control`."""
        return {
            "state": self.state,
            "target": job.target and job.target.stem,
            "microphone": self.microphone,
            "muted": job.controls.is_muted,
            "bypass": job.controls.is_bypassed,
            "strength": job.controls.strength,
            "presence": round(self._presence, 3),
            "input_db": round(amplitude_to_db(self._input_rms), 1),
            "output_db": round(amplitude_to_db(self._output_rms), 1),
            "suppression_warning": self.has_suppression_warning,
            "latency_ms": round(self._latency_ms, 2),
            "dropouts": self.dropouts,
            "priority": self._priority,
            "speaker_model": self.speaker_model,
        }

    def create_summary(self) -> dict[str, Any]:
        return {
            "seconds": round(self.seconds, 2),
            "latency_ms": round(self._latency_ms, 2),
            "real_time_factor": round(self._busy_seconds / max(self.seconds, 1e-9), 4),
            "dropouts": self.dropouts,
            "reconnections": self.reconnections,
        }
