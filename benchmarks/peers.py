"""Side by side with the peers, in one run."""

import os

import numpy as np
import soundfile

from benchmarks.corpus import Corpus, format_mean_and_worst, load_speech, print_header, print_row
from benchmarks.scorecards.conversation import build_stream
from benchmarks.systems import SYSTEMS, Reply
from rtsep.constants import SAMPLE_RATE
from rtsep.evaluation.measures import compute_si_sdr, mix_at_ratio

SPEED_STREAM_COUNT = 3


def measure_speed(corpus: Corpus) -> None:
    """CPU ms for each 10 ms of the conversation scorecard's streams, on one core, by turns of a second"""
    enrollment_path = corpus.scratch_directory / "enrollment.wav"
    replies: dict[str, list[Reply]] = {name: [] for name in SYSTEMS}
    for system in SYSTEMS.values():
        os.sched_setaffinity(system.process.pid, {max(os.sched_getaffinity(0))})
    for index in range(SPEED_STREAM_COUNT):
        stream = build_stream("shared-room", corpus.directory, corpus.speakers, 7 * index)
        soundfile.write(enrollment_path, stream.enrollment, SAMPLE_RATE, "FLOAT")
        hops = {name: system.split_hops(stream.mixture) for name, system in SYSTEMS.items()}
        for second in range(len(stream.mixture) // SAMPLE_RATE):
            for name, system in SYSTEMS.items():
                reply = system.process_hops(hops[name][100 * second :][:100], None if second else enrollment_path)
                replies[name].append(reply)
    print_header("", "A hop, median", "A hop, p99", "All threads, mean", "Delay ms", "MiB")
    for name, system in SYSTEMS.items():
        hop_times_ms = np.concatenate([reply.hop_times_ms for reply in replies[name]])
        cpu_ms = 1000 * sum(reply.cpu_seconds for reply in replies[name]) / len(hop_times_ms)
        delay_samples = system.separate(enrollment_path, load_speech(enrollment_path)[: 5 * SAMPLE_RATE])[1]
        times = (f"{ms:.3f}" for ms in (*np.percentile(hop_times_ms, (50, 99)), cpu_ms))
        print_row(name, *times, 1000 * delay_samples / SAMPLE_RATE, replies[name][-1].memory_mib)


def measure_quality(corpus: Corpus) -> None:
    """gain in SI-SDR, dB: mean (worst voice). Those that take no enrolment are built for the last two scenes"""
    noises = sorted((corpus.directory / "noise/dev").iterdir())
    print_header("", "A talker at 0 dB", "A talker at -15 dB", "Noise alone at -5 dB")
    for name, system in SYSTEMS.items():
        gains = []
        for index, (speaker, other) in enumerate(corpus.list_pairs()):
            target = load_speech(speaker / "test-2.flac")[: 6 * SAMPLE_RATE]
            interferer = load_speech(other / "test-1.flac")
            noise = load_speech(noises[index % len(noises)])
            for rest, ratio_db in ((interferer, 0), (interferer, 15), (noise, 5)):
                mixture = mix_at_ratio(target, rest, ratio_db)
                output = system.separate(speaker / "enrol.flac", mixture)[0]
                gains.append(compute_si_sdr(output, target) - compute_si_sdr(mixture, target))
        print_row(name, *map(format_mean_and_worst, np.reshape(gains, (-1, 3)).T))


PARTS = measure_speed, measure_quality
