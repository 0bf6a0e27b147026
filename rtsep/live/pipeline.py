"""Connects the input, the engine and the output, and monitors them from an ordinary thread."""

import math
import threading
import time
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np

from rtsep.engine import Engine
from rtsep.live.callbacks import (
    CROSSFADE_SECONDS,
    WARM_UP_SECONDS,
    Capture,
    Playback,
    Stage,
    input_callback,
    output_callback,
    reference_callback,
)
from rtsep.live.devices import BLOCK_SECONDS, PULSE_DEVICE, Device, find_device, open_stream
from rtsep.live.echo import EchoCanceller
from rtsep.live.file_source import FileSource, feed_block
from rtsep.live.howl import HISTORY_SECONDS, HowlGuard
from rtsep.live.latency import LatencyMeter
from rtsep.live.messages import Controls, Job, Report, Route, format_stream_properties
from rtsep.live.playout import Playout
from rtsep.live.priority import AudioThreads
from rtsep.live.process import override_environment
from rtsep.live.suppression import SuppressionDetector
from rtsep.samples import compute_channel_weights

MARGIN_SECONDS = 0.006  # over one output block, which is lost at once when two clocks slip past each other
FILE_MARGIN_SECONDS = 0.05
SPEECH_POWER_RATIO = 10.0  # between the loudest and the quietest recent frames
FLUSH_SECONDS = 0.25  # longer than the engine's latency, and than a warm-up with its crossfade


