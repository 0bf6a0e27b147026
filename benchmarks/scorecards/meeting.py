"""A real meeting: enrol each talker from one 30 s excerpt, and keep them in the other.

It counts the audible quarter-seconds in which one person speaks alone, by the meeting's own annotation.
"""

from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.scorecards.streams import LEAKED_POWER_GAIN, MUTED_GAIN, Scores, System, read_audio
from rtsep.constants import SAMPLE_RATE

EXCERPT_SAMPLES = 30 * SAMPLE_RATE
WINDOW_SAMPLES = SAMPLE_RATE // 4

type Masks = dict[tuple[str, str], NDArray[np.bool]]


def read_solo_masks(path: Path) -> Masks:
    """By excerpt and speaker: whether they alone speak, in each sample."""
    masks: Masks = defaultdict(lambda: np.zeros(EXCERPT_SAMPLES, bool))
    for _, excerpt, _, start, duration, _, _, speaker, *_ in map(str.split, path.read_text().splitlines()):
        end_seconds = float(start) + float(duration)
        masks[excerpt, speaker][int(float(start) * SAMPLE_RATE) : int(end_seconds * SAMPLE_RATE)] = True
    return {
        key: mask & (sum(other for other_key, other in masks.items() if other_key[0] == key[0]) == 1)
        for key, mask in masks.items()
    }


def score_meeting(directory: Path, system: System) -> Scores:
    masks = read_solo_masks(directory / "turns.rttm")
    is_muted: list[bool] = []
    is_leaked: list[bool] = []
    for (first, speaker), (second, second_speaker) in permutations(masks, 2):
        if speaker != second_speaker:
            continue
        enrollment, audio = (read_audio(directory / f"{name}.flac")[:EXCERPT_SAMPLES] for name in (first, second))
        output = system.separate(audio, SAMPLE_RATE, system.enroll(enrollment[masks[first, speaker]], SAMPLE_RATE))
        energy, output_energy = (np.square(x).reshape(-1, WINDOW_SAMPLES).sum(1) for x in (audio, output))
        for (excerpt, talker), mask in masks.items():
            if excerpt == second and (is_solo := np.all(mask.reshape(-1, WINDOW_SAMPLES), 1)).any():
                gains = (output_energy / energy)[is_solo & (energy > 0.1 * energy[is_solo].mean())]
                if talker == speaker:
                    is_muted.extend(gains < MUTED_GAIN**2)
                else:
                    is_leaked.extend(gains > LEAKED_POWER_GAIN)
    return {"windows": len(is_muted), "muted": sum(is_muted), "leaked": sum(is_leaked)}
