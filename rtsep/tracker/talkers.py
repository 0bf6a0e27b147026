"""With no enrolment: the talkers of the stream, and the odds that each of them is to be kept.

The caller is the talker with the highest score, level + DURATION_WEIGHT · log(recent seconds of speech), in nats. The
choice is soft and is revised with every segment. A talker is removed to the extent that they are probably not the
caller, have another voice than the caller, and are further away.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from rtsep.native.matrices import multiply_matrices
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel
from rtsep.tracker.calibration import load_calibration
from rtsep.tracker.history import SEGMENT_SECONDS, TALKER_COUNT, Records

type Array = NDArray[np.floating]

PAIR_TERM_COUNT = 4
# The score
DURATION_WEIGHT = 1.5
SCORE_SCALE = 2.0  # log odds of being the caller, for each nat of score
MEMORY_SECONDS = 25.0  # of anyone's speech, in which a talker's seconds decay to 1 / e
MAX_SCORED_SECONDS = 10.0  # so that someone who talks on and on does not outscore a much nearer caller
TURN_SECONDS = 0.6  # credited for each return after another talker: short answers add up
WHISPER_NATS = 2.5  # a whisper is this much quieter than voiced speech from the same distance
# Removal
DISTANT_NATS = 1.3  # 5.6 dB: a talker this far under the caller is further away with probability 1/2
# It rises while only quieter talkers speak, so that a loud greeting or bystander does not leave the caller muted.
ABSENCE_SECONDS = (0.0, 2.0)
ABSENCE_NATS = (0.0, 0.8)  # to 9.1 dB
MIN_CALLER_SECONDS = 1.15  # a caller who has said this much is trusted with probability 1/2
SAME_VOICE_PRIOR = -2.5  # the log odds that a distant talker is the caller at a lower gain
# Levels and assignment
SPEECH_PROBABILITIES = (0.5, 0.8)  # between these, a window comes to count as speech
LEVEL_VARIANCE = 0.3  # of the level of one second of a talker's speech
LEVEL_SEGMENTS = 2  # a window's level is that of its last ones, which follow a change of talker sooner
# A window whose level steps by more than this may hold two talkers, and hardly counts towards either's voice.
MAX_STEP_NATS = 1.2
UNSTEADY_WEIGHT = 0.1
SAME_TALKER_LOG_ODDS = 1.5  # that a window has the same talker as the one before it
NEW_TALKER_LOG_ODDS = -1.0
MAX_VOICE_LOG_ODDS = 0.5  # one voice at two levels may be two talkers; two voices that merge cannot be parted again
MAX_VOICE_SECONDS = 8.0  # a talker's voice and level follow about this much of their speech
CALLER_CHANGE_RATIO = 3.0  # of two talkers' probabilities, before the refiner's voice changes


def compute_pair_terms(cosines: Array, cohort_scores: Array, seconds: Array, other_seconds: Array) -> Array:
    """(…, PAIR_TERM_COUNT): the calibration's inputs for whether two stretches of one stream have the same voice."""
    reliability = np.sqrt(seconds / (seconds + 1) * other_seconds / (other_seconds + 1))
    score = cosines - cohort_scores
    return np.stack(np.broadcast_arrays(score, reliability, score * reliability, reliability**2), -1)


