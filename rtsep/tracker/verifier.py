"""With an enrolled target: the log odds that each recent window is theirs.

A window is compared with the enrolment, and with the stream's other windows, which share its microphone and room. A
logistic regression weighs those scores. The talker's position only pools windows: as a term of its own, it would make
a target who has moved into another talker.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from rtsep.dsp.bandwidth import HIGH_CUT_RATIO, PROBE_BINS
from rtsep.native.matrices import multiply_matrices
from rtsep.native.structs import Floats, Floats2
from rtsep.speaker.cohort import load_cohort, score_cohort
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel
from rtsep.speaker.presets import add_preset_embedding
from rtsep.tracker.calibration import load_calibration
from rtsep.tracker.history import Records
from rtsep.voices.voice import Voice

TERM_COUNT = 22
VOICE_HIGH_CUT_RATIO = 3 * HIGH_CUT_RATIO  # a voice's means keep some of their wideband prior
# The log affinity of two windows is a weighted sum of three similarities.
AFFINITY_WEIGHTS = (18.0, 6.0, 0.7)  # of the embeddings over their cohort scores; of the positions; of the levels
AFFINITY_BIAS = -4.2
NEIGHBOR_WEIGHT = 3.0  # in seconds: that of all a window's neighbours together
# A pooled window is provisionally the target's if it scores over MIN_SCORE, and within SCORE_MARGIN of the best.
MIN_SCORE = 0.1
SCORE_MARGIN = 0.2
KEPT_MARGINS = (0.4, 0.1)  # more for wideband speech that was kept: with the bundled model; a pretrained one
KEPT_RELEVANCE = 100.0  # the affinity of a few windows of one talker
PROPAGATION_STEP_COUNT = 8
SCORE_SLOPE = 25.0
ENROLLMENT_WEIGHT = 2.0  # in seconds, within the target's centroid


def is_narrowband_voice(voice: Voice) -> bool:
    mean_power = voice.weights @ np.exp(voice.means, dtype=np.float64)
    inside, above = (mean_power[first:end].mean() for first, end in PROBE_BINS[2:])
    return bool(above < VOICE_HIGH_CUT_RATIO * inside)


def _compute_cosines(vectors: Floats2) -> Floats2:
    return multiply_matrices(vectors, vectors.T)


def _sum_embeddings(weights: Floats2, cosines: Floats2) -> tuple[Floats, Floats]:
    """For each row's weighted sum of the embeddings: its dot product with that row's own, and its squared norm."""
    products = multiply_matrices(weights, cosines)
    return products.diagonal(), (products * weights).sum(1)


def _propagate_kept_shares(kept_shares: Floats, affinity: Floats2) -> Floats:
    """Raise each window's share to that of the earlier windows that sound like it.

    A target whose microphone or room has changed is often kept for a second or two, and then less and less.
    """
    earlier = np.tril(affinity)
    earlier /= earlier.sum(1, keepdims=True) + KEPT_RELEVANCE
    shares = kept_shares
    for _ in range(PROPAGATION_STEP_COUNT):
        shares = np.maximum(kept_shares, earlier @ shares)
    return shares


def _saturate[Values: (float, Floats)](seconds: Values, half_seconds: float) -> Values:
    return seconds / (seconds + half_seconds)


class Verifier:
    def __init__(self, target: Voice, others: Sequence[Voice], model: SpeakerModel) -> None:
        """A target with no embedding is judged by the share of each window that the gate's voice stage keeps."""
        target_sum, *other_sums = (model.get_enrolled_sum(add_preset_embedding(x, model)) for x in (target, *others))
        self.kind = "spectral" if target_sum is None else "enrolled"
        self._enrolled = np.zeros(model.size, np.float32) if target_sum is None else normalize_embedding(target_sum)
        self._rivals = np.array([self._enrolled, *(normalize_embedding(x) for x in other_sums if x is not None)])
        self._kept_margin = KEPT_MARGINS[model.is_pretrained]
        self._is_narrowband = is_narrowband_voice(target)
        self._cohort_score = score_cohort(load_cohort(model)[self._is_narrowband], self._enrolled)
        self._calibration = load_calibration(model, self.kind, TERM_COUNT)

    def compute_terms(self, records: Records) -> NDArray[np.float64]:
        """(windows, TERM_COUNT): the calibration's inputs."""
        seconds, levels, cohort_scores = records["seconds"], records["level"], records["cohort_score"]
        embeddings = np.ascontiguousarray(records["embedding"])
        cosines, positions = _compute_cosines(embeddings), _compute_cosines(records["position"])
        is_disjoint = records["number"] < records["first_number"][:, None]
        is_disjoint |= is_disjoint.T
        weights = seconds**2 * records["window_speech"] + 1e-6
        enrolled_cosines = embeddings @ self._enrolled
        scores = enrolled_cosines - cohort_scores if self.kind == "enrolled" else 0.5 * records["kept_share"] - 0.15

        # Pool each window with its nearest neighbours, and split the windows softly into the target's and the others'.
        similarities = cosines - (cohort_scores + cohort_scores[:, None]) / 2, positions, -abs(levels - levels[:, None])
        log_affinity = sum(weight * x for weight, x in zip(AFFINITY_WEIGHTS, similarities, strict=True))
        affinity = is_disjoint * np.exp(log_affinity + AFFINITY_BIAS) * weights
        pooling = np.diag(seconds) + NEIGHBOR_WEIGHT * affinity / (affinity.sum(1, keepdims=True) + 1)
        pooled_scores = pooling @ scores / np.sqrt(_sum_embeddings(pooling, cosines)[1] + 1e-6)
        best_score = np.average(pooled_scores, weights=np.exp(12 * pooled_scores) * weights)
        kept_shares = _propagate_kept_shares(records["kept_share"], affinity)
        margins = SCORE_MARGIN + self._kept_margin * expit(12 * (kept_shares - 0.7)) * ~records["is_narrowband"]
        target_weights = weights * expit(SCORE_SLOPE * (pooled_scores - np.maximum(best_score - margins, MIN_SCORE)))
        other_weights = weights - target_weights

        # Compare each window with the two centroids of the windows that do not overlap it.
        target_rows, other_rows = is_disjoint * target_weights, is_disjoint * other_weights
        products, squares = _sum_embeddings(target_rows, cosines)
        squares += ENROLLMENT_WEIGHT * (2 * target_rows @ enrolled_cosines + ENROLLMENT_WEIGHT)
        target_cosines = (products + ENROLLMENT_WEIGHT * enrolled_cosines) / np.sqrt(squares.clip(1e-6))
        products, squares = _sum_embeddings(other_rows, cosines)
        other_cosines = products / np.sqrt(squares + 1e-6)
        target_seconds, other_seconds = target_rows.sum(1), other_rows.sum(1)
        target_evidence = _saturate(float(target_weights.sum()), 6)
        evidence = _saturate(float(weights.sum()), 3)
        terms = [
            scores,
            scores * seconds,
            pooled_scores,
            evidence * (pooled_scores - best_score),
            evidence * best_score,
            target_evidence * _saturate(other_seconds, 6) * (target_cosines - other_cosines),
            multiply_matrices(embeddings, self._rivals.T).max(1) - enrolled_cosines,
            kept_shares,
            records["window_speech"],
            records["is_narrowband"],
            records["is_narrowband"] != self._is_narrowband,
            self._cohort_score,
            evidence,
            target_evidence,
            seconds,
        ]
        for class_weights, class_cosines, class_seconds in (
            (target_weights, target_cosines, target_seconds),
            (other_weights, other_cosines, other_seconds),
        ):
            known = _saturate(class_seconds, 1)
            level_distances = abs(levels - class_weights @ levels / (class_weights.sum() + 1e-9)).clip(max=3)
            terms += [known, known * (class_cosines - cohort_scores), known * level_distances]
        columns = np.ones((len(records), TERM_COUNT))  # the last one is the bias
        for index, term in enumerate(terms):
            columns[:, index] = term
        return columns

    def compute_log_odds(self, records: Records) -> NDArray[np.float64]:
        return self.compute_terms(records) @ self._calibration
