"""Separate one recording into its output files, a block at a time."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rtsep.files.jobs import SeparationJob, SeparationOptions, SeparationResult
from rtsep.files.labels import format_labels, format_rttm
from rtsep.io.encoders.codecs import WriteSamples
from rtsep.io.reading import Recording, spool_stream
from rtsep.io.streams import FILE_BLOCK_SAMPLES, STANDARD_STREAM, AudioLayout, is_stream
from rtsep.io.writing import VIDEO_SUFFIXES, check_channel_count, open_writer_in_place, stage_output
from rtsep.offline.streaming import StreamingPipeline
from rtsep.samples import Samples

if TYPE_CHECKING:
    from rtsep.offline.pipeline import OfflinePipeline

PLOT_SECONDS = 60
RAW_SUFFIXES = (".raw", ".pcm")

type ReportProgress = Callable[[str, float, float | None], None]  # the stage, its seconds so far and its expected total


def _subtract_within_full_scale(mixture: Samples, parts: Samples) -> Samples:
    """mixture − Σ parts. Clips the parts so that they and the result fit full scale, and still sum once written."""
    for part in parts:
        part.clip(np.maximum(mixture, 0) - 1, np.minimum(mixture, 0) + 1, out=part, where=abs(mixture) <= 1)
        mixture = mixture - part
    return mixture


def _write_text(path: Path, text: str) -> None:
    data = text.encode("utf-8", "replace")
    if path == STANDARD_STREAM:
        sys.stdout.buffer.write(data)
    else:
        path.write_bytes(data)


class _FileSeparation:
    """Opens the input and the outputs on `stack`. The outputs get their names when it closes without an error."""

    def __init__(
        self, job: SeparationJob, options: SeparationOptions, report_progress: ReportProgress, stack: ExitStack
    ) -> None:
        self._job = job
        self._options = options
        self._report_progress = report_progress
        self._stack = stack
        # Entered first and so closed last: no output gets its name before every writer has closed.
        self._staging = stack.enter_context(ExitStack())
        self._staged_paths: dict[Path, Path] = {}
        self._stage_outputs(job.list_output_paths())
        path = job.input_path
        raw_format = options.raw_format if is_stream(path) or path.suffix.lower() in RAW_SUFFIXES else None
        writes_video = any(path.suffix.lower() in VIDEO_SUFFIXES for path in (job.output_path, job.rest_path) if path)
        if is_stream(path) and (options.finds_speakers or options.has_room_tone or writes_video):
            path = stack.enter_context(spool_stream(path))
        self._recording = Recording(path, raw_format, options.stream_number)
        self._audio = stack.enter_context(self._recording.open(options.keeps_channels))
        self._writers: list[WriteSamples | None] = [
            self._open_writer(job.rest_path),
            self._open_writer(job.output_path),
        ]

    def _stage_outputs(self, paths: list[Path]) -> None:
        for path in paths:
            self._staged_paths[path] = self._staging.enter_context(stage_output(path, self._job.overwrite))

    def _open_writer(self, path: Path | None) -> WriteSamples | None:
        if path is None:
            return None
        audio = self._audio
        suffix = path.suffix.lower()
        check_channel_count(path, audio.channels)
        if suffix in VIDEO_SUFFIXES and audio.has_video:
            from rtsep.io.video.writer import open_video_writer

            layout = AudioLayout(audio.rate, audio.sample_type, audio.channels)
            return self._stack.enter_context(
                open_video_writer(
                    self._staged_paths[path], suffix, layout, self._recording.path, self._options.stream_number
                )
            )
        raw_format = self._options.raw_format
        return self._stack.enter_context(
            open_writer_in_place(
                self._staged_paths[path], suffix, audio.rate, audio.sample_type, raw_format, audio.channels
            )
        )

    def _report_block_progress(self, stage: str, blocks: Iterable[Samples]) -> Iterator[Samples]:
        sample_count = 0
        for block in blocks:
            yield block
            sample_count += block.shape[-1]
            self._report_progress(stage, sample_count / self._audio.rate, self._audio.duration_seconds)

    def _create_pipeline(self) -> StreamingPipeline | OfflinePipeline:
        options = self._options
        if not options.is_offline:
            detects_turns = bool(self._job.rttm_path or self._job.labels_path)
            return StreamingPipeline(options.config, self._audio.rate, options.targets, detects_turns)
        from rtsep.offline.pipeline import OfflinePipeline

        pass_numbers = count(1)

        def read_blocks() -> Iterator[Samples]:
            stage = f"Finding speakers ({next(pass_numbers)} of 2)"
            return self._report_block_progress(stage, self._recording.read_blocks())

        return OfflinePipeline(
            options.config,
            self._audio.rate,
            options.targets,
            options.others,
            read_blocks if options.finds_speakers else None,
            options.speaker_count,
            options.worker_count,
        )

    def _render_results(self, blocks: Iterable[Samples]) -> Iterator[tuple[Samples, Samples]]:
        """Pairs of the input (channels, samples) and the results (results, channels, samples), after `strength`."""
        options = self._options
        channel_count = self._audio.channels
        if channel_count > 1 or options.has_room_tone:
            from rtsep.offline.tracks.rendering import measure_room_tone, render_blocks

            room_tone = None
            if options.has_room_tone:
                channels = (
                    np.atleast_2d(block)[-channel_count:]
                    for block in self._recording.read_blocks(options.keeps_channels)
                )
                room_tone = measure_room_tone(
                    self._report_block_progress("Measuring room tone", channels), self._audio.rate
                )
            pairs = render_blocks(blocks, self._audio.rate, channel_count, room_tone)
        else:
            pairs = ((block, block[1:, None]) for block in blocks)
        for block, results in pairs:
            inputs = block[1 : 1 + channel_count] if channel_count > 1 else block[:1]
            if options.config.strength < 1:
                results = options.config.strength * results + (1 - options.config.strength) * inputs
            yield inputs, results

    def run(self) -> SeparationResult:
        job = self._job
        audio = self._audio
        pipeline = self._create_pipeline()
        track_paths = job.list_track_paths(pipeline.track_names)
        for path in track_paths:
            job.claim_track_path(path)
        self._stage_outputs(track_paths)
        write_rest, *writers = *self._writers, *map(self._open_writer, track_paths)
        row_count = 1 + audio.channels if audio.channels > 1 else 1
        separated = pipeline.separate_blocks(np.atleast_2d(block)[:row_count] for block in audio.blocks)
        self._stack.callback(separated.close)
        plotted_blocks = []
        sample_count = 0
        blocks = (
            block[:, offset : offset + FILE_BLOCK_SAMPLES]
            for block in separated
            for offset in range(0, block.shape[1], FILE_BLOCK_SAMPLES)
        )
        for inputs, results in self._render_results(self._report_block_progress("Separating", blocks)):
            if write_rest:
                write_rest(_subtract_within_full_scale(inputs, results[1:] if track_paths else results[:1]).T)
            for write, result in zip(writers, results, strict=False):
                if write:
                    write(result.T)
            if job.plot_path and sample_count < PLOT_SECONDS * audio.rate:
                plotted_blocks.append(
                    np.vstack([inputs[None], results]).mean(1)[:, : PLOT_SECONDS * audio.rate - sample_count]
                )
            sample_count += inputs.shape[1]

        turns = pipeline.list_turns(sample_count / audio.rate)
        if job.rttm_path:
            _write_text(self._staged_paths[job.rttm_path], format_rttm(turns, job.input_path.stem))
        if job.labels_path:
            labels = format_labels(turns, job.labels_path.suffix, job.input_path.stem)
            _write_text(self._staged_paths[job.labels_path], labels)
        if job.plot_path:
            assert self._options.draw_plot
            mixture, kept, *tracks = np.hstack(plotted_blocks)
            signals = dict(zip(pipeline.track_names, tracks, strict=True)) if len(tracks) > 1 else {"Result": kept}
            self._options.draw_plot(
                mixture, signals, audio.rate, turns, self._staged_paths[job.plot_path], job.plot_path.suffix
            )
        return SeparationResult(
            sample_count / audio.rate, turns, pipeline.track_names, pipeline.kept_names, pipeline.found_voices
        )


def separate_file(job: SeparationJob, options: SeparationOptions, report_progress: ReportProgress) -> SeparationResult:
    """Write the job's outputs, none of which gets its name before all are complete."""
    with ExitStack() as stack:
        return _FileSeparation(job, options, report_progress, stack).run()
