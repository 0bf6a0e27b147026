"""The time and memory of each public interface, on small and large inputs."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import soundfile
from scipy.signal import resample_poly

import rtsep
from benchmarks.corpus import Corpus, load_speech, print_header, print_row
from benchmarks.posterior import measure_min_seconds
from rtsep.constants import SAMPLE_RATE
from rtsep.samples import from_float


def _measure_process(corpus: Corpus, arguments: str) -> tuple[float, int]:
    """Seconds and peak MiB, by GNU time."""
    command = ["time", "-o", "usage", "-f", "%M", sys.executable, *arguments.split()]
    start_time = time.perf_counter()
    subprocess.run(command, cwd=corpus.scratch_directory, capture_output=True)
    seconds = time.perf_counter() - start_time
    usage = (corpus.scratch_directory / "usage").read_text().split()
    if len(usage) > 1 and "--nope" not in arguments:
        raise SystemExit(f"{arguments}: {' '.join(usage)}")
    return seconds, int(usage[-1]) >> 10


def measure_blocks(corpus: Corpus) -> None:
    """Separator.process: ms per 10 ms of audio"""
    voice, mixture = corpus.create_conversation(6)
    sizes = (1, 16, 160, 480, 4096, 48000)
    print_header("Rate", *(f"Blocks of {size}" for size in sizes))
    for rate in (8000, 16000, 44100, 48000):
        audio = resample_poly(mixture, rate, SAMPLE_RATE).astype(np.float32)
        hop_times_ms = []
        for size in sizes:
            separator = rtsep.Separator(voice, sample_rate=rate)
            parts = np.split(audio, range(size, len(audio), size))
            hop_times_ms.append(measure_min_seconds(list, map(separator.process, parts), repeats=1) / 0.6)
        print_row(rate, *hop_times_ms)


def measure_commands(corpus: Corpus) -> None:
    """whole commands, with a warm cache"""
    voice, mixture = corpus.create_conversation(60)
    voice.save(corpus.scratch_directory / "me.voice")
    enrollment = load_speech(corpus.speakers[1] / "enrol.flac")
    for name, audio in {
        "1s": mixture[:SAMPLE_RATE],
        "60s": mixture,
        "enrollment10": enrollment[: 10 * SAMPLE_RATE],
        "enrollment60": enrollment,
    }.items():
        soundfile.write(corpus.scratch_directory / f"{name}.wav", audio, SAMPLE_RATE)
    options = "--target me.voice --force"
    arguments_by_title = {
        "import rtsep": "-c __import__('rtsep')",
        **{title: f"-m rtsep {title}" for title in ("--help", "voices", "live --nope", "devices", "demo", "selftest")},
        "eval, 60 s": "-m rtsep eval enrollment60.wav 60s.wav",
        "enroll, 10 s": "-m rtsep enroll a enrollment10.wav --force",
        "enroll, 60 s": "-m rtsep enroll a enrollment60.wav --force",
        "separate, 1 s": f"-m rtsep separate 1s.wav {options} -o out.wav",
        "separate, 60 s": f"-m rtsep separate 60s.wav {options} -o out.wav",
    }
    print_header("", "Seconds", "Peak MiB")
    for title, arguments in arguments_by_title.items():
        print_row(
            title,
            *min(
                _measure_process(corpus, arguments) for _ in range(1 if title.startswith(("eval", "selftest")) else 3)
            ),
        )
    print_row("rtsep.enroll, 60 s", measure_min_seconds(rtsep.enroll, enrollment, SAMPLE_RATE), "")


def measure_large(corpus: Corpus) -> None:
    """long and many files"""
    voice, mixture = corpus.create_conversation(3600)
    voice.save(corpus.scratch_directory / "me.voice")
    soundfile.write(corpus.scratch_directory / "hour.wav", mixture, SAMPLE_RATE)
    os.makedirs(corpus.scratch_directory / "many", exist_ok=True)
    for i in range(1000):
        soundfile.write(
            corpus.scratch_directory / f"many/{i}.wav", mixture[i * SAMPLE_RATE :][:SAMPLE_RATE], SAMPLE_RATE
        )
    os.symlink(corpus.directory / "pair/slt/train.opus", corpus.scratch_directory / "52min.opus")
    options = "--target me.voice --force"
    print_header("", "Seconds", "Peak MiB")
    for title, arguments in {
        "separate, 1 hour": f"separate hour.wav {options} -o out.wav",
        "separate, 1,000 files of 1 s, --jobs 1": f"separate many {options} -o done --jobs 1",
        "separate, 1,000 files of 1 s, --jobs 2": f"separate many {options} -o done --jobs 2",
        "separate, 52 min of Opus": f"separate 52min.opus {options} -o out.wav",
        "enroll, 1 hour": "enroll a hour.wav --force",
        "enroll, 52 min of Opus, --components 256": "enroll a 52min.opus --components 256 --force",
    }.items():
        print_row(title, *_measure_process(corpus, f"-m rtsep {arguments}"))


def measure_modes(corpus: Corpus) -> None:
    """`separate --jobs 1` in each mode: seconds, and in brackets the ratio to streaming the same file"""
    lengths = (10, 300)
    for seconds in lengths:
        voice, mixture = corpus.create_conversation(seconds)
        soundfile.write(corpus.scratch_directory / f"{seconds}.wav", mixture, SAMPLE_RATE)
        picture = f"-f lavfi -i testsrc=s=640x360:r=25:d={seconds} -preset ultrafast"
        command = f"ffmpeg -v error -y -i {seconds}.wav {picture} -ar 48000 {seconds}.mp4"
        subprocess.run(command.split(), cwd=corpus.scratch_directory, check=True)
    voice.save(corpus.scratch_directory / "me.voice")
    print_header("", *(f"{seconds} s" for seconds in lengths))
    streaming_times: list[float] = []
    for title, arguments in {
        "streaming": "{}.wav --target me.voice -o out.wav",
        "no target": "{}.wav -o out.wav",
        "--labels": "{}.wav --target me.voice -o out.wav --labels out.txt",
        "video output": "{}.mp4 --target me.voice -o out.mp4",
        "--split": "{}.wav --split tracks",
        "--offline": "{}.wav --target me.voice --offline -o out.wav",
    }.items():
        command = f"-m rtsep separate {arguments} --force --jobs 1"
        times = [_measure_process(corpus, command.format(seconds))[0] for seconds in lengths]
        streaming_times = streaming_times or times
        print_row(title, *(f"{a:.1f} ({a / b:.1f}x)" for a, b in zip(times, streaming_times, strict=True)))


def measure_adapters(corpus: Corpus) -> None:
    """ms per 10 ms of audio at 48 kHz. Needs the `livekit` and `pipecat` extras"""
    from livekit import rtc

    from rtsep.integrations.livekit import RtsepProcessor
    from rtsep.integrations.pipecat import RtsepFilter

    rate = 48000
    voice, mixture = corpus.create_conversation(10)
    samples = from_float(resample_poly(mixture, rate, SAMPLE_RATE), np.dtype(np.int16))
    separator = rtsep.Separator(voice, sample_rate=rate)
    processor = RtsepProcessor(voice)
    audio_filter = RtsepFilter(voice)
    asyncio.run(audio_filter.start(rate))

    async def filter_blocks(blocks: list[bytes]) -> None:
        for block in blocks:
            await audio_filter.filter(block)

    runners: dict[str, Callable[[list[bytes]], object]] = {
        "Separator.process": lambda blocks: list(map(separator.process, blocks)),
        "LiveKit": lambda blocks: [processor._process(rtc.AudioFrame(b, rate, 1, len(b) // 2)) for b in blocks],
        "Pipecat": lambda blocks: asyncio.run(filter_blocks(blocks)),
    }
    sizes_ms = (10, 20, 100)
    print_header("", *(f"Blocks of {size} ms" for size in sizes_ms))
    for title, run_blocks in runners.items():
        splits = ([block.tobytes() for block in samples.reshape(-1, rate * size // 1000)] for size in sizes_ms)
        print_row(title, *(measure_min_seconds(run_blocks, blocks) for blocks in splits))


PARTS = measure_blocks, measure_commands, measure_large, measure_modes, measure_adapters
