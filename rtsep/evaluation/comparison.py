"""Run every method on a mixture of two clean recordings, and score the results for both talkers."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pystoi import stoi

from rtsep.api import Separator
from rtsep.constants import METHODS
from rtsep.enrollment.recordings import enroll
from rtsep.errors import RtsepError
from rtsep.evaluation.measures import compute_mixing_gain, compute_si_sdr, compute_snr, count_dropouts
from rtsep.offline.api import separate
from rtsep.samples import Samples
from rtsep.voices.voice import Voice

type Scores = dict[str, float | None]


class Experiment(NamedTuple):
    target: Samples  # the clean test speech
    interferer: Samples
    rate: int
    target_voice: Voice
    other_voices: list[Voice]


class Comparison(NamedTuple):
    mixture: Samples
    references: tuple[Samples, Samples]  # the clean target and interferer, which sum to the mixture
    outputs: dict[str, tuple[Samples, Samples]]  # each method's estimates of those two
    scores: dict[str, Scores]  # "mixture", then each method. The interferer's keys begin with "other_"


def enroll_from_first_halves(
    target: Samples, interferer: Samples, rate: int, components: int, other_voices: list[Voice]
) -> Experiment:
    """The second halves are the test speech. `other_voices`, if any, take the place of the interferer's enrolment."""
    target_enrollment, target = np.array_split(target, 2)
    interferer_enrollment, interferer = np.array_split(interferer, 2)
    target_voice = enroll(target_enrollment, rate, components)
    return Experiment(
        target, interferer, rate, target_voice, other_voices or [enroll(interferer_enrollment, rate, components)]
    )


def _compute_scores(estimate: Samples, reference: Samples, rate: int, key_prefix: str) -> Scores:
    return {
        f"{key_prefix}snr_db": round(compute_snr(estimate, reference), 2),
        f"{key_prefix}si_sdr_db": round(compute_si_sdr(estimate, reference), 2),
        f"{key_prefix}stoi": round(float(stoi(reference, estimate, rate)), 3),
        f"{key_prefix}dropouts": count_dropouts(estimate, reference, rate),
    }


def compare_methods(experiment: Experiment, ratio_db: float, top_n: int | None, paper: bool) -> Comparison:
    """With one other voice, the interferer is separated as the target is. Otherwise it is what the target leaves."""
    target, interferer, rate, target_voice, other_voices = experiment
    if len(target) < rate or not (target.any() and interferer[: len(target)].any()):
        raise RtsepError("There is too little to measure. Give two recordings with a second or more of speech.")
    gain = compute_mixing_gain(target, interferer, ratio_db)
    interferer = np.resize(interferer, len(target)) * gain
    mixture = target + interferer
    # The paper's setting takes each voice's level as known, so the level follows the gain of the mix.
    other_voices = [replace(voice, level=voice.level * gain**2) for voice in other_voices]

    outputs = {}
    real_time_factors = {}
    Separator(target_voice)  # loads the kernels outside the timed calls
    for method in METHODS[1:] if paper else METHODS:
        start_time = time.perf_counter()
        output = separate(mixture, rate, target_voice, other_voices, method, top_n, paper=paper)
        real_time_factors[method] = round((time.perf_counter() - start_time) * rate / len(target), 4)
        if len(other_voices) == 1:
            outputs[method] = output, separate(mixture, rate, other_voices[0], target_voice, method, top_n, paper=paper)
        else:
            outputs[method] = output, mixture - output
    scores = {
        name: {
            "ratio_db": ratio_db,
            **_compute_scores(target_estimate, target, rate, ""),
            **_compute_scores(interferer_estimate, interferer, rate, "other_"),
            "real_time_factor": real_time_factors.get(name),
        }
        for name, (target_estimate, interferer_estimate) in ({"mixture": (mixture, mixture)} | outputs).items()
    }
    return Comparison(mixture, (target, interferer), outputs, scores)
