"""With no enrolment: the talkers of the stream, and the odds that each of them is to be kept.

The caller is the talker with the highest score, level + DURATION_WEIGHT · log(recent seconds of speech), in nats. The
choice is soft and is revised with every segment. A talker is removed to the extent that they are probably not the
caller, have another voice than the caller, and are further away.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel
from rtsep.tracker.calibration import load_calibration
from rtsep.tracker.history import SEGMENT_SECONDS, TALKER_COUNT, Records

type Array = NDArray[np.floating]

PAIR_TERM_COUNT = 5
# The score
DURATION_WEIGHT = 2.8
SCORE_SCALE = 3.3  # log odds of being the caller, for each nat of score
MEMORY_SECONDS = 25.0  # of anyone's speech, in which a talker's seconds decay to 1 / e
MAX_SCORED_SECONDS = 8.0  # so that someone who talks on and on does not outscore a much nearer caller
TURN_SECONDS = 2.0  # credited for each return after a quieter talker: short answers add up
WHISPER_NATS = 2.6  # a whisper is this much quieter than voiced speech from the same distance
# Removal. A talker this far under the caller is further away with probability 1/2: 6, 8.7 and 14 dB. The margin grows
# with the caller's absence, so that a loud greeting or bystander does not leave the real caller muted.
DISTANT_NATS = (1.4, 2.0, 2.0, 3.3)
ABSENCE_SECONDS = (1.0, 3.0, 7.5, 9.0)
RETURNED_SECONDS = 1.0  # an absence counts half for a caller who has said this much since their first absence
MIN_ABSENCE_SECONDS = 0.7
DISTANCE_SLOPE = 8.0  # log odds of being further away, for each nat beyond the margin
MIN_CALLER_SECONDS = 0.8  # a caller who has said this much is trusted with probability 1/2
SAME_VOICE_PRIOR = -2.3  # the log odds that a distant talker is the caller at a lower gain
NEAR_VOICE_PRIOR = 0.7  # and that a talker at the caller's level is the caller
# Levels and assignment
SPEECH_PROBABILITIES = (0.5, 0.8)  # between these, a window comes to count as speech
LEVEL_SEGMENTS = 2  # a window's level is that of its last ones, which follow a change of talker sooner
LEVEL_VARIANCES = (0.27, 0.15)  # of a window's level; of the level of one second of a talker's speech
SPLIT_LEVEL_VARIANCE = 0.3  # between two talkers who are one person
VOICE_WEIGHT = 2.0  # of a window's log-likelihood ratio, against its level
MAX_VOICE_LOG_ODDS = 2.25
# The same limit against a new talker, for a window that is quieter than a talker, and for a louder one. Two talkers
# who merge cannot be parted again.
MAX_MERGING_LOG_ODDS = (2.0, -0.25)
SAME_TALKER_LOG_ODDS = 1.0  # that a window has the same talker as the one before it
NEW_TALKER_LOG_ODDS = -1.6
MAX_MEAN_SECONDS = 8.0  # a talker's voice and level follow about this much of their speech
CALLER_CHANGE_RATIO = 3.0  # of two talkers' probabilities, before the refiner's voice changes

VOICE_FIELDS = ("embedding", "position", "cohort_score")


def _create_talker_type(embedding_size: int) -> np.dtype:
    return np.dtype(
        [
            # Means of the records' fields, and the seconds that they cover
            ("embedding", "f4", embedding_size),
            ("position", "f4", REFINER_BIN_COUNT),
            ("cohort_score", "f8"),
            ("seconds", "f8"),
            ("power", "f8"),
            ("power_seconds", "f8"),
            # Turns
            ("recent_seconds", "f8"),
            ("absent_seconds", "f8"),  # of other people's speech since theirs
            ("was_absent", "?"),
            ("returned_seconds", "f8"),
        ],
        align=True,
    )


def compare_stretches(first: Records, second: Records) -> Array:
    """(first, second, PAIR_TERM_COUNT): the calibration's inputs for whether two parts of a stream have one voice."""
    cosines, position_cosines = (
        np.einsum("ik,jk", normalize_embedding(first[field]), normalize_embedding(second[field]))
        for field in ("embedding", "position")
    )
    scores = cosines - np.add.outer(first["cohort_score"], second["cohort_score"]) / 2
    reliability = np.sqrt(np.outer(*(x["seconds"] / (x["seconds"] + 1) for x in (first, second))))
    return np.stack([scores, reliability, scores * reliability, reliability**2, position_cosines], -1)


