"""The messages between the session and its worker. Importing them loads neither NumPy nor PortAudio."""

import os
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any, NamedTuple

REPORT_INTERVAL_SECONDS = 0.05

# Properties of the worker's streams on the audio server. Each holds the session's process id.
OWNER_PROPERTY = "rtsep.owner"
ECHO_REFERENCE_PROPERTY = "rtsep.echo_reference"


class Controls(NamedTuple):
    """The settings that can change while the audio runs."""

    strength: float = 1.0
    is_bypassed: bool = False
    is_muted: bool = False


@dataclass(frozen=True)
class Job:
    target: Path | None  # None enrols the nearest talker
    others: list[Path] = field(default_factory=list)
    engine_options: dict[str, Any] = field(default_factory=dict)  # for `create_config`; `controls` sets the strength
    controls: Controls = field(default_factory=Controls)
    input_file: Path | None = None
    input_stream_number: int | None = None
    input_device: str | None = None
    output_device: str | None = None
    has_playback: bool = False
    virtual_mic: bool = False
    on_demand: bool = False  # wait for the devices, and suspend while nothing records from the virtual microphone
    echo_cancel: bool = False
    learn: bool = False
    sends_samples: bool = False  # in each Report
    sample_rate: int | None = None  # of a recording that is already under way
    duration_seconds: float | None = None

    @property
    def target_name(self) -> str:
        return self.target.stem if self.target else "the nearest talker"

    @property
    def uses_devices(self) -> bool:
        return self.has_playback or not self.input_file


class Route(NamedTuple):
    """The audio server's devices to open, by name. None leaves the choice to the server."""

    source: str | None = None
    sink: str | None = None
    echo_reference: str | None = None


def format_stream_properties(is_echo_reference: bool) -> str:
    """A value for PULSE_PROP_OVERRIDE in the worker, by which the session recognises the worker's streams."""
    key = ECHO_REFERENCE_PROPERTY if is_echo_reference else OWNER_PROPERTY
    name = "rtsep_echo_reference" if is_echo_reference else "rtsep"  # servers remember a device for each name
    return f"application.name={name} {key}={os.getppid()}"


# From the session to the worker. A Controls is a command too, and a Route resumes a suspended worker on that route.


class Command(Enum):
    SUSPEND = auto()  # close the devices, and keep the engine
    LEARN_SUPPRESSED_SPEECH = auto()
    STOP = auto()


class SetTarget(NamedTuple):
    path: Path


# From the worker to the session. An RtsepError reports that the worker has failed.


class Phase(Enum):
    LOADING = auto()  # has no time limit, since it may compile or learn
    OPENING = auto()
    SUSPENDED = auto()
    STOPPED = auto()


class Started(NamedTuple):
    """The streams are open, for the first time or after a suspension."""

    sample_rate: int
    sample_type: str
    input_name: str
    output_name: str | None
    speaker_model: str | None = None  # its path or "bundled"; None with a method that has none


class Priority(StrEnum):
    """The scheduling of the audio threads."""

    REALTIME = "real-time"
    NORMAL = "normal"


class Report(NamedTuple):
    """Covers the interval since the previous report."""

    seconds: float  # of audio separated
    is_streaming: bool  # every device has called back
    samples: Any  # the output, if the job sends samples
    input_peak: float
    input_rms: float
    output_rms: float
    target_presence: float
    is_speech: bool  # the input's level varies as speech does
    latency_ms: float
    cpu_load: float
    dropouts: int
    priority: Priority | None = None  # None except on Linux
    has_suppression_warning: bool = False
    speaker_model: str | None = None  # as in Started


class Notice(NamedTuple):
    """A line for the user."""

    text: str


class LearningResult(NamedTuple):
    """The reply to Command.LEARN_SUPPRESSED_SPEECH."""

    text: str


class TargetResult(NamedTuple):
    """The reply to SetTarget."""

    path: Path
    error: str | None
