"""The speaker models that the tracker can use: a pretrained one through onnxruntime, or the bundled encoder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rtsep.constants import (
    EMBEDDING_SIZE,
    FFT_SIZE,
    MAX_SPEAKER_MODELS,
    REFINER_BIN_COUNT,
    SAMPLE_RATE,
)
from rtsep.errors import RtsepError
from rtsep.native.matrices import multiply_matrices
from rtsep.native.structs import Floats, Floats2
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.embedding import get_embedding_sum, normalize_embedding
from rtsep.speaker.model_files import BUNDLED, compute_model_id
from rtsep.speaker.weights import load_encoder
from rtsep.voices.voice import Embedding, Voice

MEL_COUNT = 80
ENROLLMENT_WINDOW_FRAMES = 150
MAX_ENROLLMENT_WINDOWS = 16  # spread over the speech; more would only cost time
PRE_EMPHASIS = 0.97


class Window(NamedTuple):
    """Up to a few seconds of sound, without its pauses."""

    log_powers: Floats2  # (frames, REFINER_BIN_COUNT), all on one scale
    embedding_sum: Floats  # of the bundled encoder's output


class SpeakerModel(ABC):
    name: str
    model_id: bytes  # ENCODER_ID_BYTES of the hash of its weights
    size: int  # of an embedding
    is_pretrained: bool

    @abstractmethod
    def embed_window(self, window: Window) -> Floats:
        """(size,), of unit length. Threads may call it concurrently."""

    def get_enrolled_sum(self, voice: Voice) -> Floats | None:
        """The voice's sum of embeddings over its enrolment, if this model made one."""
        sums = {embedding.encoder_id: embedding.frame_sum for embedding in voice.pretrained_embeddings}
        return frame_sum if len(frame_sum := sums.get(self.model_id, np.zeros(0))) == self.size else None

    def extend_embeddings(self, voice: Voice | None, frame_sum: Floats) -> list[Embedding]:
        """The voice's pretrained embeddings, with frame_sum added to this model's. The oldest ones make room."""
        previous_sum = self.get_enrolled_sum(voice) if voice else None
        kept = [x for x in (voice.pretrained_embeddings if voice else []) if x.encoder_id != self.model_id]
        embedding = Embedding(self.model_id, frame_sum if previous_sum is None else previous_sum + frame_sum)
        return [*kept, embedding][-MAX_SPEAKER_MODELS:]


class BundledModel(SpeakerModel):
    """The engine runs the encoder on every frame anyway, so this costs nothing."""

    name = BUNDLED
    size = EMBEDDING_SIZE
    is_pretrained = False

    def __init__(self) -> None:
        self.model_id = load_encoder()[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_speaker_model, (None,)

    def embed_window(self, window: Window) -> Floats:
        return normalize_embedding(window.embedding_sum)

    def get_enrolled_sum(self, voice: Voice) -> Floats | None:
        return get_embedding_sum(voice)


def _build_filterbank() -> Floats2:
    """(REFINER_BIN_COUNT, MEL_COUNT): Kaldi's mel filters from 20 Hz up, with its pre-emphasis as a gain per bin."""
    hz = np.arange(REFINER_BIN_COUNT)[:, None] * SAMPLE_RATE / FFT_SIZE
    edges = np.linspace(np.log1p(20 / 700), np.log1p(SAMPLE_RATE / 2 / 700), MEL_COUNT + 2)
    filters = (1 - abs(np.log1p(hz / 700) - edges[1:-1]) / (edges[1] - edges[0])).clip(0)
    return (filters * abs(1 - PRE_EMPHASIS * np.exp(2j * np.pi * hz / SAMPLE_RATE)) ** 2).astype(np.float32)


class PretrainedModel(SpeakerModel):
    """A 3D-Speaker model: (1, frames, MEL_COUNT) log mel energies, less their mean over the frames, to an embedding."""

    is_pretrained = True

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # otherwise it stores a device id and uploads events
        import onnxruntime

        self.name = str(path)
        self.model_id = compute_model_id(path)
        self._path = path
        self._filterbank = _build_filterbank()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
            self._input_name = self._session.get_inputs()[0].name
            (self.size,) = self._run(np.eye(MEL_COUNT, dtype=np.float32)).shape
        except Exception as error:  # onnxruntime's errors share no base class
            raise RtsepError(
                f"{path} is not a speaker model of {MEL_COUNT} mel bins: {str(error).partition('\n')[0]}. "
                f"Run `rtsep download`, or use the speaker model {BUNDLED!r}."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return load_speaker_model, (self._path,)

    def _run(self, features: Floats2) -> Floats:
        return self._session.run(None, {self._input_name: features[None]})[0][0]

    def embed_window(self, window: Window) -> Floats:
        power = np.exp(window.log_powers - window.log_powers.max())
        features = np.log(multiply_matrices(power, self._filterbank) + 1e-20)
        return normalize_embedding(self._run(np.subtract(features, features.mean(0), dtype=np.float32)))


def embed_speech(model: SpeakerModel, runs: Sequence[Floats2]) -> Floats:
    """A pretrained model's sum of embeddings over the speech in `runs`, each (frames, BIN_COUNT) of log power."""
    sampled_runs = runs[:: -(-len(runs) // MAX_ENROLLMENT_WINDOWS)]
    frames = np.concatenate(sampled_runs)[:, :REFINER_BIN_COUNT]
    frames = frames[np.exp(frames).mean(1) > SPEECH_POWER]
    windows = np.array_split(frames, max(len(frames) // ENROLLMENT_WINDOW_FRAMES, 1))
    indices = np.unique(np.linspace(0, len(windows) - 1, MAX_ENROLLMENT_WINDOWS).round().astype(int))
    mean = np.mean([model.embed_window(Window(windows[index], np.zeros(0, np.float32))) for index in indices], 0)
    return mean * np.float32(len(frames) * len(runs) / len(sampled_runs))


@cache
def load_speaker_model(path: Path | None) -> SpeakerModel:
    """One instance for all streams. path: from `locate_speaker_model`."""
    return PretrainedModel(path) if path else BundledModel()
