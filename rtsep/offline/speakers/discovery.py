"""Find a recording's speakers, learn a voice for each, and give them names."""

import logging
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from rtsep.constants import FRAMES_PER_SECOND, MAX_SPEAKERS, REFINER_BIN_COUNT, SAMPLE_RATE
from rtsep.enrollment.recordings import enroll
from rtsep.errors import RtsepError
from rtsep.native.structs import Floats2
from rtsep.offline.speakers.clustering import compute_speaker_cosines
from rtsep.offline.speakers.similarity import score_matches
from rtsep.offline.speakers.windows import Windows, cut_windows, embed_windows
from rtsep.offline.tracks.identity import RecordingIdentity
from rtsep.offline.tracks.steps import StepGrid, analyze_steps
from rtsep.samples import Samples
from rtsep.speaker.model_files import BUNDLED
from rtsep.speaker.models import SpeakerModel
from rtsep.voices.voice import Voice

type ReadBlocks = Callable[[], Iterable[Samples]]

ENROLLMENT_WINDOWS = 50  # at most, for each speaker
ENROLLMENT_SHARE = 0.7  # of a speaker's windows, those nearest the centroid; the others may hold overlap
MIN_ENROLLMENT_WINDOWS = 6  # unless the speaker has fewer

_logger = logging.getLogger(__name__)


class Speakers(NamedTuple):
    voices: dict[str, Voice]  # by name, in the order in which they first speak
    identity: RecordingIdentity


def validate_speaker_count(speaker_count: int | None) -> None:
    if not (
        speaker_count is None or (isinstance(speaker_count, numbers.Integral) and 1 <= speaker_count <= MAX_SPEAKERS)
    ):
        raise RtsepError(f"speakers must be None or a whole number from 1 to {MAX_SPEAKERS}, not {speaker_count!r}.")


def _select_solo_windows(windows: Windows, cosines: Floats2) -> dict[int, Windows]:
    """The windows to enrol from, by column of cosines (windows, speakers), in order of first speech."""
    labels = cosines.argmax(1)
    groups = []
    for label in np.unique(labels).tolist():
        members = np.flatnonzero(labels == label)
        ranked = members[np.argsort(-cosines[members, label])]
        selected = np.sort(ranked[: max(round(ENROLLMENT_SHARE * len(members)), MIN_ENROLLMENT_WINDOWS)])
        first_index = members[cosines[members, label] > cosines[ranked[0], label] / 2].min(initial=selected[0])
        groups.append((first_index, label, windows[selected[:: -(-len(selected) // ENROLLMENT_WINDOWS)]]))
    return {label: group for _, label, group in sorted(groups)}


def _learn_voice(speech: Samples, windows: Windows, model: SpeakerModel) -> Voice:
    voice = enroll(speech, SAMPLE_RATE, speaker_model=BUNDLED)
    if not model.is_pretrained:
        return voice
    frame_sum = FRAMES_PER_SECOND * windows["seconds"] @ windows["embedding"]
    return replace(voice, pretrained_embeddings=model.extend_embeddings(None, frame_sum))


def _is_overlap(scores: Floats2) -> bool:
    """Whether the only cluster matches one known voice and resembles another, as when they always speak at once."""
    return scores.shape[1] == 1 and bool((scores > 1).any() and (scores > 0).sum() > 1)


def _name_speakers(scores: Floats2, known: Mapping[str, Voice]) -> list[str]:
    """Each known voice names at most one speaker, who must match it. scores: (known voices, speakers)."""
    pairs = zip(*linear_sum_assignment(np.where(scores > 1, scores, 0), maximize=True), strict=True)
    matches = {column: list(known)[row] for row, column in pairs if scores[row, column] > 1}
    for name, row in zip(known, scores, strict=True):
        _logger.debug("%s scores %s, where over 1 is a match", name, row.round(2))
        if name not in matches.values():
            _logger.warning("%s matches no speaker in the recording, and gets an empty track.", name)
    taken_names = {name.casefold() for name in known}
    free_names = (name for number in count(1) if (name := f"speaker-{number}") not in taken_names)
    return [matches.get(index) or next(free_names) for index in range(scores.shape[1])]


def find_speakers(
    read_blocks: ReadBlocks,
    sample_rate: int,
    model: SpeakerModel,
    speaker_count: int | None,
    known: Mapping[str, Voice],
    worker_count: int,
) -> Speakers | None:
    """None if nobody speaks alone for long enough.

    read_blocks: starts a pass over the mono recording. It is called twice.
    speaker_count: how many people speak, or None to estimate that.
    """
    windows = embed_windows(read_blocks(), sample_rate, model, worker_count)
    if not len(windows):
        return None
    cosines = compute_speaker_cosines(windows, model, speaker_count)
    groups = _select_solo_windows(windows, cosines)
    voices = {}
    log_powers = []
    for label, speech in zip(groups, cut_windows(read_blocks(), sample_rate, list(groups.values())), strict=True):
        try:
            voices[label] = _learn_voice(speech, groups[label], model)
        except RtsepError as error:
            _logger.debug("A cluster of %.0f s is not a speaker: %s", len(speech) / SAMPLE_RATE, error)
        else:
            features = analyze_steps(speech, StepGrid(len(speech), SAMPLE_RATE))
            log_powers.append(features.log_powers[features.is_active].reshape(-1, REFINER_BIN_COUNT))
    if not voices:
        return None
    found_groups = [groups[label] for label in voices]
    scores = np.array([score_matches(found_groups, voice, model) for voice in known.values()]).reshape(-1, len(voices))
    if _is_overlap(scores):
        return None
    if speaker_count and len(voices) < speaker_count:
        _logger.warning(
            "Only %d of the %d speakers speak alone for long enough to be found.", len(voices), speaker_count
        )
    step_cosines = np.zeros((len(voices), windows["end"][-1]), np.float32)
    for window, row in zip(windows, cosines[:, list(voices)], strict=True):
        step_cosines[:, window["start"] : window["end"]] = row[:, None]
    names = _name_speakers(scores, known)
    return Speakers(dict(zip(names, voices.values(), strict=True)), RecordingIdentity(log_powers, step_cosines))
