"""The tracker's slow path: each segment revises the labels of the past, and the discriminants fitted to them."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.native.structs import Floats, zeros
from rtsep.speaker.cohort import load_cohort
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel
from rtsep.speaker.presets import select_speaker_model
from rtsep.tracker.discriminant import SpeechCovariance
from rtsep.tracker.history import SEGMENT_SECONDS, RecordBuilder, Records, create_record_type, extract_fine_structure
from rtsep.tracker.labels import smooth_log_odds
from rtsep.tracker.segments import SEGMENT_FRAMES, WINDOW_SEGMENTS, Evidence, Segment
from rtsep.tracker.talkers import Talkers
from rtsep.tracker.verifier import Verifier
from rtsep.voices.voice import Voice

MAX_RECORDS = 96  # 24 s of sound
MAX_CALLER_SEGMENTS = 40
MAX_LOG_ODDS = 8.0
MAX_TALKER_LOG_ODDS = 3.0  # in labelling: the certainty of keeping the caller must not spread into the next turn
LABEL_LOG_ODDS = (0.7, 3.0)  # between these, a label's weight rises from 0 to 1
HALF_CONFIDENCE_SECONDS = 1.0  # of labelled speech
RECORD_DECAY = 0.975  # of a record's weight, for each later record of the same label
# The pretrained model is skipped for a segment that continues a certain window, if the discriminants agree.
MIN_REUSE_LOG_ODDS = 3.5
MIN_REUSE_CONFIDENCE = 0.6
MIN_REUSE_SCORE = 0.5
MAX_REUSE_COUNT = WINDOW_SEGMENTS - 1  # in a row, so that all the speech is still embedded

_logger = logging.getLogger(__name__)


def _compute_label_weights(log_odds: Floats, speech: Floats) -> Floats:
    weights = np.interp(log_odds, LABEL_LOG_ODDS, (0, 1)) * speech**2
    return (weights * RECORD_DECAY ** (weights.sum() - weights.cumsum())).astype(np.float32)


class Tracker:
    def __init__(self, target: Voice | None, others: Sequence[Voice], model: SpeakerModel) -> None:
        """target: None follows the nearest talker. One that `model` has not enrolled uses the bundled encoder."""
        model = select_speaker_model(target, model)
        _logger.debug("The speaker model is %s", model.name)
        load_cohort(model)  # now, and not on the worker
        self.model = model
        self.records = np.zeros(0, create_record_type(model.size))
        self.talkers = None if target else Talkers(model)
        self.verifier = Verifier(target, others, model) if target else None
        # By segment number, with no enrolment: log powers relative to the caller's mean, to export their voice from
        self.caller_frames: dict[int, NDArray[np.float16]] = {}
        self._builder = RecordBuilder(model)
        self._covariance = SpeechCovariance()
        self._evidence = Evidence()  # the previous segment's
        self._reuse_count = 0
        self._contrast_solution, self._position_solution = (zeros(REFINER_BIN_COUNT) for _ in range(2))

    def _append_record(self, record: Records) -> Records:
        """If the records are full, the oldest of the commoner label goes: a long turn erases nobody."""
        records = self.records
        index = len(records)
        if index == MAX_RECORDS:
            labels = np.where(records["speech"] > 0.5, records["label"] > 0, 2)
            index = int(np.argmax(labels == np.bincount(labels).argmax()))
        parts = records[:index], records[index + 1 :], record
        return np.concatenate([part.view(np.uint8) for part in parts]).view(records.dtype)  # not field by field

    def add_record(self, record: Records) -> None:
        records = self.records = self._append_record(record)
        if self.talkers:
            self.talkers.add_window(records)
        judge = self.talkers or self.verifier
        assert judge
        records["log_odds"] = judge.compute_log_odds(records).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        records["label"] = smooth_log_odds(records, MAX_TALKER_LOG_ODDS if self.talkers else MAX_LOG_ODDS)

    def _fit_discriminants(self, evidence: Evidence) -> None:
        records = self.records
        weights = np.array([_compute_label_weights(sign * records["label"], records["speech"]) for sign in (1, -1)])
        seconds = SEGMENT_SECONDS * weights.sum(1)
        evidence.target_confidence, evidence.other_confidence = seconds / (seconds + HALF_CONFIDENCE_SECONDS)
        if not evidence.target_confidence:
            return
        weights /= weights.sum(1, keepdims=True) + 1e-20
        evidence.target_level, evidence.other_level = np.log(weights @ records["power"] + 1e-300)
        target, other = weights @ records["spectrum"]
        structure = extract_fine_structure(target)
        evidence.position_weights[:] = self._covariance.fit_weights(structure, self._position_solution)
        evidence.position_bias = 1 - evidence.position_weights @ target
        target_embedding, other_embedding = weights @ records["encoder_embedding"]
        evidence.target_embedding[:] = normalize_embedding(target_embedding)
        if evidence.other_confidence:
            evidence.contrast_weights[:] = 2 * self._covariance.fit_weights(target - other, self._contrast_solution)
            evidence.contrast_bias = 1 - evidence.contrast_weights @ target
            difference = evidence.target_embedding - normalize_embedding(other_embedding)
            evidence.embedding_weights[:] = 2 * difference / (difference @ difference + 0.2)

    def _is_predictable(self, segment: Segment) -> bool:
        """Whether the segment clearly has the previous window's talker."""
        evidence = self._evidence
        if segment.starts_run or evidence.target_confidence < MIN_REUSE_CONFIDENCE:
            return False
        spectrum = segment.log_powers.mean(0)
        if evidence.other_confidence > MIN_REUSE_CONFIDENCE:
            score = np.sign(evidence.log_odds) * (evidence.contrast_weights @ spectrum + evidence.contrast_bias)
        else:
            score = (evidence.log_odds > 0) * (evidence.position_weights @ spectrum + evidence.position_bias)
        return abs(evidence.log_odds) > MIN_REUSE_LOG_ODDS and score > MIN_REUSE_SCORE

    def add_segment(self, segment: Segment) -> None:
        """Write the segment's evidence."""
        is_reused = self.model.is_pretrained and self._reuse_count < MAX_REUSE_COUNT and self._is_predictable(segment)
        self._reuse_count = self._reuse_count + 1 if is_reused else 0
        self.add_record(self._builder.build_record(segment, is_reused))
        record = self.records[-1]
        weights = segment.speech_probabilities[:SEGMENT_FRAMES] + 1e-3
        self._covariance.add_frames(segment.log_powers, weights, record["spectrum"])
        evidence = self._evidence = segment.evidence
        evidence.log_odds = record["log_odds"]
        evidence.window_seconds = record["seconds"]
        self._fit_discriminants(evidence)
        if self.talkers:
            evidence.caller_number = self.talkers.caller_number
            evidence.caller_power = self.talkers.caller_power
            evidence.is_caller = bool(self.talkers.is_caller(record))
            if evidence.is_caller:
                log_powers = segment.log_powers - np.log(evidence.caller_power)
                self.caller_frames[int(record["number"])] = log_powers.astype(np.float16)
            if len(self.caller_frames) > MAX_CALLER_SEGMENTS:
                del self.caller_frames[min(self.caller_frames)]

    def select_confirmed_records(self) -> Records:
        """The recent speech that is confirmed as the target's, or as the caller's own."""
        records = self.records[self.records["speech"] > 0.5]
        if self.talkers:
            return records[self.talkers.find_caller_segments(records)]
        return records[records["label"] > LABEL_LOG_ODDS[1]]
