"""The paper's experiment, and what it left open."""

from dataclasses import replace
from typing import Any

import numpy as np

import rtsep
from benchmarks.corpus import Corpus, enroll_voice, format_mean_and_worst, load_speech, print_header, print_row
from rtsep.constants import METHODS, SAMPLE_RATE
from rtsep.evaluation.measures import compute_si_sdr, compute_snr, count_dropouts, mix_at_ratio

PAIR_SECONDS = 60


def measure_pair(corpus: Corpus) -> None:
    """a woman and a man at 0 dB, both enrolled with 256 components; the mean of keeping each"""
    directories = sorted((corpus.directory / "pair").iterdir())
    voices = [enroll_voice(directory / "train.opus", 256) for directory in directories]
    clean = [load_speech(directory / "test.flac")[: PAIR_SECONDS * SAMPLE_RATE] for directory in directories]
    clean[1] = mix_at_ratio(clean[0], clean[1]) - clean[0]
    voices_without_transitions = [replace(v, transitions=None) for v in voices]
    mixture = clean[0] + clean[1]
    runs: dict[str, tuple[list[rtsep.Voice], dict[str, Any]]] = {
        **{f"{method}, --paper": (voices, {"method": method, "paper": True}) for method in METHODS[1:]},
        "soft-mask without transitions": (voices_without_transitions, {"method": "soft-mask"}),
        "soft-mask, --top-n 0": (voices, {"method": "soft-mask", "top_n": 0}),
        **{method: (voices, {"method": method}) for method in ("soft-mask", "refined")},
    }
    print_header("", "SNR gain dB", "SI-SDR gain dB", "Dropouts a minute")
    for title, (models, options) in runs.items():
        outputs = [rtsep.separate(mixture, SAMPLE_RATE, models[i], models[1 - i], **options) for i in (0, 1)]
        figures = [
            (
                compute_snr(y, s) - compute_snr(mixture, s),
                compute_si_sdr(y, s) - compute_si_sdr(mixture, s),
                count_dropouts(y, s),
            )
            for y, s in zip(outputs, clean, strict=True)
        ]
        print_row(title, *np.mean(figures, 0) * (1, 1, 60 / PAIR_SECONDS))


def measure_crowd(corpus: Corpus) -> None:
    """two other talkers, each 3 dB under the target; gain in SI-SDR, dB: mean (worst voice)"""
    print_header("", "Neither enrolled", "Both enrolled")
    for method in ("soft-mask", "refined"):
        gains = []
        for i, speaker in enumerate(corpus.speakers):
            others = [corpus.speakers[(i + step) % len(corpus.speakers)] for step in (2, 13)]
            target = load_speech(speaker / "test-2.flac")[: 10 * SAMPLE_RATE]
            mixture = sum(
                (mix_at_ratio(target, load_speech(other / "test-1.flac"), 3) - target for other in others), target
            )
            other_voices = [enroll_voice(other / "enrol.flac") for other in others]
            outputs = [
                rtsep.separate(mixture, SAMPLE_RATE, enroll_voice(speaker / "enrol.flac"), v, method)
                for v in ([], other_voices)
            ]
            gains.append([compute_si_sdr(output, target) - compute_si_sdr(mixture, target) for output in outputs])
        print_row(method, *map(format_mean_and_worst, np.transpose(gains)))


PARTS = measure_pair, measure_crowd
