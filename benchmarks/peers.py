"""Side by side with the peers, in one run."""

import os

import numpy as np

from benchmarks.corpus import Corpus, format_mean_and_worst, load_speech, print_header, print_row
from benchmarks.systems import SYSTEMS
from rtsep.constants import SAMPLE_RATE
from rtsep.evaluation.measures import compute_si_sdr, mix_at_ratio

SPEED_SECONDS = 40


def measure_speed(corpus: Corpus) -> None:
    """one 10 ms hop on one core, the systems alternating every second; delay of the signal; memory of a process"""
    enrollment_path = corpus.list_pairs()[1][0] / "enrol.flac"
    mixture = corpus.create_conversation(SPEED_SECONDS)[1]
    hops = {name: system.split_hops(mixture) for name, system in SYSTEMS.items()}
    hop_times_ms: dict[str, list[float]] = {name: [] for name in SYSTEMS}
    memory_mib = {}
    for system in SYSTEMS.values():
        os.sched_setaffinity(system.process.pid, {max(os.sched_getaffinity(0))})
    for second in range(SPEED_SECONDS):
        for name, system in SYSTEMS.items():
            reply = system.process_hops(hops[name][100 * second :][:100], None if second else enrollment_path)
            hop_times_ms[name] += reply.hop_times_ms
            memory_mib[name] = reply.memory_mib
    print_header("", "Enrols", "Median ms", "p99 ms", "Against rtsep", "Delay ms", "MiB")
    for name, system in SYSTEMS.items():
        median, p99 = np.percentile(hop_times_ms[name], (50, 99))
        ratio = median / np.median(hop_times_ms["rtsep"])
        delay_ms = (
            1000 * system.separate(enrollment_path, load_speech(enrollment_path)[: 5 * SAMPLE_RATE])[1] / SAMPLE_RATE
        )
        enrolls = "yes" if system.takes_enrollment else "no"
        print_row(name, enrolls, f"{median:.3f}", f"{p99:.3f}", f"{ratio:.1f}x", delay_ms, memory_mib[name])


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
