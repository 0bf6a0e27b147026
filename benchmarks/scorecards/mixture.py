"""Separation in twelve scenes: the gain in SI-SDR in dB, as the mean over the voices and for the worst."""

from functools import cache
from pathlib import Path

import numpy as np

import rtsep
from benchmarks.scorecards.streams import (
    Scores,
    System,
    apply_room,
    compute_si_sdr_gain,
    find_colleague,
    read_audio,
    set_level,
)
from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples

CONDITIONS = "opposite same enrolled buried three noise room short quiet turns alone absent".split()
MAX_SNR_DB = 40.0


def build_scene(scene: str, corpus: Path, speakers: list[Path], index: int) -> tuple[Samples, Samples, Path]:
    """The target's speech, everything else, and the main other talker."""
    speaker = speakers[index]
    same_sex = [other for other in speakers if other.name[0] == speaker.name[0]]
    same = find_colleague(speakers, index, 1)
    opposite = [other for other in speakers if other not in same_sex][same_sex.index(speaker)]
    other = {"same": same, "opposite": opposite}.get(scene, (same, opposite)[index % 2])
    target = read_audio(speaker / "test-1.flac")

    def read_interference(path: Path, level_db: float) -> Samples:
        return set_level(np.resize(read_audio(path), len(target)), level_db)

    rest = read_interference(other / "test-2.flac", {"buried": 5, "noise": -3}.get(scene, 0))
    match scene:
        case "three":
            rest = read_interference(same / "test-2.flac", -3) + read_interference(opposite / "test-2.flac", -3)
        case "noise":
            noises = sorted(corpus.glob("noise/dev/*"))
            rest = rest + read_interference(noises[index // 2 % len(noises)], -8)
        case "room":
            paths = sorted(corpus.glob(f"rooms/dev/{('arroyo', 'colonial')[index // 2 % 2]}*"))
            target = apply_room(target, corpus, paths[index % len(paths)].stem)
            rest = apply_room(rest, corpus, paths[(index + 1) % len(paths)].stem)
        case "quiet":
            target, rest = set_level(target, -30), set_level(rest, -30)
        case "turns":
            last_turn, other_turn = read_audio(speaker / "test-2.flac"), read_audio(other / "test-1.flac")
            first_turn, short_turn = last_turn[: 6 * SAMPLE_RATE], other_turn[: 5 * SAMPLE_RATE]
            rest = np.concatenate([0 * first_turn, other_turn, rest, short_turn, 0 * last_turn])
            target = np.concatenate([first_turn, 0 * other_turn, target, 0 * short_turn, last_turn])
        case "alone":
            rest = 0 * rest
        case "absent":
            target = 0 * target
    return target, rest, other


@cache
def _enroll_speaker(system: System, speaker: Path, seconds: int) -> rtsep.Voice:
    return system.enroll(read_audio(speaker / "enrol.flac")[: seconds * SAMPLE_RATE], SAMPLE_RATE)


def score_condition(scene: str, corpus: Path, speakers: list[Path], system: System) -> Scores:
    """`alone` gives the output's SNR instead, and `absent` its attenuation."""
    scores = []
    for index, speaker in enumerate(speakers):
        target, rest, other = build_scene(scene, corpus, speakers, index)
        voice = _enroll_speaker(system, speaker, 10 if scene == "short" else 60)
        others = [_enroll_speaker(system, other, 60)] if scene == "enrolled" else []
        output = system.separate(mixture := target + rest, SAMPLE_RATE, voice, others)
        if scene in ("alone", "absent"):
            snr_db = 10 * np.log10(np.square(mixture).sum() / (np.square(output - target).sum() + 1e-12))
            scores.append(min(snr_db, MAX_SNR_DB))
        else:
            scores.append(compute_si_sdr_gain(output, target, mixture))
    return {"mean": float(np.mean(scores)), "worst": min(scores)}