class Talkers:
    def __init__(self, model: SpeakerModel) -> None:
        self.caller_index = 0
        self.caller_number = 0  # counts the changes of caller
        self._calibration = load_calibration(model, "pair", PAIR_TERM_COUNT)
        self._previous_index = -1
        self._previous_number = -1
        # Each talker's means, over at most MAX_VOICE_SECONDS
        self._voice_seconds = np.zeros(TALKER_COUNT)
        self._embeddings = np.zeros((TALKER_COUNT, model.size), np.float32)
        self._cohort_scores = np.zeros(TALKER_COUNT)
        self._powers = np.zeros(TALKER_COUNT)
        self._recent_seconds = np.zeros(TALKER_COUNT)
        self._absent_seconds = np.zeros(TALKER_COUNT)  # of quieter talkers' speech, with none as loud between

    @property
    def caller_power(self) -> float:
        return float(self._powers[self.caller_index])

    def _get_levels(self) -> Array:
        return np.log(self._powers + 1e-300)

    def _compute_caller_probabilities(self) -> tuple[Array, Array]:
        """Each talker's probability of being the caller, and that of having said enough to judge others by."""
        levels = self._get_levels()
        is_same = expit(self._compare_voices()) * np.exp(-((levels - levels[:, None]) ** 2) / 2)
        np.fill_diagonal(is_same, 1)  # one person can be split into several talkers, whose seconds then add up
        seconds = (is_same @ self._recent_seconds).clip(1e-9, MAX_SCORED_SECONDS)
        is_trusted = expit(4 * (seconds - MIN_CALLER_SECONDS))
        scores = levels + DURATION_WEIGHT * np.log(seconds)
        return softmax(SCORE_SCALE * scores + np.log(is_trusted * self._recent_seconds / seconds + 1e-300)), is_trusted

    def _compare_voices(self) -> Array:
        """(talkers, talkers): the log-likelihood ratio that two have the same voice."""
        voices = normalize_embedding(self._embeddings)
        seconds = self._voice_seconds
        cohort_scores = (self._cohort_scores + self._cohort_scores[:, None]) / 2
        terms = compute_pair_terms(multiply_matrices(voices, voices.T), cohort_scores, seconds, seconds[:, None])
        return terms @ self._calibration

    def _assign_window(self, record: Records, level: float) -> Array:
        """The probability of each talker, and last that of a new one."""
        seconds = self._voice_seconds
        cosines = normalize_embedding(self._embeddings) @ record["embedding"]
        terms = compute_pair_terms(
            cosines, (self._cohort_scores + record["cohort_score"]) / 2, seconds, record["seconds"]
        )
        variance = LEVEL_VARIANCE * (1 / record["seconds"] + 1 / (seconds + SEGMENT_SECONDS))
        logits = np.minimum(terms @ self._calibration, MAX_VOICE_LOG_ODDS) - (level - self._get_levels()) ** 2 / (
            2 * variance
        )
        if record["number"] == self._previous_number + 1:
            logits[self._previous_index] += SAME_TALKER_LOG_ODDS
        return softmax(np.r_[logits, NEW_TALKER_LOG_ODDS])

    def add_window(self, records: Records) -> None:
        """Give the last record's window to a talker, if it is speech, and write its `talkers`."""
        record = records[-1]
        seconds = SEGMENT_SECONDS * float(np.interp(record["window_speech"], SPEECH_PROBABILITIES, (0, 1)))
        if seconds <= 0:
            return
        powers = records["power"][records["number"] >= record["first_number"]]
        level = math.log(powers[-LEVEL_SEGMENTS:].mean()) + WHISPER_NATS * float(record["whisper"])
        is_steady = abs(math.log(powers[-LEVEL_SEGMENTS:].mean() / powers[:LEVEL_SEGMENTS].mean())) < MAX_STEP_NATS
        probabilities = self._assign_window(record, level)
        index = int(probabilities.argmax())
        if index == TALKER_COUNT:
            is_protected = (np.arange(TALKER_COUNT) == self.caller_index) & (self._recent_seconds > 0)
            index = int(np.where(is_protected, np.inf, self._recent_seconds).argmin())
            self._voice_seconds[index] = self._recent_seconds[index] = records["talkers"][:, index] = 0
            probabilities[index] = probabilities[-1]
        record["talkers"] = probabilities[:-1] / probabilities[:-1].sum()
        is_return = index != self._previous_index and self._voice_seconds[index] > 0 and record["seconds"] < 1
        self._recent_seconds *= math.exp(-seconds / MEMORY_SECONDS)
        self._recent_seconds[index] += seconds * (1 + is_return * TURN_SECONDS / SEGMENT_SECONDS)
        weight = seconds * (1 if is_steady else UNSTEADY_WEIGHT)
        self._voice_seconds[index] = min(self._voice_seconds[index] + weight, MAX_VOICE_SECONDS)
        rate = weight / self._voice_seconds[index]
        self._embeddings[index] += rate * (record["embedding"] - self._embeddings[index])
        self._cohort_scores[index] += rate * (record["cohort_score"] - self._cohort_scores[index])
        self._powers[index] = (1 - rate) * self._powers[index] + rate * math.exp(level)
        levels = self._get_levels()
        self._absent_seconds = (levels - levels[index] > DISTANT_NATS / 2) * (self._absent_seconds + seconds)
        self._previous_index = index
        self._previous_number = int(record["number"])
        self._revise_caller()

    def _revise_caller(self) -> None:
        probabilities = self._compute_caller_probabilities()[0]
        index = int(probabilities.argmax())
        if probabilities[index] > CALLER_CHANGE_RATIO * probabilities[self.caller_index]:
            is_distant = np.ptp(self._get_levels()[[index, self.caller_index]]) > DISTANT_NATS
            log_odds = self._compare_voices()[index, self.caller_index] + is_distant * SAME_VOICE_PRIOR
            self.caller_number += int(log_odds < 0)
            self.caller_index = index

    def is_caller(self, record: Records) -> bool:
        """Whether the window has the caller's voice."""
        is_same = self._compare_voices()[self.caller_index] + SAME_VOICE_PRIOR > 0
        is_same[self.caller_index] = True
        return bool(record["talkers"] @ is_same > 0.5)

    def find_caller_segments(self, records: Records) -> NDArray[np.bool]:
        """Those that are near enough, and lie in one of the caller's windows."""
        windows = records[np.array([self.is_caller(record) for record in records], bool)]
        numbers = records["number"][:, None]
        is_covered = ((windows["first_number"] <= numbers) & (numbers <= windows["number"])).any(1)
        return is_covered & (records["power"] > math.exp(-1.5 * DISTANT_NATS) * self.caller_power)

    def compute_log_odds(self, records: Records) -> Array:
        """That each window is to be kept. It is 0 for a window that is not speech."""
        levels = self._get_levels()
        variance = LEVEL_VARIANCE / (self._voice_seconds + SEGMENT_SECONDS)
        margins = DISTANT_NATS + np.interp(self._absent_seconds, ABSENCE_SECONDS, ABSENCE_NATS)
        is_further = expit(2 * (levels - levels[:, None] - margins) / np.sqrt(variance + variance[:, None]))
        is_different = expit(-self._compare_voices() - SAME_VOICE_PRIOR) * (1 - np.eye(TALKER_COUNT))
        probabilities, is_trusted = self._compute_caller_probabilities()
        removal = records["talkers"] @ ((is_further * is_different) @ (is_trusted * probabilities))
        return records["talkers"].any(1) * np.log((1.001 - removal) / (removal + 0.001))
