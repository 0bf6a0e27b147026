"""Compare a speaker model's embeddings, less what the cohort's voices have in common."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtsep.constants import EMBEDDING_PART_SIZE
from rtsep.native.structs import Floats2
from rtsep.offline.speakers.windows import Windows
from rtsep.speaker.cohort import load_cohort
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel
from rtsep.speaker.presets import add_preset_embedding, select_speaker_model
from rtsep.tracker.verifier import is_narrowband_voice
from rtsep.voices.voice import Voice

RIDGE = 1.0  # of the whitening, relative to the cohort's mean variance
SUPERVECTOR_WEIGHT = 0.5  # within one recording: that part of the bundled embedding also describes the room


class Thresholds(NamedTuple):
    window_distance: float  # the mean cosine distance within a cluster
    same_speaker: float  # the mean cosine between two clusters, relative to those within them
    # Cosines between an enrolled voice and a speaker in another recording
    mismatch: float
    match: float


def get_thresholds(model: SpeakerModel, is_narrowband: bool = False) -> Thresholds:
    """A telephone line makes two voices more similar to the pretrained model."""
    if model.is_pretrained:
        return Thresholds(0.7, 0.58 if is_narrowband else 0.52, 0.22, 0.44)
    return Thresholds(0.5, 0.65, 0.1, 0.32)


@cache
def _fit_whitening(model: SpeakerModel) -> tuple[Floats2, Floats2]:
    """The cohort's wideband and narrowband means (2, size), and the matrix (size, size)."""
    cohort = np.array(load_cohort(model))
    means = cohort.mean(1)
    deviations = (cohort - means[:, None]).reshape(-1, model.size)
    variances, vectors = np.linalg.eigh(deviations.T @ deviations)
    return means, vectors / np.sqrt(variances / variances.mean() + RIDGE)


def _whiten_embeddings(embeddings: Floats2, is_narrowband: ArrayLike, model: SpeakerModel) -> Floats2:
    """(..., size), of unit length."""
    means, matrix = _fit_whitening(model)
    return normalize_embedding((normalize_embedding(embeddings) - means[np.asarray(is_narrowband, int)]) @ matrix)


def project_windows(windows: Windows, model: SpeakerModel) -> Floats2:
    """(windows, size): unit-length vectors whose cosines compare the speakers of one recording."""
    if model.is_pretrained:
        return _whiten_embeddings(windows["embedding"], windows["is_narrowband"], model)
    deviations = windows["embedding"] - _fit_whitening(model)[0][windows["is_narrowband"].astype(int)]
    deviations[:, EMBEDDING_PART_SIZE:] *= SUPERVECTOR_WEIGHT
    return normalize_embedding(deviations)


def score_matches(groups: Sequence[Windows], voice: Voice, model: SpeakerModel) -> list[float]:
    """For each group of one speaker's windows: over 1 if that is `voice`, and under 0 if it is someone else.

    A voice that `model` has not enrolled is compared by the bundled encoder. One with no embedding scores 0.
    """
    model = select_speaker_model(voice, model)
    if (enrolled_sum := model.get_enrolled_sum(add_preset_embedding(voice, model))) is None:
        return [0.0] * len(groups)
    enrolled = _whiten_embeddings(enrolled_sum, is_narrowband_voice(voice), model)
    field = "embedding" if model.is_pretrained else "encoder_embedding"
    *_, mismatch, match = get_thresholds(model)
    speakers = (
        _whiten_embeddings(group["seconds"] @ group[field], group["is_narrowband"].mean() > 0.5, model)
        for group in groups
    )
    return [(float(speaker @ enrolled) - mismatch) / (match - mismatch) for speaker in speakers]
