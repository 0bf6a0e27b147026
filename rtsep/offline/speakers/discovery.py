"""Find a recording's speakers, learn a voice for each, and give them names."""

import logging
import numbers
from collections.abc import Callable, Iterable, Mapping
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from rtsep.config import create_config
from rtsep.constants import SAMPLE_RATE
from rtsep.enrollment import enroll
from rtsep.errors import RtsepError
from rtsep.offline.speakers.clustering import MAX_SPEAKERS, cluster_windows
from rtsep.offline.speakers.windows import Windows, cut_windows, embed_windows
from rtsep.offline.tracks.estimates import run_engine
from rtsep.samples import Samples
from rtsep.speaker.embedding import pool_embeddings
from rtsep.voices.voice import Voice

ENROLLMENT_WINDOWS = 60  # at most, for each speaker
ENROLLMENT_SHARE = 0.7  # of a speaker's windows, those nearest the centroid; the others may hold overlap
MIN_ENROLLMENT_WINDOWS = 6  # unless the speaker has fewer
MATCHING_SECONDS = 10
MIN_MATCHING_SHARE = 0.25  # of a speaker's energy that a known voice must keep, to name that speaker
MIN_SOLO_SHARE = 0.8  # below it, that speech may hold someone else, and the known voice is used unchanged

_logger = logging.getLogger(__name__)


def validate_speaker_count(speaker_count: int | None) -> None:
    if not (
        speaker_count is None or (isinstance(speaker_count, numbers.Integral) and 1 <= speaker_count <= MAX_SPEAKERS)
    ):
        raise RtsepError(f"speakers must be None or a whole number from 1 to {MAX_SPEAKERS}, not {speaker_count!r}.")


def _select_solo_windows(windows: Windows, speaker_count: int | None) -> list[NDArray[np.int64]]:
    """For each speaker, in the order in which they first speak, the start times of the windows to enrol from."""
    similarities = windows.embeddings @ cluster_windows(windows.embeddings, speaker_count).T
    labels = similarities.argmax(1)
    groups = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        ranked = members[np.argsort(-similarities[members, label])]
        selected = np.sort(ranked[: max(round(ENROLLMENT_SHARE * len(members)), MIN_ENROLLMENT_WINDOWS)])
        first_second = windows.seconds[
            members[similarities[members, label] > similarities[ranked[0], label] / 2].min(initial=selected[0])
        ]
        groups.append((first_second, windows.seconds[selected[:: -(-len(selected) // ENROLLMENT_WINDOWS)]]))
    return [seconds for _, seconds in sorted(groups, key=lambda group: group[0])]


def _measure_kept_share(voice: Voice, speech: Samples) -> float:
    excerpt = speech[: MATCHING_SECONDS * SAMPLE_RATE]
    return float(run_engine(create_config(voice), SAMPLE_RATE, excerpt).var() / excerpt.var())


def _match_known_voices(found: list[tuple[Voice, Samples]], known: Mapping[str, Voice]) -> dict[int, tuple[str, Voice]]:
    """By index into `found`: the known voice's name, and the voice to use. Each name goes to at most one speaker."""
    shares = np.array([[_measure_kept_share(voice, speech) for voice in known.values()] for _, speech in found])
    similarities = [[pool_embeddings([a]) @ pool_embeddings([b]) for b in known.values()] for a, _ in found]
    scores = np.where(shares > MIN_MATCHING_SHARE, 1 + shares + 2 * np.array(similarities), 0)
    matches = {}
    for index, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True):
        name = list(known)[column]
        _logger.debug("%s keeps %.0f%% of speaker %d", name, 100 * shares[index, column], index + 1)
        if scores[index, column] > 0:
            matches[index] = name, found[index][0] if shares[index, column] > MIN_SOLO_SHARE else known[name]
    return matches


def find_speakers(
    read_blocks: Callable[[], Iterable[Samples]],
    sample_rate: int,
    speaker_count: int | None,
    known: Mapping[str, Voice],
) -> dict[str, Voice]:
    """Everyone's voice by name, in the order in which they first speak, and then the known voices that matched nobody.

    read_blocks: starts a pass over the mono recording. It is called twice.
    speaker_count: how many people speak, or None to estimate that.
    """
    windows = embed_windows(read_blocks(), sample_rate)
    groups = _select_solo_windows(windows, speaker_count) if len(windows.seconds) else []
    found = []
    for speech in cut_windows(read_blocks(), sample_rate, groups):
        try:
            found.append((enroll(speech, SAMPLE_RATE), speech))
        except RtsepError as error:
            _logger.debug("A cluster of %.0f s is not a speaker: %s", len(speech) / SAMPLE_RATE, error)
    if not (found or known):
        raise RtsepError(
            "Found no speaker: nobody speaks alone for 2 s or more. Enrol a voice, and give it as a target."
        )
    if speaker_count and len(found) < speaker_count:
        _logger.warning(
            "Only %d of the %d speakers speak alone for long enough to be found.", len(found), speaker_count
        )
    matches = _match_known_voices(found, known) if found and known else {}
    taken_names = {name.casefold() for name in known}
    free_names = (name for number in count(1) if (name := f"speaker-{number}") not in taken_names)
    voices = dict(matches.get(index) or (next(free_names), voice) for index, (voice, _) in enumerate(found))
    return voices | {name: voice for name, voice in known.items() if name not in voices}
