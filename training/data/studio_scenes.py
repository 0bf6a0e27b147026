"""Short, dry calls between voices from one studio, each with one hard event.

The microphone does not tell such voices apart, and a long conversation holds only one first encounter.
"""

from collections.abc import Iterator

import numpy as np
from scipy.signal import butter, sosfilt

from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples
from training.data.conversations import COLLEAGUE, SAMPLE_SECONDS, SPEECH_RMS, TARGET, Conversation
from training.data.recordings import Recordings, loop_audio, normalize

STREAM_SAMPLES = 14 * SAMPLE_RATE
SCENES_PER_GROUP = 24
CHANGED_TARGET, NOISE = 3, 4
ENROLLED_EVENTS = (
    "stranger-first",
    "target-follows",
    "stranger-follows",
    "stranger-follows",
    "microphone",
    "microphone",
    "rumble-stops",
)
UNENROLLED_EVENTS = ("distant-follows", "short-greeting", "short-greeting", "level-change", "opening")


def _draw_scene(recordings: Recordings, speech: list[Samples]) -> Conversation:
    """speech: the target's and the other talker's."""
    random = recordings.random
    event = str(random.choice(ENROLLED_EVENTS + UNENROLLED_EVENTS))
    sources = np.zeros((5, STREAM_SAMPLES), np.float32)
    is_kept = np.zeros(sources.shape, bool)
    is_kept[[TARGET, CHANGED_TARGET]] = True
    gains = np.full(STREAM_SAMPLES, SPEECH_RMS, np.float32)
    position = 0

    def draw_speech(talker: int, seconds: float) -> Samples:
        return normalize(
            loop_audio(speech[talker], int(random.integers(len(speech[talker]))), int(seconds * SAMPLE_RATE))
        )

    def append(row: int, audio: Samples, level_db: float = 0.0) -> None:
        nonlocal position
        part = sources[row, position:][: len(audio)]
        part += audio[: len(part)] * 10 ** (level_db / 20)
        position += len(audio) + int(random.uniform(0, 0.5) * SAMPLE_RATE) * recordings.is_drawn(0.3)

    enrolment = draw_speech(TARGET, random.uniform(5, 12))
    distant_db = random.uniform(-13, -9)
    if event == "opening":
        append(NOISE, recordings.draw_synthetic_noise(4 * SAMPLE_RATE), random.uniform(-3, 6))
    elif event == "short-greeting":
        append(TARGET, draw_speech(TARGET, random.uniform(0.7, 1.3)))
        append(COLLEAGUE, draw_speech(COLLEAGUE, random.uniform(3, 4)), distant_db)
        is_kept[COLLEAGUE, :position] = True  # they may be the caller
    elif event == "target-follows":
        append(COLLEAGUE, draw_speech(COLLEAGUE, random.uniform(2, 5)), random.uniform(-13, 0))
    if event != "stranger-first":
        append(TARGET, draw_speech(TARGET, random.uniform(4.5, 6)))
    if event == "microphone":
        append(CHANGED_TARGET, recordings.apply_microphone(draw_speech(TARGET, 10), 0.7))
    elif event == "rumble-stops":
        rumble = sosfilt(
            butter(4, random.uniform(40, 90), fs=SAMPLE_RATE, output="sos"), random.standard_normal(len(gains))
        )
        rumble = normalize(rumble) * np.float32(random.uniform(0.15, 0.4))
        sources[NOISE, :position] = rumble[:position]
        enrolment = enrolment + rumble[: len(enrolment)]
        append(TARGET, draw_speech(TARGET, 10))
    elif event == "level-change":
        gains[position:] *= 10 ** (random.uniform(-22, -8) / 20)
        append(TARGET, draw_speech(TARGET, 10))
    else:
        append(COLLEAGUE, draw_speech(COLLEAGUE, 14), random.uniform(-3, 2) if event in ENROLLED_EVENTS else distant_db)
    sources[NOISE] += 10 ** random.uniform(-4, -2.5) * random.standard_normal(STREAM_SAMPLES, np.float32)
    sample = draw_speech(TARGET, SAMPLE_SECONDS)
    return Conversation(
        gains * sources,
        is_kept,
        gains,
        sample,
        enrolment if event in ENROLLED_EVENTS else None,
        tags={"dry", "studio", event},
    )


def generate_studio_scenes(recordings: Recordings) -> Iterator[Conversation]:
    while True:
        speakers = [np.concatenate(sessions) for sessions in recordings.draw_speakers(4)]
        for _ in range(SCENES_PER_GROUP):
            first = int(recordings.random.integers(4))
            second = first + (1 if first < 3 else -1) if recordings.is_drawn(0.6) else (first + 2) % 4
            yield _draw_scene(recordings, [speakers[first], speakers[second]])
