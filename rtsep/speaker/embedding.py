"""A speaker's embedding: the sum of the encoder's output over their speech frames."""

from collections.abc import Sequence

import numpy as np

from rtsep.constants import EMBEDDING_SIZE, REFINER_BIN_COUNT
from rtsep.native.structs import Floats, Floats2
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.encoder import SpeakerEncoder, encode_frames
from rtsep.speaker.weights import load_encoder
from rtsep.voices.voice import Embedding, Voice


def normalize_embedding(embedding: Floats) -> Floats:
    """Scale the last axis to unit length. Zeros stay zeros."""
    return embedding / (np.linalg.norm(embedding, axis=-1, keepdims=True) + 1e-12)


def embed_speech_frames(log_powers: Floats2) -> Floats2:
    """Consecutive frames (frames, BIN_COUNT) -> the embeddings (speech frames, EMBEDDING_SIZE) of those with speech."""
    embeddings = np.empty((len(log_powers), EMBEDDING_SIZE), np.float32)
    encode_frames(SpeakerEncoder(), log_powers, embeddings)
    return embeddings[np.exp(log_powers[:, :REFINER_BIN_COUNT]).mean(1) > SPEECH_POWER]


def get_embedding_sum(voice: Voice) -> Floats | None:
    """The voice's sum of frame embeddings, or None unless the speaker encoder in use made it."""
    embedding = voice.embedding
    if embedding and embedding.encoder_id == load_encoder()[1] and len(embedding.frame_sum) == EMBEDDING_SIZE:
        return embedding.frame_sum
    return None


def pool_embeddings(voices: Sequence[Voice]) -> Floats:
    """The unit-length mean of the voices' usable embeddings, or zeros if there are none."""
    sums = [frame_sum for voice in voices if (frame_sum := get_embedding_sum(voice)) is not None]
    return normalize_embedding(sum(map(normalize_embedding, sums), np.zeros(EMBEDDING_SIZE, np.float32)))


def extend_embedding(voice: Voice | None, frame_sum: Floats) -> Embedding:
    """frame_sum added to the voice's embedding, or on its own if the voice has no usable one."""
    previous_sum = get_embedding_sum(voice) if voice else None
    return Embedding(load_encoder()[1], frame_sum if previous_sum is None else previous_sum + frame_sum)
