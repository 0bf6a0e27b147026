"""One long turn of a colleague of the same sex: target, colleague, target, both; and then colleague, target.

muted: % of the target's solo half-seconds that lose over 6 dB. leaked: % of the colleague's that lose under 15 dB.
overlap: the gain in SI-SDR while both speak. worst: `muted` for the worst voice.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.scorecards.streams import (
    LEAKED_POWER_GAIN,
    ROOM_PAIRS,
    Scores,
    System,
    apply_room,
    apply_telephone,
    compute_si_sdr_gain,
    create_fade,
    find_colleague,
    read_audio,
)
from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples

CONDITIONS = "dry shared-room new-room move telephone typing unenrolled".split()
TURN_SAMPLES = 9 * SAMPLE_RATE // 2
PAUSE_SAMPLES = WINDOW_SAMPLES = SAMPLE_RATE // 2
MUTED_GAIN = 10 ** (-6 / 20)

type Audio = NDArray[np.float64]
type Stream = list[tuple[Audio, Audio]]  # the target's and the colleague's part of each turn


def _cut_turn(audio: Samples, index: int) -> Audio:
    return np.pad(audio[index * TURN_SAMPLES :][:TURN_SAMPLES] * create_fade(TURN_SAMPLES), (0, PAUSE_SAMPLES))


def build_streams(
    condition: str, corpus: Path, speakers: list[Path], index: int
) -> tuple[Samples | None, list[Stream]]:
    """The enrolment's audio, and the streams."""
    enrollment = read_audio(speakers[index] / "enrol.flac")[: 30 * SAMPLE_RATE]
    target, other = (
        [read_audio(speaker / f"test-{number}.flac") for number in (1, 2)]
        for speaker in (speakers[index], find_colleague(speakers, index, 2))
    )
    dry_turn = _cut_turn(target[0], 0)
    near, far = ROOM_PAIRS[index % len(ROOM_PAIRS)]
    if condition == "telephone":
        enrollment = apply_telephone(enrollment)
        target, other = list(map(apply_telephone, target)), list(map(apply_telephone, other))
    elif condition == "typing":
        typing = read_audio(corpus / "noise/calls/typing.opus")
        other = [np.roll(typing, (index + seconds) * SAMPLE_RATE) for seconds in (0, 10)]
    elif condition != "dry":
        target, other = [apply_room(x, corpus, near) for x in target], [apply_room(x, corpus, far) for x in other]
        enrollment = apply_room(enrollment, corpus, near) if condition == "shared-room" else enrollment
    other_gain = 10 ** ({"dry": 0, "typing": -12, "unenrolled": -10}.get(condition, -6) / 20)
    turns = [_cut_turn(target[number // 2], number % 2) for number in range(4)]
    other_turns = [_cut_turn(other[number // 2], number % 2) * other_gain for number in range(4)]
    silence = np.zeros_like(dry_turn)
    first_turn = dry_turn if condition == "move" else turns[0]
    streams = [[(first_turn, silence), (silence, other_turns[0]), (turns[1], silence), (turns[2], other_turns[1])]]
    if condition not in ("move", "unenrolled"):
        streams.append([(silence, other_turns[2]), (turns[3], silence)])
    return None if condition == "unenrolled" else enrollment, streams


def _divide_by_energy(products: Audio, source: Audio) -> Audio:
    """In each window in which `source` is active: the sum of `products` over the source's energy."""
    sums, energies = (x.reshape(-1, WINDOW_SAMPLES).sum(1) for x in (products, source**2))
    return (sums / (energies + 1e-12))[energies > 0.1 * energies.mean()]


def score_condition(condition: str, corpus: Path, speakers: list[Path], system: System) -> Scores:
    muted, leaked, overlap = [], [], []
    for index in range(len(speakers)):
        enrollment, streams = build_streams(condition, corpus, speakers, index)
        voice = None if enrollment is None else system.enroll(enrollment, SAMPLE_RATE)
        target_gains = []
        for turns in streams:
            mixture = np.concatenate([target + other for target, other in turns])
            mixture += 1e-4 * np.random.default_rng(index).standard_normal(len(mixture))
            outputs = np.split(system.separate(mixture.astype(np.float32), SAMPLE_RATE, voice), len(turns))
            for output, (target, other) in zip(outputs, turns, strict=True):
                if target.any() and other.any():
                    overlap.append(compute_si_sdr_gain(output, target, target + other))
                elif target.any():
                    target_gains.append(_divide_by_energy(output * target, target))
                else:
                    leaked.append(np.mean(_divide_by_energy(np.square(output, dtype=float), other) > LEAKED_POWER_GAIN))
        muted.append(100 * float(np.mean(np.concatenate(target_gains) < MUTED_GAIN)))
    return {
        "muted": float(np.mean(muted)),
        "leaked": 100 * float(np.mean(leaked)),
        "overlap": float(np.mean(overlap)),
        "worst": max(muted),
    }
