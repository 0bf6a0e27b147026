"""Play the training conversations through the real engine."""

import argparse
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

import rtsep
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.enrollment.recordings import EnrollmentAudio
from rtsep.samples import Samples
from rtsep.speaker.cohort import load_cohort
from rtsep.speaker.embedding import embed_speech_frames, normalize_embedding, pool_embeddings
from rtsep.speaker.model_files import BUNDLED, SpeakerModelLike
from rtsep.speaker.models import load_speaker_model
from rtsep.voices.voice import Voice
from training.data.conversations import Conversation, generate_conversations
from training.data.recordings import Recordings
from training.data.short_scenes import generate_short_scenes

MIN_ENROLLMENT_SIMILARITY = 0.27  # below it, the corpus has probably filed two people under one name
MAX_EMBEDDING_NOISE = 0.9


def compute_hop_powers(signals: Samples) -> Samples:
    return np.square(signals).reshape(*signals.shape[:-1], -1, HOP_SAMPLES).mean(-1, np.float32)


def perturb_embedding(voice: Voice, random: np.random.Generator) -> Voice:
    """The bundled encoder has heard the training speakers, so it knows them better than it will know any user."""
    assert voice.embedding
    cohort = load_cohort(load_speaker_model(None)).wideband
    noise = normalize_embedding(random.standard_normal(len(cohort)) @ (cohort - cohort.mean(0)))
    frame_sum = pool_embeddings([voice]) + random.uniform(0, MAX_EMBEDDING_NOISE) * noise
    return replace(voice, embedding=replace(voice.embedding, frame_sum=frame_sum))


def _measure_similarity(voice: Voice, speech: Samples) -> float:
    audio = EnrollmentAudio()
    audio.add([speech], SAMPLE_RATE)
    return float(normalize_embedding(embed_speech_frames(audio.runs[0]).sum(0)) @ pool_embeddings([voice]))


def generate_enrolled_conversations(
    arguments: argparse.Namespace, speaker_model: SpeakerModelLike = BUNDLED
) -> Iterator[tuple[Conversation, Voice | None, list[Voice]]]:
    """Each with its target and its named others, for arguments.seconds, and at least one."""
    recordings = Recordings(arguments.speakers, arguments.noises, arguments.rooms, arguments.seed)
    deadline = time.time() + arguments.seconds
    generate_calls = generate_short_scenes if arguments.short else generate_conversations
    for conversation in generate_calls(recordings, arguments.unenrolled_share):
        with suppress(rtsep.RtsepError):  # enrolment refuses a few speakers
            target, other = (
                None if audio is None else rtsep.enroll(audio, SAMPLE_RATE, speaker_model=speaker_model)
                for audio in (conversation.enrollment, conversation.other_enrollment)
            )
            if target and _measure_similarity(target, conversation.sample) < MIN_ENROLLMENT_SIMILARITY:
                continue
            target = target and perturb_embedding(target, recordings.random)
            yield conversation, target, [other] if other else []
            if time.time() > deadline:
                return
