"""Short calls, each with one hard event, mostly between voices from one studio.

The microphone does not tell such voices apart, and a long conversation holds only one first encounter.
"""

from collections.abc import Iterator

import numpy as np
from scipy.signal import butter, sosfilt

from rtsep.constants import SAMPLE_RATE
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.samples import Samples
from training.data.conversations import COLLEAGUE, SAMPLE_SECONDS, SPEECH_RMS, TARGET, Conversation
from training.data.recordings import Recordings, convolve, loop_audio, normalize
from training.data.whisper import synthesize_whisper

STREAM_SAMPLES = 12 * SAMPLE_RATE
GROUP_SIZE = 6
SCENES_PER_GROUP = 16
STUDIO_FAMILY_SHARES = {"vctk": 4.0, "crema": 1.0, "libri": 2.5, "cv": 2.0}
CHANGED_TARGET, NOISE = 3, 4
ENROLLED_EVENT_SHARES = {
    "other-first": 1.2,
    "target-follows": 1.2,
    "other-follows": 2.0,
    "target-returns": 1.0,
    "single-words": 2.0,
    "microphone": 2.0,
    "rumble-stops": 0.5,
    "level-change": 0.5,
}
UNENROLLED_EVENT_SHARES = {
    "distant-follows": 3.0,
    "greeting": 2.0,
    "interjection": 0.8,
    "short-greeting": 0.6,
    "level-change": 1.8,
    "whisper": 0.7,
    "opening": 0.8,
    "single-words": 0.3,
    "answers": 1.8,
}