class Pipeline:
    def __init__(self, job: Job, engine: Engine, source: Any, sink: Device | None) -> None:
        """source: a Device, or with `job.input_file`, the open recording."""
        self.has_ended = False
        self.suppression = SuppressionDetector()
        self._job = job
        self._source = source
        self._source_name: str | None = None  # on the audio server
        self._sink = sink
        self._sample_rate = engine.front_end.sample_rate
        self._canceller = EchoCanceller(self._sample_rate) if job.echo_cancel else None
        self._capture = Capture(engine, source.channels, self._canceller)
        if not job.input_file:  # with the resampler's lookahead as a head start, a frame completes as a block arrives
            self._capture.input_position = engine.front_end.downsampler.lookahead_samples
        self._can_howl = bool(sink and not job.virtual_mic and not job.input_file)
        self._howl_guard = HowlGuard()
        self._howl_import = threading.Thread(target=import_module, args=("scipy.signal",), daemon=True)
        self._previous_stage: Stage | None = None  # kept alive, since a callback may still be using it
        self._playback = self._create_playback()
        self._latency_meter = LatencyMeter()
        self._streams = ExitStack()
        self._audio_threads = AudioThreads()
        self._input_stream: Any = None
        self._start_position = 0
        self._max_samples = round(job.duration_seconds * self._sample_rate) if job.duration_seconds else math.inf
        self._reported_position = 0
        self._reported_block_count = 0
        self._reported_dropouts = 0
        self._was_dropping = False
        self.set_controls(job.controls)

    def _create_playback(self) -> Playback:
        margin_seconds = FILE_MARGIN_SECONDS if self._job.input_file else MARGIN_SECONDS
        output_rate = self._sink.sample_rate if self._sink else self._sample_rate
        playout = Playout(self._sample_rate, output_rate, margin_seconds, has_limiter=self._can_howl)
        playout.position = self._capture.output_position
        return Playback(self._capture, playout, self._sink.channels if self._sink else 0)

    def _open_stream(self, device: Device, callback: Any, state: Any) -> Any:
        stream = open_stream(device, callback.address, state.address)
        self._streams.callback(stream.close)
        return stream

    def start(self, route: Route) -> None:
        capture = self._capture
        capture.mute_gain = float(not capture.is_muted)
        capture.dropouts = 0
        self._playback = self._create_playback()
        self._latency_meter = LatencyMeter()
        self._start_position = capture.output_position
        self._reported_position = capture.output_position
        self._reported_block_count = 0
        self._reported_dropouts = 0
        if route.source != self._source_name:
            self._source_name = route.source
            self.suppression = SuppressionDetector()
        with self._audio_threads.track_new_threads():
            self._start_streams(route)
        if self._can_howl:  # the import takes most of a second, which neither the sound nor the reports should wait for
            self._howl_import.start()

    def _start_streams(self, route: Route) -> None:
        capture = self._capture
        streams = []
        if self._canceller:
            self._canceller.reset_streams()
            properties = format_stream_properties(is_echo_reference=True)
            with override_environment(PULSE_SOURCE=route.echo_reference, PULSE_PROP_OVERRIDE=properties):
                device = find_device("input", PULSE_DEVICE)._replace(sample_rate=self._sample_rate, channels=1)
                streams.append(self._open_stream(device, reference_callback, self._canceller))
        with override_environment(PULSE_SOURCE=route.source, PULSE_SINK=route.sink):
            if self._sink:
                streams.append(self._open_stream(self._sink, output_callback, self._playback))
                self._playback.buffer_seconds = streams[-1].latency + BLOCK_SECONDS
            if self._job.input_file:
                self._input_stream = FileSource(capture, self._source.blocks)
            else:
                self._input_stream = self._open_stream(self._source, input_callback, capture)
        for stream in (*streams, self._input_stream):
            stream.start()

    def suspend(self) -> None:
        """Close the devices. `start` opens them again."""
        self._streams.close()
        self._input_stream = None
        self.suppression.clear_warning()
        self._flush()

    def _flush(self) -> None:
        """With no stream open, push silence through, so that no earlier audio comes out at the next start."""
        feed_block(
            self._capture, np.zeros((round(FLUSH_SECONDS * self._sample_rate), self._source.channels), np.float32)
        )
        self._finish_crossfade()

    def stop_engine(self) -> None:
        """Make the engine safe to read. Closing the streams would too, but can hang."""
        self._capture.is_stopped = 1
        time.sleep(4 * BLOCK_SECONDS)

    def set_controls(self, controls: Controls) -> None:
        self._controls = controls
        self._capture.is_muted = controls.is_muted
        for stage in (self._capture.stage, self._capture.next_stage):
            stage.engine.synthesis.strength = 0.0 if controls.is_bypassed else controls.strength

    @property
    def is_crossfading(self) -> bool:
        return self._capture.next_stage is not self._capture.stage

    def crossfade_to(self, engine: Engine) -> None:
        """Call only while no crossfade is in progress."""
        period_samples = self._sample_rate // math.gcd(self._sample_rate, 100)  # so both engines' frames coincide
        engine.synthesis.strength = self._capture.stage.engine.synthesis.strength
        self._capture.next_stage = Stage(engine, (self._capture.input_position // period_samples + 1) * period_samples)
        self.suppression = SuppressionDetector()
        if not self._input_stream:
            self._flush()

    def _finish_crossfade(self) -> None:
        capture = self._capture
        seconds = (capture.output_position - capture.next_stage.start_position) / self._sample_rate
        if self.is_crossfading and seconds > WARM_UP_SECONDS + CROSSFADE_SECONDS:
            self._previous_stage = capture.stage
            capture.stage = capture.next_stage

    def check_for_howl(self) -> bool:
        """Returns whether a howl has just been detected and muted."""
        if not self._can_howl or self._howl_import.is_alive():
            return False
        end = self._capture.output_position
        start = end - int(HISTORY_SECONDS * self._sample_rate)
        input_history = self._capture.input.copy_range(start, end)
        output_history = self._capture.output.copy_range(start, end)
        now = time.monotonic()
        is_new_howl = self._howl_guard.update(input_history, output_history, self._sample_rate, now)
        self._playback.playout.is_muted = now < self._howl_guard.mute_end_time
        return is_new_howl

    def _count_new_dropouts(self, has_overrun: bool) -> int:
        """One break in the sound often increments several counters, so those in consecutive reports count once."""
        total = self._capture.dropouts + self._playback.dropouts + self._playback.playout.dropouts
        is_dropping = has_overrun or (total > self._reported_dropouts and not self.has_ended)
        is_new = is_dropping and not self._was_dropping
        self._reported_dropouts = total
        self._was_dropping = is_dropping
        return int(is_new)

    def _measure_latency_ms(self) -> float:
        """From the input device to the output device by their timestamps, or without those, the processing alone."""
        if (seconds := self._latency_meter.measure_seconds(self._playback.latency_seconds)) is not None:
            return 1000 * seconds
        echo_samples = self._canceller.latency_samples if self._canceller else 0
        return 1000 * (self._capture.stage.engine.latency_samples + echo_samples) / self._sample_rate

    def create_report(self) -> Report:
        capture = self._capture
        output_position = capture.output_position
        self._finish_crossfade()
        if self._job.input_file and self._input_stream.total_samples is not None:
            if self._input_stream.error:
                raise self._input_stream.error
            self._max_samples = min(self._max_samples, self._input_stream.total_samples)
        end = int(min(output_position, self._start_position + self._max_samples))
        start = max(self._reported_position, end - capture.output.index_mask + self._sample_rate)  # not yet overwritten
        input_samples = np.nan_to_num(capture.input.copy_range(start, end))
        output_samples = capture.output.copy_range(start, end)
        has_overrun = start > self._reported_position
        has_played = self._playback.block_count > self._reported_block_count
        self._reported_position = end
        self._reported_block_count = self._playback.block_count
        self.has_ended = end >= self._start_position + self._max_samples
        capture.goal_weights[:] = compute_channel_weights(capture.channel_products[[[0, 1], [1, 2]]])
        engine = capture.stage.engine
        recent_powers = engine.front_end.tracker.recent_powers
        report = Report(
            seconds=(end - start) / self._sample_rate,
            is_streaming=end > start and (has_played or not self._sink),
            samples=output_samples if self._job.sends_samples else None,
            input_peak=float(abs(input_samples).max(initial=0)),
            input_rms=float(input_samples.std()) if end > start else 0.0,
            output_rms=float(output_samples.std()) if end > start else 0.0,
            target_presence=engine.presence,
            is_speech=bool(recent_powers.max() > SPEECH_POWER_RATIO * recent_powers.min()),
            latency_ms=self._measure_latency_ms(),
            speaker_model=engine.speaker_model_name,
            cpu_load=self._input_stream.cpu_load,
            dropouts=self._count_new_dropouts(has_overrun),
            priority=self._audio_threads.get_priority(),
        )
        self.suppression.update(report, input_samples, self._controls, time.monotonic())
        return report._replace(has_suppression_warning=self.suppression.has_warning)
