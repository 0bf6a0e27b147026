"""The cohort's embeddings, which are computed once for each speaker model and cached on disk.

The cohort is 200 other people. A score counts only by how far it exceeds those of the nearest of them.
"""

import hashlib
import io
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from rtsep.atomic import replace_atomically
from rtsep.constants import EMBEDDING_SIZE, PRESETS_DIRECTORY, REFINER_BIN_COUNT, SAMPLE_RATE
from rtsep.dsp.frontend import analyze_recording
from rtsep.errors import RtsepError
from rtsep.native.structs import Floats, Floats2
from rtsep.samples import Samples
from rtsep.speaker.encoder import SpeakerEncoder, encode_frames
from rtsep.speaker.models import SpeakerModel, Window

CLIP_FRAMES = 80
NEAREST_COUNT = 20
_CACHE_VERSION = b"1"  # change it with the cohort, or with the way in which a window is embedded


class Cohort(NamedTuple):
    wideband: Floats2  # (people, the model's size)
    narrowband: Floats2


def _embed_clips(model: SpeakerModel, audio: Samples) -> Floats2:
    log_powers = analyze_recording(audio, SAMPLE_RATE)
    embeddings = np.zeros((len(log_powers), EMBEDDING_SIZE), np.float32)
    encode_frames(SpeakerEncoder(), log_powers, embeddings)
    clips = log_powers[:, :REFINER_BIN_COUNT].reshape(-1, CLIP_FRAMES, REFINER_BIN_COUNT)
    sums = embeddings.reshape(len(clips), CLIP_FRAMES, -1)[:, CLIP_FRAMES // 2 :].sum(1)  # the encoder's output lags
    return np.array([model.embed_window(window) for window in map(Window, clips, sums, strict=True)])


def _embed_cohort(model: SpeakerModel) -> Cohort:
    import soundfile

    from rtsep.dsp.telephone import apply_telephone_band

    audio = soundfile.read(PRESETS_DIRECTORY / "cohort.opus", dtype="float32")[0]
    return Cohort(_embed_clips(model, audio), _embed_clips(model, apply_telephone_band(audio)))


@cache
def load_cohort(model: SpeakerModel) -> Cohort:
    key = hashlib.sha256(_CACHE_VERSION + model.model_id).hexdigest()[:16]
    path = user_cache_path("rtsep", appauthor=False) / f"cohort-{key}.npy"
    with suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            return Cohort(*np.load(io.BytesIO(data[32:])))
    cohort = _embed_cohort(model)
    np.save(file := io.BytesIO(), cohort)
    with suppress(OSError, RtsepError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as partial_path:
            partial_path.write_bytes(hashlib.sha256(file.getvalue()).digest() + file.getvalue())
    return cohort


def score_cohort(cohort: Floats2, embedding: Floats) -> float:
    """The mean cosine of a unit-length embedding to the nearest people of `cohort`."""
    return float(np.sort(cohort @ embedding)[-NEAREST_COUNT:].mean())