class _ShortScene:
    """Draws one call. speech: the target's and the other talker's."""

    def __init__(self, recordings: Recordings, speech: list[Samples], unenrolled_share: float) -> None:
        self.recordings = recordings
        self.is_drawn = recordings.is_drawn
        self.uniform = recordings.random.uniform
        self.is_enrolled = not self.is_drawn(unenrolled_share)
        self.event = recordings.choose(ENROLLED_EVENT_SHARES if self.is_enrolled else UNENROLLED_EVENT_SHARES)
        self.tags = {"short", self.event}
        self.sources = np.zeros((5, STREAM_SAMPLES), np.float32)
        self.is_kept = np.zeros(self.sources.shape, bool)
        self.is_kept[[TARGET, CHANGED_TARGET]] = True
        self.gains = np.full(STREAM_SAMPLES, SPEECH_RMS, np.float32)
        self.position = int(self.uniform(0, 3) * SAMPLE_RATE) * self.is_drawn(0.3)
        self.speech = speech
        self.enrollment = self.draw_speech(TARGET, self.uniform(5, 12))
        self.sample = self.draw_speech(TARGET, SAMPLE_SECONDS)
        self._apply_channels()

    def _apply_channels(self) -> None:
        recordings = self.recordings
        room = recordings.choose({"dry": 7 if self.is_enrolled else 2.5, "shared-room": 2, "new-room": 1})
        self.tags.add(room)
        if room != "dry":
            response = recordings.draw_room()
            other_response = recordings.shift_position(response, 0.25)
            self.speech[TARGET] = convolve(self.speech[TARGET], response)
            if self.event != "greeting" or self.is_drawn(0.3):
                self.speech[COLLEAGUE] = convolve(self.speech[COLLEAGUE], other_response)
            self.enrollment = convolve(self.enrollment, response) if room == "shared-room" else self.enrollment
        if self.is_drawn(0.6 if self.event == "single-words" else 0.15):
            self.speech[TARGET] = recordings.apply_microphone(self.speech[TARGET])
        if self.is_drawn(0.1 if self.is_enrolled else 0.2):
            self.speech = list(map(apply_telephone_band, self.speech))
            self.tags.add("telephone")
            if self.is_drawn(0.6):
                self.enrollment = apply_telephone_band(self.enrollment)
            else:
                self.tags.add("other-band")

    def draw_speech(self, talker: int, seconds: float) -> Samples:
        """It starts anywhere, even within a vowel."""
        speech = self.speech[talker]
        return normalize(loop_audio(speech, int(self.uniform(0, len(speech))), int(seconds * SAMPLE_RATE)))

    def append(self, row: int, audio: Samples, level_db: float = 0.0) -> None:
        part = self.sources[row, self.position :][: len(audio)]
        part += audio[: len(part)] * 10 ** (level_db / 20)
        self.position += len(audio) + int(self.uniform(0, 0.5) * SAMPLE_RATE) * self.is_drawn(0.3)

    def append_turn(self, talker: int, min_seconds: float, max_seconds: float, level_db: float = 0.0) -> None:
        self.append(talker, self.draw_speech(talker, self.uniform(min_seconds, max_seconds)), level_db)

    def append_single_words(self) -> None:
        if self.is_drawn(0.4):
            self.append_turn(TARGET, 2, 5)
        while self.position < STREAM_SAMPLES:
            self.position += int(self.uniform(0.5, 3.5) * SAMPLE_RATE)
            talker = COLLEAGUE if self.is_enrolled and self.is_drawn(0.2) else TARGET
            self.append_turn(talker, 0.4, 1.2, self.uniform(-3, 4))

    def append_answers(self) -> None:
        """A word or two at a time, over a distant talker who never stops."""
        self.sources[COLLEAGUE] = self.draw_speech(COLLEAGUE, 12) * 10 ** (self.uniform(-16, -9) / 20)
        self.is_kept[COLLEAGUE, : self.position] = True
        while self.position < STREAM_SAMPLES:
            self.append_turn(TARGET, 0.4, 0.9, self.uniform(-1, 2))
            self.position += int(self.uniform(1, 3) * SAMPLE_RATE)

    def add_rumble(self) -> None:
        """To the enrolment, and to the stream so far."""
        low_pass = butter(4, self.uniform(40, 90), fs=SAMPLE_RATE, output="sos")
        rumble = normalize(sosfilt(low_pass, self.recordings.random.standard_normal(STREAM_SAMPLES)))
        rumble *= self.uniform(0.15, 0.4)
        self.sources[NOISE, : self.position] = rumble[: self.position]
        self.enrollment = normalize(self.enrollment) + rumble[: len(self.enrollment)]

    def draw_conversation(self) -> Conversation:
        recordings = self.recordings
        other_db = self.uniform(-3, 2) if self.is_enrolled else self.uniform(-13, -9)
        match self.event:
            case "opening":
                self.append(NOISE, recordings.draw_synthetic_noise(3 * SAMPLE_RATE), self.uniform(-3, 6))
            case "short-greeting":
                self.append_turn(TARGET, 0.7, 1.3)
                self.append_turn(COLLEAGUE, 2.5, 4, other_db)
                self.is_kept[COLLEAGUE, : self.position] = True  # they may be the caller
            case "greeting":
                self.append_turn(COLLEAGUE, 1, 6, self.uniform(-3, 3) if self.is_drawn(0.6) else self.uniform(3, 10))
                self.is_kept[COLLEAGUE] = True
            case "target-follows":
                self.append_turn(COLLEAGUE, 2, 6, self.uniform(-13, 0))
            case "single-words":
                self.append_single_words()
            case "answers":
                self.append_answers()
        if self.event != "other-first":
            self.append_turn(TARGET, 3, 5)
        match self.event:
            case "microphone":
                self.append(CHANGED_TARGET, recordings.apply_microphone(self.draw_speech(TARGET, 9), 0.6))
            case "rumble-stops":
                self.add_rumble()
            case "level-change":
                self.gains[self.position :] *= 10 ** (recordings.random.choice([-22, -18, -14, -10, 10, 18]) / 20)
            case "whisper":
                whisper = normalize(synthesize_whisper(self.draw_speech(TARGET, 9), recordings.random))
                self.append(CHANGED_TARGET, whisper, self.uniform(-13, -6))
            case "interjection":
                self.append_turn(COLLEAGUE, 1, 3, self.uniform(3, 10))
                self.is_kept[COLLEAGUE] = True
            case "greeting":
                pass
            case "target-returns":
                self.append_turn(COLLEAGUE, 3, 6, other_db)
            case _ if self.is_enrolled:
                self.append_turn(COLLEAGUE, 12, 12, other_db)
            case _:
                self.append_turn(COLLEAGUE, 3.5, 5, other_db)
        self.append_turn(TARGET, 9, 9)
        hiss = recordings.random.standard_normal(STREAM_SAMPLES, np.float32)
        self.sources[NOISE] += 10 ** self.uniform(-4, -2) * hiss
        enrollment = self.enrollment if self.is_enrolled else None
        return Conversation(
            self.gains * self.sources, self.is_kept, self.gains, self.sample, enrollment, tags=self.tags
        )


def generate_short_scenes(recordings: Recordings, unenrolled_share: float) -> Iterator[Conversation]:
    """The colleague usually has the pitch nearest to the target's."""
    while True:
        speakers = [np.concatenate(sessions) for sessions in recordings.draw_speakers(GROUP_SIZE, STUDIO_FAMILY_SHARES)]
        for index in range(SCENES_PER_GROUP):
            first = index % GROUP_SIZE
            second = first ^ 1 if recordings.is_drawn(0.6) else (first + GROUP_SIZE // 2) % GROUP_SIZE
            yield _ShortScene(recordings, [speakers[first], speakers[second]], unenrolled_share).draw_conversation()
