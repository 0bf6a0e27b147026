"""Compare embeddings, without what the cohort's voices have in common or often differ in, such as sex and bandwidth."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtsep.diarization.windows import Windows
from rtsep.native.structs import Floats2
from rtsep.speaker.cohort import load_cohort
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel
from rtsep.speaker.presets import add_preset_embedding, select_speaker_model
from rtsep.tracker.verifier import is_narrowband_voice
from rtsep.voices.voice import Voice

RIDGE = 1.0  # of the whitening, relative to the cohort's mean variance


class MatchThresholds(NamedTuple):
    """Cosines between an enrolled voice and a speaker in another recording."""

    mismatch: float
    match: float


PRETRAINED_THRESHOLDS = MatchThresholds(0.22, 0.38)
BUNDLED_THRESHOLDS = MatchThresholds(0.12, 0.32)


@cache
def _fit_whitening(model: SpeakerModel) -> tuple[Floats2, Floats2]:
    """The cohort's wideband and narrowband means (2, size), and the matrix (size, size)."""
    cohort = np.array(load_cohort(model))
    means = cohort.mean(1)
    deviations = (cohort - means[:, None]).reshape(-1, model.size)
    variances, vectors = np.linalg.eigh(deviations.T @ deviations)
    return means, vectors / np.sqrt(variances / variances.mean() + RIDGE)


def whiten_embeddings(embeddings: Floats2, is_narrowband: ArrayLike, model: SpeakerModel) -> Floats2:
    """(..., size), of unit length."""
    means, matrix = _fit_whitening(model)
    return normalize_embedding((normalize_embedding(embeddings) - means[np.asarray(is_narrowband, int)]) @ matrix)


def score_matches(groups: Sequence[Windows], voice: Voice, model: SpeakerModel) -> list[float]:
    """For each group of one speaker's windows: over 1 if that is `voice`, and under 0 if it is someone else.

    A voice that `model` has not enrolled is compared by the bundled encoder. One with no embedding scores 0.
    """
    model = select_speaker_model(voice, model)
    if (enrolled_sum := model.get_enrolled_sum(add_preset_embedding(voice, model))) is None:
        return [0.0] * len(groups)
    enrolled = whiten_embeddings(enrolled_sum, is_narrowband_voice(voice), model)
    field = "embedding" if model.is_pretrained else "encoder_embedding"
    mismatch, match = PRETRAINED_THRESHOLDS if model.is_pretrained else BUNDLED_THRESHOLDS
    speakers = (
        whiten_embeddings(group["seconds"] @ group[field], group["is_narrowband"].mean() > 0.5, model)
        for group in groups
    )
    return [(float(speaker @ enrolled) - mismatch) / (match - mismatch) for speaker in speakers]
