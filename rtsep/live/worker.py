"""The child process: finds the input and the output, then runs the audio and obeys the session's commands.

The engine is imported inside the functions, so that the session does not load it, and an attempt that finds no device
costs little.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rtsep.errors import RtsepError
from rtsep.live.audio.devices import Device, find_device, terminate_portaudio
from rtsep.live.messages import (
    REPORT_INTERVAL_SECONDS,
    Command,
    Controls,
    Job,
    LearningResult,
    Notice,
    Phase,
    Route,
    SetTarget,
    Started,
    TargetResult,
    format_stream_properties,
)
from rtsep.live.process import override_environment
from rtsep.live.voice_watcher import VoiceWatcher

TRACKER_POLL_SECONDS = 0.01
DRAIN_SECONDS = 0.15  # for the end of the output to play
FEEDBACK_NOTICE = Notice("The loudspeaker is feeding the microphone, so the output is muted for now. Use headphones.")

logger = logging.getLogger(__name__)


def run_worker(connection: Connection, job: Job, route: Route) -> None:
    os.environ["PULSE_PROP_OVERRIDE"] = format_stream_properties(is_echo_reference=False)
    with ExitStack() as stack:
        source: Any = None
        if job.input_file:
            from rtsep.io.reading import open_recording

            source = stack.enter_context(open_recording(job.input_file, stream_number=job.input_stream_number))
        with override_environment(PULSE_SOURCE=route.source, PULSE_SINK=route.sink):
            source = source or _find_microphone(job)
            sample_rate = source.rate if job.input_file else source.sample_rate
            sink = find_device("output", job.output_device, sample_rate) if job.has_playback else None
        if sink and job.virtual_mic:
            sink = sink._replace(channels=1)  # PipeWire would mix two channels down 3 dB louder
        logger.debug("Input: %s; output: %s; %s", job.input_file or source, sink, route)
        connection.send(Phase.LOADING)
        from rtsep.live.compilation import compile_on_first_run

        compile_on_first_run(lambda text: connection.send(Notice(text)))
        worker = _Worker(connection, job, source, sink, sample_rate)  # owns the memory that the callbacks use
        worker.run(route)
        connection.send(Phase.STOPPED)
        if job.uses_devices:
            terminate_portaudio()


def _find_microphone(job: Job) -> Device:
    device = find_device("input", job.input_device, job.sample_rate)
    if job.sample_rate not in (None, device.sample_rate):
        raise RtsepError(f"{device.name} does not run at the recording's {job.sample_rate} Hz. Start a new recording.")
    return device


class _Worker:
    def __init__(self, connection: Connection, job: Job, source: Any, sink: Device | None, sample_rate: int) -> None:
        from rtsep.config import create_config
        from rtsep.engine import Engine
        from rtsep.live.pipeline import Pipeline
        from rtsep.speaker.cohort import load_cohort
        from rtsep.speaker.models import load_speaker_model

        self._connection = connection
        self._job = job
        self._started = Started(
            sample_rate,
            source.sample_type if job.input_file else "int16",
            str(job.input_file or source.name),
            sink.name if sink else None,
        )
        self._target = job.target
        self._voice_watcher = VoiceWatcher([job.target, *job.others])
        config = create_config(job.target, job.others, **job.engine_options)
        if config.method == "refined":  # a later target may need either model, and the reports must not wait for it
            for model in (config.speaker_model, load_speaker_model(None)):
                load_cohort(model)
        engine = Engine(config, sample_rate)
        self._engines = [(job.target, engine)]  # with their voices; the last one runs
        self._pipeline = Pipeline(job, engine, source, sink)
        self._learner = ThreadPoolExecutor(1)  # a voice's lock may be held, and the reports must not wait for it
        self._learning_results: list[Future[str]] = []
        self._enrollment_result: Future[str] | None = None  # of suppressed speech
        self._running_event = threading.Event()
        self._is_stopping = False
        self._tracker_thread = threading.Thread(target=self._run_trackers, daemon=True)

    def _run_trackers(self) -> None:
        """Poll, because a native callback cannot wake a Python thread. This one keeps normal priority."""
        while self._running_event.wait():
            for _, engine in tuple(self._engines):
                if engine.tracker_worker:
                    engine.tracker_worker.process_segments()
            time.sleep(TRACKER_POLL_SECONDS)

    def run(self, route: Route) -> None:
        self._handle_commands(0)  # a mute that arrived during loading must apply from the first sample
        self._tracker_thread.start()
        self._start(route)
        while not (self._is_stopping or self._pipeline.has_ended):
            self._handle_commands(REPORT_INTERVAL_SECONDS)
            if not self._tracker_thread.is_alive():
                raise RtsepError("The speaker tracker has failed. Its error is on standard error.")
            if self._running_event.is_set():
                if self._pipeline.check_for_feedback():
                    self._connection.send(FEEDBACK_NOTICE)
                self._connection.send(self._pipeline.create_report())
                self._reload_changed_voices()
                if self._enrollment_result and self._enrollment_result.done():
                    self._connection.send(LearningResult(self._enrollment_result.result()))
                    self._enrollment_result = None
            elif not self._is_stopping:
                self._handle_command(self._connection.recv())
        self._running_event.clear()
        if self._pipeline.has_ended and self._job.has_playback:
            time.sleep(DRAIN_SECONDS)
        if self._job.learn:
            self._connection.send(Phase.LOADING)
            self._pipeline.stop_engine()
            self._retire_engines(len(self._engines))
            for result in self._learning_results:
                self._connection.send(Notice(result.result()))

    def _start(self, route: Route) -> None:
        self._reload_changed_voices()
        self._connection.send(Phase.OPENING)
        self._pipeline.start(route)
        self._running_event.set()
        self._connection.send(self._started._replace(speaker_model=self._engines[-1][1].speaker_model_name))

    def _handle_commands(self, seconds: float) -> None:
        """Handle commands as they arrive, for `seconds`."""
        deadline = time.monotonic() + seconds
        if not self._pipeline.is_switching:
            self._retire_engines(len(self._engines) - 1)
        while self._connection.poll(max(deadline - time.monotonic(), 0)):
            self._handle_command(self._connection.recv())

    def _handle_command(self, command: object) -> None:
        logger.debug("Received %s", command)
        match command:
            case Controls():
                self._pipeline.set_controls(command)
            case SetTarget(path):
                self._load_target(path, partial(TargetResult, path))
            case Command.LEARN_SUPPRESSED_SPEECH:
                self._learn_suppressed_speech()
            case Route():
                self._start(command)
            case Command.SUSPEND:
                self._pipeline.suspend()
                self._running_event.clear()
                self._connection.send(Phase.SUSPENDED)
            case Command.STOP:
                self._is_stopping = True

    def _load_target(self, path: Path, create_reply: Callable[[str | None], object]) -> None:
        """Crossfade to a new engine. `create_reply` gets the error message if a voice cannot be loaded, else None."""
        from rtsep.config import create_config
        from rtsep.engine import Engine

        voice_watcher = VoiceWatcher([path, *self._job.others])
        try:
            config = create_config(path, self._job.others, **self._job.engine_options)
        except (RtsepError, OSError) as error:
            self._connection.send(create_reply(str(error)))
            return
        self._connection.send(create_reply(None))
        self._target = path
        self._voice_watcher = voice_watcher
        self._engines.append((path, engine := Engine(config, self._started.sample_rate)))
        self._pipeline.switch_engine(engine)

    def _reload_changed_voices(self) -> None:
        """With no target, a new engine would lose the talker that this one has enrolled."""
        if self._target and (paths := self._voice_watcher.find_changed_paths()):
            names = ", ".join(path.stem for path in paths)
            self._load_target(
                self._target, lambda error: Notice(f"Cannot reload {names}: {error}" if error else f"Reloaded {names}.")
            )

    def _learn_suppressed_speech(self) -> None:
        """The saved voice is then reloaded like any other that has changed."""
        from rtsep.live.learning import save_suppressed_speech

        if self._target and len(samples := self._pipeline.suppression.copy_speech()):
            sample_rate = self._started.sample_rate
            self._enrollment_result = self._learner.submit(
                save_suppressed_speech,
                self._target,
                samples,
                sample_rate,
                self._job.engine_options.get("speaker_model"),
            )

    def _retire_engines(self, count: int) -> None:
        """Drop the oldest `count`, which no longer run."""
        if self._job.learn:
            from rtsep.live.learning import save_learned_voice

            self._learning_results += [
                self._learner.submit(save_learned_voice, path, engine) for path, engine in self._engines[:count] if path
            ]
        del self._engines[:count]
