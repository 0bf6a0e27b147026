"""Enrol the bundled voices with whichever pretrained model is in use, from the clips that come with them."""

from dataclasses import replace
from functools import cache

import numpy as np

from rtsep.constants import PRESETS_DIRECTORY, SAMPLE_RATE
from rtsep.dsp.frontend import analyze_recording
from rtsep.native.structs import Floats
from rtsep.speaker.models import SpeakerModel, embed_speech, load_speaker_model
from rtsep.voices.voice import Voice, read_voice

ENROLLED_PRESET_NAMES = ("speakerA", "speakerB")


@cache
def _read_means(name: str) -> Floats:
    return read_voice(PRESETS_DIRECTORY / f"{name}.voice").means


@cache
def _embed_preset(name: str, model: SpeakerModel) -> Floats:
    import soundfile

    audio = soundfile.read(PRESETS_DIRECTORY / f"{name}-enrolment.flac", dtype="float32")[0]
    return embed_speech(model, [analyze_recording(audio, SAMPLE_RATE)])


def add_preset_embedding(voice: Voice, model: SpeakerModel) -> Voice:
    """A bundled voice with the model's embedding. Any other voice is returned as it is."""
    if model.is_pretrained and model.get_enrolled_sum(voice) is None:
        for name in ENROLLED_PRESET_NAMES:
            if np.array_equal(voice.means, _read_means(name)):
                return replace(voice, pretrained_embeddings=model.extend_embeddings(voice, _embed_preset(name, model)))
    return voice


def select_speaker_model(target: Voice | None, model: SpeakerModel) -> SpeakerModel:
    """`model`, or the bundled encoder for a target that `model` has not enrolled."""
    if target and model.get_enrolled_sum(add_preset_embedding(target, model)) is None:
        return load_speaker_model(None)
    return model
