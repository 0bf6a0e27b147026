"""Connects the input, the engine and the output, and monitors them from an ordinary thread."""

import math
import threading
import time
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np

from rtsep.engine import Engine
from rtsep.live.audio.callbacks import (
    Capture,
    Playback,
    input_callback,
    output_callback,
    reference_callback,
)
from rtsep.live.audio.devices import BLOCK_SECONDS, PULSE_DEVICE, Device, find_device, open_stream
from rtsep.live.audio.echo import EchoCanceller
from rtsep.live.audio.feedback import HISTORY_SECONDS, FeedbackDetector
from rtsep.live.audio.file_source import FileSource, feed_block
from rtsep.live.audio.latency import LatencyMeter
from rtsep.live.audio.playout import Playout
from rtsep.live.messages import Controls, Job, Report, Route, format_stream_properties
from rtsep.live.process import override_environment
from rtsep.live.scheduling.priority import AudioThreads
from rtsep.live.suppression import SuppressionDetector
from rtsep.samples import compute_channel_weights

MARGIN_SECONDS = 0.006  # over one output block, which is lost at once when two clocks slip past each other
FILE_MARGIN_SECONDS = 0.05
MIN_SPEECH_DYNAMIC_RANGE = 10.0  # between the loudest and the quietest recent frames
FLUSH_SECONDS = 0.25  # longer than the engine's latency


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
        self._can_feed_back = bool(sink and not job.virtual_mic and not job.input_file)
        self._feedback_detector = FeedbackDetector()
        self._scipy_import = threading.Thread(target=import_module, args=("scipy.signal",), daemon=True)
        self._switch_block_count = -1  # the capture's, when its engine was last replaced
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
        playout = Playout(self._sample_rate, output_rate, margin_seconds, has_limiter=self._can_feed_back)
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
        if self._can_feed_back:  # neither the sound nor the reports may wait for this slow import
            self._scipy_import.start()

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

    def stop_engine(self) -> None:
        """Make the engine safe to read. Closing the streams would too, but can hang."""
        self._capture.is_stopped = 1
        time.sleep(4 * BLOCK_SECONDS)

    def set_controls(self, controls: Controls) -> None:
        self._controls = controls
        self._capture.is_muted = controls.is_muted
        self._capture.engine.synthesis.strength = 0.0 if controls.is_bypassed else controls.strength

    @property
    def is_switching(self) -> bool:
        """Whether a callback may still be using the previous engine, which must stay alive until then."""
        return bool(self._input_stream) and self._capture.block_count == self._switch_block_count

    def switch_engine(self, engine: Engine) -> None:
        engine.continue_stream(self._capture.engine)
        self._capture.engine = engine
        self._switch_block_count = self._capture.block_count
        self.suppression = SuppressionDetector()

    def check_for_feedback(self) -> bool:
        """Returns whether feedback has just been detected and muted."""
        if not self._can_feed_back or self._scipy_import.is_alive():
            return False
        end = self._capture.output_position
        start = end - int(HISTORY_SECONDS * self._sample_rate)
        input_history = self._capture.input.copy_range(start, end)
        output_history = self._capture.output.copy_range(start, end)
        now = time.monotonic()
        is_new_feedback = self._feedback_detector.update(input_history, output_history, self._sample_rate, now)
        self._playback.playout.is_muted = now < self._feedback_detector.mute_end_time
        return is_new_feedback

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
        return 1000 * (self._capture.engine.latency_samples + echo_samples) / self._sample_rate

    def create_report(self) -> Report:
        capture = self._capture
        output_position = capture.output_position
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
        capture.requested_weights[:] = compute_channel_weights(capture.channel_products[[[0, 1], [1, 2]]])
        engine = capture.engine
        recent_powers = engine.front_end.tracker.recent_powers
        report = Report(
            seconds=(end - start) / self._sample_rate,
            is_streaming=end > start and (has_played or not self._sink),
            samples=output_samples if self._job.sends_samples else None,
            input_peak=float(abs(input_samples).max(initial=0)),
            input_rms=float(input_samples.std()) if end > start else 0.0,
            output_rms=float(output_samples.std()) if end > start else 0.0,
            target_presence=engine.presence,
            is_speech=bool(recent_powers.max() > MIN_SPEECH_DYNAMIC_RANGE * recent_powers.min()),
            latency_ms=self._measure_latency_ms(),
            speaker_model=engine.speaker_model_name,
            cpu_load=self._input_stream.cpu_load,
            dropouts=self._count_new_dropouts(has_overrun),
            priority=self._audio_threads.get_priority(),
        )
        self.suppression.update(report, input_samples, self._controls, time.monotonic())
        return report._replace(has_suppression_warning=self.suppression.has_warning)
