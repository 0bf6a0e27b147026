"""`rtsep.separate` and `rtsep.diarize`, for a whole recording that is held in an array."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsep.config import Config, VoiceLike, Voices, create_config, resolve_voice, validate_flag
from rtsep.errors import RtsepError
from rtsep.offline.tracks.estimates import run_engine
from rtsep.offline.turns import Turn
from rtsep.samples import Samples, downmix_to_mono, from_float, validate_sample_rate
from rtsep.speaker.model_files import SpeakerModelLike
from rtsep.voices.background import is_background_voice
from rtsep.voices.voice import Voice


class Diarization(NamedTuple):
    turns: list[Turn]  # in order of their start; they may overlap
    voices: dict[str, Voice]  # by speaker, in the order in which they first speak


def _separate_offline(config: Config, sample_rate: int, samples: Samples) -> Samples:
    from rtsep.offline.pipeline import OfflinePipeline

    targets = {} if is_background_voice(config.target) else {"target": config.target}
    others = {f"other {number}": voice for number, voice in enumerate(config.others, 1)}
    pipeline = OfflinePipeline(config, sample_rate, targets, others, None if targets else lambda: [samples])
    return np.concatenate([samples[:0], *(block[1] for block in pipeline.separate_blocks([samples[None]]))])


def separate(
    audio: ArrayLike,
    sample_rate: int,
    target: VoiceLike | None,
    others: Voices = (),
    method: str | None = None,
    top_n: int | None = None,
    *,
    paper: bool = False,
    strength: float = 1.0,
    offline: bool = False,
    speaker_model: SpeakerModelLike = None,
) -> NDArray[Any]:
    """The target in `audio` (samples,) or (samples, channels): mono, of the same length and type, and lined up with it.

    target: None keeps the nearest talker.
    offline: learn the voices from the recording first, and use look-ahead. It is better, and several times slower.
    The other arguments are those of `Separator`.
    """
    audio = np.asarray(audio)
    offline = validate_flag(offline, "offline")
    sample_rate = validate_sample_rate(sample_rate)
    config = create_config(target, others, method, top_n, paper, strength, speaker_model)
    samples = downmix_to_mono(audio)
    if not offline:
        return from_float(run_engine(config, sample_rate, samples), audio.dtype)
    output = _separate_offline(config, sample_rate, samples)
    if config.strength < 1:
        output = config.strength * output + (1 - config.strength) * np.nan_to_num(samples, posinf=0, neginf=0)
    return from_float(output, audio.dtype)


def diarize(
    audio: ArrayLike,
    sample_rate: int,
    speakers: int | None = None,
    targets: Mapping[str, VoiceLike] | None = None,
    *,
    speaker_model: SpeakerModelLike = None,
) -> Diarization:
    """The turns and voices of everyone in `audio`, of shape (samples,) or (samples, channels).

    speakers: how many people speak. By default that is estimated.
    targets: known voices by name, which name the speakers that they match. The others are speaker-1, speaker-2, ...
    speaker_model: as for `Separator`.
    """
    from rtsep.offline.pipeline import OfflinePipeline
    from rtsep.offline.speakers.discovery import validate_speaker_count

    sample_rate = validate_sample_rate(sample_rate)
    validate_speaker_count(speakers)
    if not isinstance(targets, Mapping | None):
        raise RtsepError(
            f"targets must map names to voices, as in {{'host': voice}}, not be a {type(targets).__name__}."
        )
    known = {name: resolve_voice(voice, "Each value of targets") for name, voice in (targets or {}).items()}
    samples = downmix_to_mono(audio)
    config = create_config(None, speaker_model=speaker_model)
    pipeline = OfflinePipeline(config, sample_rate, known, {}, lambda: [samples], speakers)
    for _ in pipeline.separate_blocks([samples[None]]):
        pass
    return Diarization(pipeline.list_turns(len(samples) / sample_rate), pipeline.voices)
