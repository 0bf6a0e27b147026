"""Adapt known voices to a chunk of a recording, and learn those of its unknown talkers, from a first separation."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from rtsep.enrollment.recordings import enroll
from rtsep.errors import RtsepError
from rtsep.offline.speakers.clustering import compute_speaker_cosines
from rtsep.offline.speakers.similarity import score_matches
from rtsep.offline.speakers.windows import Windows, embed_steps, mask_windows
from rtsep.offline.tracks.steps import StepGrid, analyze_steps
from rtsep.samples import Samples
from rtsep.speaker.model_files import BUNDLED
from rtsep.speaker.models import SpeakerModel
from rtsep.voices.voice import Voice

MAX_UNKNOWN_TALKERS = 2  # each costs a run of the engine
# A speaker who scores this far under a voice's best match is someone else
OWN_SOURCE_DEFICIT = 1.5  # if they are in that voice's estimate
OTHER_SOURCE_DEFICIT = 0.7
# For a voice's best match within its own estimate; for others it is 0. A room or an overlap can bring a target under 0.
MIN_BEST_SCORE = -0.5

_logger = logging.getLogger(__name__)


def _learn_voice(parts: list[Samples], sample_rate: int, voice: Voice | None) -> Voice | None:
    """`voice` extended with `parts`, or a new voice. None if they are too short, or are not one person's speech."""
    with suppress(RtsepError):
        return enroll(np.concatenate(parts), sample_rate, extend=voice, speaker_model=BUNDLED) if parts else None
    return None


def _divide_source(source: Samples, sample_rate: int, model: SpeakerModel) -> Iterator[tuple[Windows, Samples]]:
    """Each speaker's windows, and the source without the other speakers' windows."""
    if not len(source):
        return
    grid = StepGrid(len(source), sample_rate)
    windows = embed_steps(analyze_steps(source, grid), slice(None), model)
    if len(windows):
        labels = compute_speaker_cosines(windows, model).argmax(1)
        for label in np.unique(labels):
            yield (
                windows[labels == label],
                source[grid.expand_mask(~mask_windows(windows[labels != label], grid.count))],
            )


def adapt_voices(
    voices: Sequence[Voice], sources: Sequence[Samples], sample_rate: int, model: SpeakerModel
) -> list[Voice]:
    """The adapted `voices`, and then the unknown talkers'. sources: each voice's estimate, and last the residual.

    A speaker in a voice's estimate extends that voice unless they are someone else. One in another source must match.
    """
    speakers = [(index, *part) for index, x in enumerate(sources) for part in _divide_source(x, sample_rate, model)]
    if not speakers:
        return list(voices)
    indices, groups, parts = zip(*speakers, strict=True)
    scores = np.array([score_matches(groups, voice, model) for voice in voices]).T
    _logger.debug("The speakers in sources %s score %s", indices, scores.round(2).tolist())
    is_own = np.equal.outer(indices, range(len(voices)))
    deficits = scores.max(0) - scores
    is_possible = scores >= MIN_BEST_SCORE * (is_own & (deficits == 0))
    is_possible &= deficits < np.where(is_own, OWN_SOURCE_DEFICIT, OTHER_SOURCE_DEFICIT)
    known_speech: list[list[Samples]] = [[] for _ in voices]
    unknown_speech = []
    for speech, row in zip(parts, np.where(is_possible, scores + is_own, -1), strict=True):
        if row.max() >= 1:
            known_speech[row.argmax()].append(speech)
        elif row.max() < 0:
            unknown_speech.append(speech)
    adapted = [_learn_voice(own, sample_rate, voice) or voice for own, voice in zip(known_speech, voices, strict=True)]
    unknown = (_learn_voice([speech], sample_rate, None) for speech in unknown_speech[:MAX_UNKNOWN_TALKERS])
    return [*adapted, *filter(None, unknown)]