class Talkers:
    def __init__(self, model: SpeakerModel) -> None:
        self.caller_index = 0
        self.caller_number = 0  # counts the changes of caller
        self._calibration = load_calibration(model, "pair", PAIR_TERM_COUNT)
        self._talkers = np.zeros(TALKER_COUNT, _create_talker_type(model.size))
        self._previous_index = -1
        self._previous_number = -1
        self._compare_talkers()
        self._revise_caller()

    @property
    def caller_power(self) -> float:
        return float(self._talkers["power"][self.caller_index])

    def _compare_talkers(self) -> None:
        self._levels = np.log(self._talkers["power"] + 1e-300)
        self._level_gaps = self._levels - self._levels[:, None]  # of each row's talker under each column's
        self._voice_log_odds = compare_stretches(self._talkers, self._talkers) @ self._calibration
        # One person can be split into several talkers, whose seconds then add up.
        self._is_same = expit(self._voice_log_odds) * np.exp(-(self._level_gaps**2) / (2 * SPLIT_LEVEL_VARIANCE))
        np.fill_diagonal(self._is_same, 1)

    def _compute_caller_probabilities(self) -> tuple[Array, Array]:
        """Each talker's probability of being the caller, and that of having said enough to judge others by."""
        own_seconds = self._talkers["recent_seconds"]
        seconds = (self._is_same @ own_seconds).clip(1e-9, MAX_SCORED_SECONDS)
        is_trusted = expit(4 * (seconds - MIN_CALLER_SECONDS))
        scores = self._levels + DURATION_WEIGHT * np.log(seconds)
        return softmax(SCORE_SCALE * scores + np.log(is_trusted * own_seconds / seconds + 1e-300)), is_trusted

    def _assign_window(self, records: Records, level: float) -> int:
        """Write the last record's `talkers`, and return the likeliest. A new talker replaces the least recent one."""
        talkers = self._talkers
        voice_log_odds = compare_stretches(records[-1:], talkers)[0] @ self._calibration
        variance = LEVEL_VARIANCES[0] + LEVEL_VARIANCES[1] / (talkers["power_seconds"] + SEGMENT_SECONDS)
        level_logits = -((level - self._levels) ** 2) / (2 * variance)
        if records["number"][-1] == self._previous_number + 1:
            level_logits[self._previous_index] += SAME_TALKER_LOG_ODDS
        reliability = talkers["seconds"] / (talkers["seconds"] + 2)  # a young voice is mostly this window's own
        merging_limits = np.where(level < self._levels, MAX_MERGING_LOG_ODDS[0] * reliability, MAX_MERGING_LOG_ODDS[1])
        logits, merging_logits = (
            level_logits + VOICE_WEIGHT * voice_log_odds.clip(max=limit)
            for limit in (MAX_VOICE_LOG_ODDS, merging_limits)
        )
        index = int(logits.argmax())
        if merging_logits.max() < NEW_TALKER_LOG_ODDS:
            is_protected = (np.arange(TALKER_COUNT) == self.caller_index) & (talkers["recent_seconds"] > 0)
            index = int(np.where(is_protected, np.inf, talkers["recent_seconds"]).argmin())
            talkers[index] = records["talkers"][:, index] = 0
            logits[index] = logits.max(initial=NEW_TALKER_LOG_ODDS) + 1
        records["talkers"][-1] = softmax(logits)
        return index

    def _count_turn(self, index: int, seconds: float) -> None:
        talkers = self._talkers
        is_absent = talkers["absent_seconds"] >= MIN_ABSENCE_SECONDS
        is_return = is_absent[index] and self._level_gaps[self._previous_index, index] > 0
        talkers["recent_seconds"] *= math.exp(-seconds / MEMORY_SECONDS)
        talkers["recent_seconds"][index] += seconds + is_return * TURN_SECONDS
        is_speaking = self._is_same[index]
        talkers["was_absent"] |= is_absent
        talkers["returned_seconds"] += seconds * is_speaking * talkers["was_absent"]
        talkers["absent_seconds"] = talkers["absent_seconds"] * (1 - is_speaking / 2) + seconds * (1 - is_speaking)

    def add_window(self, records: Records) -> None:
        """Give the last record's window to a talker, if it is speech, and write its `talkers`."""
        record = records[-1]
        seconds = SEGMENT_SECONDS * float(np.interp(record["window_speech"], SPEECH_PROBABILITIES, (0, 1)))
        if seconds <= 0:
            return
        is_inside = records["number"] >= record["first_number"]
        powers = records["power"][is_inside] * math.exp(WHISPER_NATS * record["whisper"])
        index = self._assign_window(records, math.log(powers[-LEVEL_SEGMENTS:].mean()))
        talker = self._talkers[index]
        # A window that holds two talkers hardly counts towards either's voice.
        window_talkers = records["talkers"][is_inside]
        weight = seconds * np.mean((window_talkers.argmax(1) == index) & window_talkers.any(1)) ** 2
        talker["seconds"] = min(talker["seconds"] + weight, MAX_MEAN_SECONDS)
        for field in VOICE_FIELDS:
            talker[field] += weight / talker["seconds"] * (record[field] - talker[field])
        talker["power_seconds"] = min(talker["power_seconds"] + seconds, MAX_MEAN_SECONDS)
        talker["power"] += seconds / talker["power_seconds"] * (powers[-1] - talker["power"])
        self._compare_talkers()
        self._count_turn(index, seconds)
        self._previous_index = index
        self._previous_number = int(record["number"])
        self._revise_caller()

    def _match_caller(self) -> NDArray[np.bool]:
        """Whether each talker is the same person as the caller."""
        is_distant = abs(self._level_gaps[self.caller_index]) > DISTANT_NATS[0]
        is_same = self._voice_log_odds[self.caller_index] + np.where(is_distant, SAME_VOICE_PRIOR, NEAR_VOICE_PRIOR) > 0
        is_same[self.caller_index] = True
        return is_same

    def _revise_caller(self) -> None:
        probabilities, is_trusted = self._compute_caller_probabilities()
        self._caller_weights = is_trusted * probabilities
        index = int(probabilities.argmax())
        if probabilities[index] > CALLER_CHANGE_RATIO * probabilities[self.caller_index]:
            self.caller_number += int(not self._match_caller()[index])
            self.caller_index = index

    def is_caller(self, records: Records) -> NDArray[np.bool]:
        """Whether each window has the caller's voice."""
        return records["talkers"] @ self._match_caller() > 0.5

    def find_caller_segments(self, records: Records) -> NDArray[np.bool]:
        """Those that are near enough, and lie in one of the caller's windows."""
        windows = records[self.is_caller(records)]
        numbers = records["number"][:, None]
        is_covered = ((windows["first_number"] <= numbers) & (numbers <= windows["number"])).any(1)
        return is_covered & (records["power"] > math.exp(-DISTANT_NATS[1]) * self.caller_power)

    def compute_log_odds(self, records: Records) -> Array:
        """That each window is to be kept. It is 0 for a window that is not speech."""
        absences = self._talkers["absent_seconds"] / (1 + self._talkers["returned_seconds"] / RETURNED_SECONDS)
        is_further = expit(DISTANCE_SLOPE * (self._level_gaps - np.interp(absences, ABSENCE_SECONDS, DISTANT_NATS)))
        is_different = expit(-self._voice_log_odds - SAME_VOICE_PRIOR)
        removal = records["talkers"] @ ((is_further * is_different) @ self._caller_weights)
        return records["talkers"].any(1) * np.log((1.001 - removal) / (removal + 0.001))
