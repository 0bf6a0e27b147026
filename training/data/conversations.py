"""Calls for the tracker and the gate to learn from: who speaks when, through which room and microphone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rtsep.constants import SAMPLE_RATE
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.samples import Samples
from training.data.recordings import (
    Recordings,
    apply_gains,
    convolve,
    loop_audio,
    match_spectrum,
    normalize,
)
from training.data.whisper import synthesize_whisper

STREAM_SECONDS = 32
STREAM_SAMPLES = STREAM_SECONDS * SAMPLE_RATE
SAMPLE_SECONDS = 8
SPEECH_RMS = 0.04
DYNAMICS_SHARE = 0.4  # of the calls with no enrolment
GROUP_SIZE = 8  # speakers that are read together; each is the target once
UNENROLLED_EVENT_SHARES = {
    "plain": 4,
    "continuous": 4,
    "greeting": 1.5,
    "interjection": 1.5,
    "partner": 2,
    "far-first": 1,
}
TURN_SECONDS = {"turns": (0.5, 1, 1, 1.5, 2, 2, 3, 4, 6), "long": (3, 4, 5, 6, 9), "short": (0.4, 0.5, 0.6, 0.8)}
CALLER_STYLE_SHARES = {"turns": 5, "long": 2.2, "overlap": 0.5, "short": 2.2}
TARGET, COLLEAGUE, THIRD = range(3)


@dataclass
class Conversation:
    sources: Samples  # (5, samples): the three talkers, the target once their sound has changed, and the noise
    is_kept: np.ndarray  # (5, samples)
    gains: Samples  # (samples,): the RMS of the target's speech, which a gain step changes
    sample: Samples  # of the target's dry speech
    enrollment: Samples | None = None
    other_enrollment: Samples | None = None
    tags: set[str] = field(default_factory=set)

    @property
    def mixture(self) -> Samples:
        return self.sources.sum(0)

    @property
    def target(self) -> Samples:
        return (self.sources * self.is_kept).sum(0)


def _fade(audio: Samples) -> Samples:
    indices = np.arange(len(audio))
    return audio * np.minimum(np.minimum(indices, indices[::-1]) / 320, 1).astype(np.float32)


class _Scene:
    """Draws one conversation."""

    def __init__(self, recordings: Recordings, speakers: list[list[Samples]], unenrolled_share: float) -> None:
        self.recordings = recordings
        self.is_drawn = recordings.is_drawn
        self.uniform = recordings.random.uniform
        self.tags: set[str] = set()
        self.is_enrolled = not self.tag("unenrolled", unenrolled_share)
        self.enrollments, self.speech = map(list, zip(*map(self._split_sessions, speakers), strict=True))
        self.offsets = [int(self.uniform(0, len(speech))) for speech in self.speech]
        self.tracks = np.zeros((3, STREAM_SAMPLES + 16 * SAMPLE_RATE), np.float32)

    def tag(self, name: str, share: float) -> bool:
        if is_drawn := self.is_drawn(share):
            self.tags.add(name)
        return is_drawn

    def choose(self, shares: dict[str, float]) -> str:
        name = self.recordings.choose(shares)
        self.tags.add(name)
        return name

    def _split_sessions(self, sessions: list[Samples]) -> tuple[Samples, Samples]:
        """(enrolment, the rest), from different sessions where those are long enough."""
        audio = np.concatenate(sessions)
        count = min(len(audio) // 2, int(self.uniform(5, 22) * SAMPLE_RATE))
        has_own_session = count / 2 < len(sessions[0]) < len(audio) - 6 * SAMPLE_RATE and self.is_drawn(0.7)
        return (sessions[0][:count], audio[len(sessions[0]) :]) if has_own_session else (audio[:count], audio[count:])

    def add_turn(self, talker: int, start: int, seconds: float) -> int:
        """Returns its end."""
        count = int(seconds * SAMPLE_RATE)
        self.tracks[talker, start : start + count] += _fade(
            loop_audio(self.speech[talker], self.offsets[talker], count)
        )
        self.offsets[talker] += count
        return start + count

    def add_turns(self, start: int, first_talker: int, has_third_talker: bool) -> None:
        style = self.choose(
            {"turns": 5, "long": 2.2, "overlap": 1.6, "short": 0.7} if self.is_enrolled else CALLER_STYLE_SHARES
        )
        random = self.recordings.random
        talker = first_talker
        while start < STREAM_SAMPLES:
            seconds = random.choice(TURN_SECONDS.get(style, TURN_SECONDS["long"]))
            seconds *= 5 if style == "short" and talker else 1
            other = THIRD if has_third_talker and self.is_drawn(0.4) else COLLEAGUE
            is_overlap = self.is_drawn(0.9 if style == "overlap" else 0.15) and (self.is_enrolled or start > 64000)
            for speaker in (TARGET, other) if is_overlap else (other if talker else TARGET,):
                end = self.add_turn(speaker, start, seconds)
            if is_overlap and has_third_talker and self.is_drawn(0.5):
                self.add_turn(COLLEAGUE + THIRD - other, start, seconds)
            is_same_talker = self.is_drawn(0.25)
            gap_seconds = self.uniform(0.4, 1.5) if is_same_talker else self.uniform(-0.25, 1)
            start = end + int(SAMPLE_RATE * (gap_seconds + 3 * self.is_drawn(0.04))) * (style != "overlap")
            talker = talker if is_same_talker else 1 - talker

    def draw_enrolled_turns(self, start: int) -> list[float]:
        """Returns each talker's level in dB."""
        if self.tag("late-target", 0.3):
            start = self.add_turn(COLLEAGUE, start, self.uniform(3, 14))
        self.add_turns(start, self.is_drawn(0.25), self.tag("third", 0.18))
        return [0, *(self.uniform(-14, 2) if self.is_drawn(0.6) else self.uniform(-3, 6) for _ in range(2))]

    def draw_unenrolled_turns(self, start: int) -> list[float]:
        """The third talker is as near as the caller, or nearer. The colleague is further away."""
        event = self.choose(UNENROLLED_EVENT_SHARES)
        if event in ("greeting", "far-first"):
            start = self.add_turn(THIRD if event == "greeting" else COLLEAGUE, start, self.uniform(1, 7))
            start += int(self.uniform(0, 1.2) * SAMPLE_RATE)
        self.add_turns(start, TARGET, event == "partner")
        if event == "continuous":
            self.tracks[COLLEAGUE] = 0
            self.add_turn(COLLEAGUE, start, STREAM_SECONDS - start / SAMPLE_RATE)
        if event == "interjection":
            start, seconds = int(self.uniform(8, 20) * SAMPLE_RATE), self.uniform(1, 3.5)
            gap = np.zeros((3, int((seconds + self.uniform(0, 0.7)) * SAMPLE_RATE)), np.float32)
            self.tracks = np.hstack([self.tracks[:, :start], gap, self.tracks[:, start:]])
            self.add_turn(THIRD, start, seconds)
        far_db = self.uniform(-12, -9) if self.is_drawn(0.6) else self.uniform(-20, -9)
        if event == "continuous" and self.is_drawn(0.3):
            far_db = self.uniform(-9, -5)
        third_db = self.uniform(*{"interjection": (3, 12), "greeting": (-3, 8)}.get(event, (-3, 4)))
        return [0, far_db, third_db]

    def place_talkers(self) -> Samples:
        """(4, samples) through rooms and microphones, each at unit power while it speaks. Changes the enrolments."""
        recordings = self.recordings
        dry = [*self.tracks[:, :STREAM_SAMPLES], self.tracks[TARGET, :STREAM_SAMPLES]]
        if not self.is_enrolled and self.tag("dynamics", DYNAMICS_SHARE):
            dry[:3] = map(recordings.apply_dynamics, dry[:3])
            dry[3] = dry[TARGET]
        wet = list(dry)
        if self.tag("one-microphone", 0.4):
            wet[1:3] = (match_spectrum(x, self.speech[TARGET]) if x.any() else x for x in dry[1:3])
            self.enrollments[COLLEAGUE] = match_spectrum(self.enrollments[COLLEAGUE], self.speech[TARGET])
        room = self.choose({"dry": 4, "shared-room": 5, "new-room": 2.5})
        if room != "dry":
            responses = [recordings.draw_room() for _ in range(3)]
            if self.tag("one-room", 0.5):
                responses[1:] = (recordings.shift_position(responses[0], 0.25) for _ in range(2))
            is_moving = self.tag("head-motion", 0.18)
            wet[:3] = (
                recordings.apply_room(x, r, is_moving) if x.any() else x for x, r in zip(wet, responses, strict=False)
            )
            if room == "shared-room":
                self.enrollments[:2] = map(convolve, self.enrollments[:2], responses, strict=False)
        elif self.tag("enrolled-in-room", 0.1):
            self.enrollments[TARGET] = convolve(self.enrollments[TARGET], recordings.draw_room())
        change = self.choose({"steady": 7, "move": 1.6, "microphone": 1.3, "whisper": 0.0 if self.is_enrolled else 0.9})
        if change == "move":
            wet[3] = convolve(dry[TARGET], recordings.draw_room())
        elif change == "microphone":
            wet[3] = recordings.apply_microphone(wet[TARGET], 0.5)
        elif change == "whisper":
            wet[3] = synthesize_whisper(wet[TARGET], recordings.random)
        if self.tag("shared-equalizer", 0.3):
            gains_db = recordings.draw_equalizer()
            wet, self.enrollments = ([apply_gains(x, gains_db) for x in xs] for xs in (wet, self.enrollments))
        if self.tag("other-microphone", 0.2):
            self.enrollments[TARGET] = recordings.apply_microphone(self.enrollments[TARGET])
        if is_telephone := self.tag("telephone", 0.22):
            wet = [apply_telephone_band(x) if x.any() else x for x in wet]
        if is_telephone != self.tag("other-band", 0.15 if is_telephone else 0.02):
            self.enrollments[:2] = map(apply_telephone_band, self.enrollments[:2])
        sources = np.array([normalize(x) * np.mean(track != 0) ** 0.5 for x, track in zip(wet, dry, strict=True)])
        change_sample = STREAM_SAMPLES if change == "steady" else int(self.uniform(4, 24) * SAMPLE_RATE)
        sources[TARGET, change_sample:] = sources[3, :change_sample] = 0
        range_db = (-13, -5) if change == "whisper" else (-7, 3) if change == "move" and self.is_enrolled else (-3, 3)
        sources[3] *= 10 ** (self.uniform(*range_db) / 20)
        return sources

    def draw_noise(self, interferer: Samples, opening_samples: int) -> Samples:
        """interferer: a noise in the colleague's place, or zeros."""
        recordings = self.recordings
        noise = interferer.copy()
        if opening_samples:
            keywords = [("music",), ("cry", "rooster", "dog"), ()][recordings.random.integers(3)]
            is_synthetic = self.is_drawn(0.25)
            opening = (
                recordings.draw_synthetic_noise(opening_samples)
                if is_synthetic
                else recordings.draw_noise(opening_samples, *keywords)
            )
            noise[:opening_samples] += _fade(opening) * 10 ** (self.uniform(-8, 10) / 20)
        ambience, rumble = np.zeros((2, STREAM_SAMPLES), np.float32)
        if self.tag("ambience", 0.45):
            ambience = recordings.draw_noise(STREAM_SAMPLES, "demand", "ambience") * 10 ** (self.uniform(-35, -14) / 20)
        if self.tag("rumble", 0.25):
            rumble = recordings.draw_rumble(STREAM_SAMPLES) * 10 ** (self.uniform(-32, -6) / 20)
        if self.tag("noisy-enrolment", 0.7 if "shared-room" in self.tags else 0.2):
            enrollment = self.enrollments[TARGET]
            self.enrollments[TARGET] = normalize(enrollment) + (ambience + rumble)[::-1][: len(enrollment)]
        if self.tag("rumble-stops", 0.25):  # as a fan does
            rumble[int(self.uniform(4, 20) * SAMPLE_RATE) :] = 0
        noise += ambience + rumble
        if self.tag("bang", 0.06):
            start = int(self.uniform(2, 28) * SAMPLE_RATE)
            noise[start : start + 1600] += recordings.random.normal(0, self.uniform(3, 20), 1600)
        return apply_telephone_band(noise) if "telephone" in self.tags else noise

    def draw_conversation(self) -> Conversation:
        recordings = self.recordings
        opening_samples = int(self.uniform(2, 9) * SAMPLE_RATE) * self.tag(
            "opening", 0.04 if self.is_enrolled else 0.25
        )
        start = opening_samples + int(self.uniform(0, recordings.random.choice([0, 0.7, 4])) * SAMPLE_RATE)
        levels_db = self.draw_enrolled_turns(start) if self.is_enrolled else self.draw_unenrolled_turns(start)
        company = self.choose({"colleague": 7.6, "alone": 1.2, "noise": 1.0})
        interferer = np.zeros(STREAM_SAMPLES, np.float32)
        if company == "noise":
            interferer = recordings.draw_noise(STREAM_SAMPLES, *["typing"] * self.is_drawn(0.6))
            interferer *= 10 ** (self.uniform(-18, -3) / 20) * (
                self.is_drawn(0.3) | (self.tracks[1, :STREAM_SAMPLES] != 0)
            )
        if company != "colleague":
            self.tracks[COLLEAGUE : None if self.is_enrolled else THIRD] = 0
        talkers = self.place_talkers() * 10 ** (np.array([*levels_db, 0], np.float32)[:, None] / 20)
        sources = np.vstack([talkers, self.draw_noise(interferer, opening_samples)], dtype=np.float32)
        gains = np.full(STREAM_SAMPLES, SPEECH_RMS, np.float32)
        if self.tag("gain-step", 0.12):
            gains[int(self.uniform(4, 26) * SAMPLE_RATE) :] *= 10 ** (self.uniform(-22, 16) / 20)
        sources[-1] += 10 ** self.uniform(-3.6, -1.9) * recordings.random.standard_normal(STREAM_SAMPLES, np.float32)
        is_kept = np.zeros(sources.shape, bool)
        is_kept[[TARGET, 3]] = True
        if not self.is_enrolled:
            is_kept[THIRD] = True
            is_kept[COLLEAGUE, : np.argmax(self.tracks[[TARGET, THIRD]].any(0))] = True  # nobody nearer has spoken yet
        is_other_named = self.is_enrolled and self.tag("named-other", 0.12)
        return Conversation(
            gains * sources,
            is_kept,
            gains,
            loop_audio(self.speech[TARGET], self.offsets[TARGET], SAMPLE_SECONDS * SAMPLE_RATE),
            self.enrollments[TARGET] if self.is_enrolled else None,
            self.enrollments[COLLEAGUE] if is_other_named else None,
            self.tags,
        )


def generate_conversations(recordings: Recordings, unenrolled_share: float) -> Iterator[Conversation]:
    """The colleague usually has the pitch nearest to the target's."""
    while True:
        speakers = recordings.draw_speakers(GROUP_SIZE)
        for index in range(GROUP_SIZE):
            colleague_index = index ^ (1 if recordings.is_drawn(0.75) else 4)
            talkers = [speakers[i] for i in (index, colleague_index, index ^ 2)]
            yield _Scene(recordings, talkers, unenrolled_share).draw_conversation()
