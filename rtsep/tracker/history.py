"""The tracker's memory: one record for each recent segment, which also describes the window that ends with it."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import EMBEDDING_SIZE, FRAMES_PER_SECOND, REFINER_BIN_COUNT
from rtsep.native.structs import Floats, Floats2
from rtsep.speaker.cohort import load_cohort, score_cohort
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel, Window
from rtsep.tracker.segments import SEGMENT_FRAMES, WINDOW_SEGMENTS, Segment

type Records = NDArray[Any]

TALKER_COUNT = 6  # that a stream with no enrolment remembers
SEGMENT_SECONDS = SEGMENT_FRAMES / FRAMES_PER_SECOND
OLDEST_SEGMENT_WEIGHT = 0.35  # in a full window, of the bundled encoder's output, which lags
SMOOTHING_BINS = 9  # a spectrum's finer structure is mostly that of the talker's position in the room
FIRST_POSITION_BIN = 16  # below it, the structure is mostly the pitch's
_PADDED_BINS = np.pad(np.arange(REFINER_BIN_COUNT), SMOOTHING_BINS // 2, "edge")
_SMOOTHING_KERNEL = np.full(SMOOTHING_BINS, 1 / SMOOTHING_BINS, np.float32)


def create_record_type(embedding_size: int) -> np.dtype[Any]:
    return np.dtype(
        [
            # Of the segment
            ("number", "i8"),
            ("spectrum", "f4", REFINER_BIN_COUNT),  # the mean log power of its speech
            ("encoder_embedding", "f4", EMBEDDING_SIZE),
            ("speech", "f4"),  # the mean probability
            ("power", "f8"),
            ("label", "f4"),  # the log odds that it is the target's, given all the records
            # Of the window
            ("first_number", "i8"),
            ("seconds", "f4"),
            ("embedding", "f4", embedding_size),
            ("cohort_score", "f4"),
            ("position", "f4", REFINER_BIN_COUNT),
            ("level", "f4"),  # the log of the mean power
            ("window_speech", "f4"),
            ("whisper", "f4"),
            ("kept_share", "f4"),
            ("is_narrowband", "?"),
            ("talkers", "f4", TALKER_COUNT),  # the probability of each, with no enrolment
            ("log_odds", "f4"),  # that it is the target's
        ],
        align=True,
    )


def extract_fine_structure(spectrum: Floats) -> Floats:
    structure = spectrum - np.convolve(spectrum[_PADDED_BINS], _SMOOTHING_KERNEL, "valid")
    structure[:FIRST_POSITION_BIN] = 0
    return structure


class _Part(NamedTuple):
    log_powers: Floats2
    embedding_sum: Floats
    spectrum: Floats
    power: float
    kept_power: float
    speech: float
    whisper: float


class RecordBuilder:
    """Holds the segments of the current window."""

    def __init__(self, model: SpeakerModel) -> None:
        self._model = model
        self._record_type = create_record_type(model.size)
        self._parts: deque[_Part] = deque(maxlen=WINDOW_SEGMENTS)
        self._number = 0
        self._embedding = np.zeros(0, np.float32)

    def build_record(self, segment: Segment, reuses_embedding: bool) -> Records:
        """(1,): the next segment's record, without its label and log odds. A pause skips a number.

        reuses_embedding: the previous window's, instead of running the speaker model.
        """
        if segment.starts_run:
            self._parts.clear()
        self._number += 1 + segment.starts_run
        weights = segment.speech_probabilities[:SEGMENT_FRAMES] + 1e-3
        part = _Part(
            segment.log_powers.copy(),
            segment.embedding_sum.copy(),
            weights @ segment.log_powers / weights.sum(),
            segment.power_sum / SEGMENT_FRAMES,
            segment.kept_power_sum / SEGMENT_FRAMES,
            float(weights.mean()),
            segment.whisper_sum / SEGMENT_FRAMES,
        )
        self._parts.append(part)
        log_powers, *columns = zip(*self._parts, strict=True)
        embedding_sums, spectra, powers, kept_powers, speech, whisper = map(np.array, columns)
        embedding_sums[0] *= OLDEST_SEGMENT_WEIGHT if len(spectra) == WINDOW_SEGMENTS else 1
        if not reuses_embedding:
            self._embedding = self._model.embed_window(Window(np.concatenate(log_powers), embedding_sums.sum(0)))
        embedding = self._embedding
        fields = {
            "number": self._number,
            "spectrum": part.spectrum,
            "encoder_embedding": normalize_embedding(part.embedding_sum),
            "speech": part.speech,
            "power": part.power,
            "first_number": self._number + 1 - len(spectra),
            "seconds": len(spectra) * SEGMENT_SECONDS,
            "embedding": embedding,
            "cohort_score": score_cohort(load_cohort(self._model)[segment.is_narrowband], embedding),
            "position": normalize_embedding(extract_fine_structure(spectra.mean(0))),
            "level": math.log(powers.mean()),
            "window_speech": speech.mean(),
            "whisper": whisper.mean(),
            "kept_share": kept_powers.sum() / powers.sum(),
            "is_narrowband": segment.is_narrowband,
        }
        record = np.zeros(1, self._record_type)
        for name, value in fields.items():
            record[name] = value
        return record
