"""The engine's own speed."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import psutil

import rtsep
from benchmarks.corpus import Corpus, enroll_voice, print_header, print_row
from rtsep.constants import BIN_COUNT, HOP_SAMPLES, METHODS, SAMPLE_RATE
from rtsep.enrollment.recordings import EnrollmentAudio
from rtsep.evaluation.measures import load_demo_audio
from rtsep.samples import Samples

STREAM_SECONDS = 3


def measure_min_seconds(function: Callable[..., object], *arguments: object, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start_time)
    return min(times)


def measure_hop_ms(separator: rtsep.Separator, audio: Samples) -> list[float]:
    times = [
        1000 * measure_min_seconds(separator.process, block, repeats=1) for block in audio.reshape(-1, HOP_SAMPLES)
    ]
    return [*np.percentile(times, (50, 99)), float(np.mean(times))]


def measure_pairs(_: Corpus) -> None:
    """256 × 256 components, ms a frame"""
    enrollment = EnrollmentAudio()
    enrollment.add([load_demo_audio()[1]], SAMPLE_RATE)
    log_power = np.concatenate(enrollment.runs)
    voices = [rtsep.load_voice(name) for name in ("speakerA", "speakerB")]
    hx, hy = np.random.default_rng(0).random((2, 256, BIN_COUNT))
    baseline = 1000 * measure_min_seconds(lambda: [np.log(h + hy).sum(1) for h in hx])
    print_header("", "ms", "Against NumPy")
    print_row("float64 NumPy, pair likelihoods alone", baseline, "1x")
    for title, top_n in (("Every pair, with tables, mask and MMSE", 0), ("Top 32", 32)):
        ms = 1000 * measure_min_seconds(rtsep.posterior, log_power, *voices, top_n) / len(log_power)
        print_row(title, f"{ms:.3f}", f"{baseline / ms:.0f}x")


def measure_hops(corpus: Corpus) -> None:
    """one whole hop through Separator.process, 64 components a voice, ms"""
    speaker, audio = corpus.create_conversation(20)
    others = [enroll_voice(other / "enrol.flac") for other in corpus.speakers[-7:]]
    print_header("", "Median", "p99", "Mean")
    for method in METHODS:
        print_row(method, *measure_hop_ms(rtsep.Separator(speaker, method=method), audio))
    for count in (2, 3, 7):
        print_row(
            f"refined, {count + 1} talkers",
            *measure_hop_ms(rtsep.Separator(speaker, others[:count]), audio[: 10 * SAMPLE_RATE]),
        )
    print_row("refined, 256 components", *measure_hop_ms(rtsep.Separator("speakerA", "speakerB"), audio))
    separator = rtsep.Separator(speaker)
    room_tone = np.random.default_rng(0).normal(0, 1e-3, len(audio)).astype(np.float32)
    separator.process(np.concatenate([audio, room_tone[: 2 * SAMPLE_RATE]]))
    print_row("refined, in a quiet room", *measure_hop_ms(separator, room_tone))
    separator.process(np.concatenate([audio, np.zeros(180 * SAMPLE_RATE)]))
    print_row("refined, in the fourth minute of digital silence", *measure_hop_ms(separator, 0 * audio))
    print_row("refined, speech after that", *measure_hop_ms(separator, audio))


def measure_memory(corpus: Corpus) -> None:
    """MiB that each extra stream adds to the process"""
    speaker, audio = corpus.create_conversation(40)
    blocks = audio.reshape(-1, SAMPLE_RATE)
    rtsep.Separator(speaker).process(audio)
    before = psutil.Process().memory_info().rss
    separators = [rtsep.Separator(speaker) for _ in range(32)]
    print_header("Seconds of speech", "MiB")
    for start, end in pairwise((0, 1, len(blocks))):  # by the end, the tracker's memory is full
        for block in blocks[start:end]:
            rtsep.process_batch(dict.fromkeys(separators, block))
        print_row(end, (psutil.Process().memory_info().rss - before) / len(separators) / 2**20)


def measure_streams(corpus: Corpus) -> None:
    """many calls in one process, each fed 20 ms at a time"""
    speaker, audio = corpus.create_conversation(STREAM_SECONDS)
    blocks = audio.reshape(-1, 2 * HOP_SAMPLES)
    separators = [rtsep.Separator(speaker) for _ in range(64)]
    rtsep.process_batch(dict.fromkeys(separators, audio[:SAMPLE_RATE]))

    def serve_separately(group: list[rtsep.Separator]) -> None:
        for block in blocks:
            for separator in group:
                separator.process(block)

    def serve_as_batch(group: list[rtsep.Separator]) -> None:
        for block in blocks:
            rtsep.process_batch(dict.fromkeys(group, block))

    def serve_on_threads(serve: Callable[..., None], count: int, thread_count: int, is_interpreter_busy: bool) -> None:
        with ThreadPoolExecutor(thread_count) as pool:
            futures = [pool.submit(serve, separators[i:count:thread_count]) for i in range(thread_count)]
            while is_interpreter_busy and not all(future.done() for future in futures):
                sum(range(1000))
        for future in futures:
            future.result()

    print("Streams that this would keep in real time:\n")
    print_header("Streams", "Threads", "Beside a busy Python thread", "Separator.process", "process_batch")
    for count, *options in ((1, 1, False), (64, 1, False), (64, 2, False), (16, 1, True)):
        seconds = [
            measure_min_seconds(serve_on_threads, serve, count, *options, repeats=1)
            for serve in (serve_separately, serve_as_batch)
        ]
        print_row(count, *map(str, options), *(f"{STREAM_SECONDS * count / value:.0f}" for value in seconds))


PARTS = measure_pairs, measure_hops, measure_memory, measure_streams
