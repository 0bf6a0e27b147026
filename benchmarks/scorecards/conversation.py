"""A minute of turns of 0.5 to 6 s with a colleague of the same sex.

muted: % of the target's solo quarter-seconds that lose over 6 dB. clipped: % of their turns whose first one does.
leaked: % of the colleague's that lose under 15 dB. gain: in SI-SDR. worst: `muted` for the worst voice.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.scorecards.streams import (
    LEAKED_POWER_GAIN,
    MUTED_GAIN,
    ROOM_PAIRS,
    Scores,
    System,
    apply_room,
    apply_telephone,
    compute_si_sdr_gain,
    create_fade,
    find_colleague,
    read_audio,
    set_level,
)
from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples

CONDITIONS = "shared-room new-room telephone noisy moving alone unenrolled".split()
ENROLLMENT_SAMPLES = 20 * SAMPLE_RATE
WINDOW_SAMPLES = SAMPLE_RATE // 4
STREAM_SAMPLES = 60 * SAMPLE_RATE
TURN_SECONDS = (0.5, 1, 1, 1.5, 2, 2, 3, 4, 6)
GAP_WINDOWS = (-1, 0, 1, 1, 2, 3, 4)


class Stream(NamedTuple):
    enrollment: Samples | None
    target: Samples
    other: Samples
    mixture: Samples
    onsets: list[int]  # the first window of each of the target's turns


def _load_speech(speaker: Path) -> Samples:
    """The speech that is not enrolled, the other session's first."""
    first, second, enrollment = (read_audio(speaker / f"{name}.flac") for name in ("test-1", "test-2", "enrol"))
    return np.concatenate([first, second, enrollment[ENROLLMENT_SAMPLES:]])


def _draw_turns(random: np.random.Generator, speech: list[Samples]) -> tuple[Samples, list[int]]:
    """The dry sources (2, samples), and the onsets. The target speaks first, for 4 s."""
    sources = np.zeros((2, STREAM_SAMPLES + 7 * SAMPLE_RATE), np.float32)
    offsets = [0, 0]
    onsets = []
    start, role, length = 2 * WINDOW_SAMPLES, 0, 4 * SAMPLE_RATE
    while start < STREAM_SAMPLES:
        turn = speech[role].take(offsets[role] + np.arange(length), mode="wrap")
        sources[role, start : start + length] += create_fade(length) * turn
        if role == 0:
            onsets.append(start // WINDOW_SAMPLES)
        offsets[role] += length
        is_same_role = random.random() < 0.25
        start += length + WINDOW_SAMPLES * (4 if is_same_role else int(random.choice(GAP_WINDOWS)))
        role, length = role if is_same_role else 1 - role, int(random.choice(TURN_SECONDS) * SAMPLE_RATE)
    return sources[:, :STREAM_SAMPLES], onsets


def build_stream(condition: str, corpus: Path, speakers: list[Path], index: int) -> Stream:
    random = np.random.default_rng(index)
    dry, onsets = _draw_turns(random, [_load_speech(speakers[index]), _load_speech(find_colleague(speakers, index, 3))])
    near, far = ROOM_PAIRS[index % len(ROOM_PAIRS)]
    enrollment = read_audio(speakers[index] / "enrol.flac")[:ENROLLMENT_SAMPLES]
    enrollment = enrollment if condition in ("new-room", "alone") else apply_room(enrollment, corpus, near)
    target, other = apply_room(dry[0], corpus, near), apply_room(dry[1], corpus, far)
    if condition == "telephone":
        enrollment, target, other = map(apply_telephone, (enrollment, target, other))
    target = set_level(target, 10 * np.log10(np.mean(dry[0] != 0)))
    other = set_level(
        other, {"unenrolled": -10, "alone": -120}.get(condition, -6) + 10 * np.log10(np.mean(dry[1] != 0))
    )
    if condition == "noisy":
        noise = read_audio(corpus / "noise/calls/demand.opus")
        other = other + set_level(noise.take(7 * SAMPLE_RATE * index + np.arange(len(other)), mode="wrap"), -20)
    if condition == "moving":
        moved = apply_room(dry[0], corpus, ROOM_PAIRS[(index + 1) % len(ROOM_PAIRS)][1])
        target = np.r_[target[: STREAM_SAMPLES // 2], 0.5 * target.std() / moved.std() * moved[STREAM_SAMPLES // 2 :]]
    mixture = (target + other + 1e-4 * random.standard_normal(len(target))).astype(np.float32)
    return Stream(None if condition == "unenrolled" else enrollment, target, other, mixture, onsets)


def _score_stream(output: Samples, stream: Stream) -> Scores:
    windows, target, other = (x.reshape(-1, WINDOW_SAMPLES) for x in (output, stream.target, stream.other))
    target_energy, other_energy = np.square(target).sum(1), np.square(other).sum(1)
    is_target = (target_energy > 0.1 * target_energy.mean()) & (other_energy < 0.1 * target_energy)
    is_other = (other_energy > 0.1 * other_energy.mean()) & (target_energy < 0.01 * other_energy)
    is_muted = (windows * target).sum(1) < MUTED_GAIN * target_energy
    is_leaked = np.square(windows).sum(1) > LEAKED_POWER_GAIN * other_energy
    first = [start + is_target[start:][:2].argmax() for start in stream.onsets if is_target[start:][:2].any()]
    has_other = other_energy.sum() > 1e-9 * target_energy.sum()
    return {
        "muted": 100 * is_muted[is_target].mean(),
        "clipped": 100 * is_muted[first].mean(),
        "leaked": 100 * is_leaked[is_other].mean() if has_other else 0.0,
        "gain": compute_si_sdr_gain(output, stream.target, stream.target + stream.other) if has_other else 0.0,
    }


def score_condition(condition: str, corpus: Path, speakers: list[Path], system: System) -> Scores:
    rows = []
    for index in range(len(speakers)):
        stream = build_stream(condition, corpus, speakers, index)
        voice = None if stream.enrollment is None else system.enroll(stream.enrollment, SAMPLE_RATE)
        rows.append(_score_stream(system.separate(stream.mixture, SAMPLE_RATE, voice), stream))
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return means | {"worst": max(row["muted"] for row in rows)}
