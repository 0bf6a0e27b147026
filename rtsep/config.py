"""The separation parameters, validated once at the API boundary."""

import math
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from rtsep.constants import MAX_OTHERS, METHODS, REFINED_TOP_N, TOP_N
from rtsep.errors import RtsepError
from rtsep.speaker.model_files import BUNDLED, SpeakerModelLike, locate_speaker_model
from rtsep.speaker.models import SpeakerModel, load_speaker_model
from rtsep.voices.background import is_background_voice, load_background_voice
from rtsep.voices.store import load_voice
from rtsep.voices.voice import Voice

type VoiceLike = Voice | str | os.PathLike[str]
type Voices = VoiceLike | Iterable[VoiceLike]


def resolve_voice(voice: VoiceLike, parameter_name: str = "target") -> Voice:
    if not isinstance(voice, Voice | str | os.PathLike):
        raise RtsepError(f"{parameter_name} must be a Voice, a voice's name or its path, not {type(voice).__name__}.")
    return voice if isinstance(voice, Voice) else load_voice(voice)


def resolve_target(target: VoiceLike | None) -> Voice:
    """With no target, the background voice, which the engine then turns into the caller's."""
    if target is None:
        return load_background_voice()
    if is_background_voice(voice := resolve_voice(target)):
        raise RtsepError(
            "The voice `anyone` stands for unknown talkers, and as a target it mutes some callers. To keep whoever is "
            "nearest the microphone, leave out --target, or pass None as the target."
        )
    return voice


def resolve_other_voices(others: Voices | None) -> list[Voice]:
    """The other talkers' voices. With none given, the background voice `anyone` models unknown talkers."""
    if isinstance(others, Voice | str | os.PathLike):
        others = [others]
    if not isinstance(others, Iterable | None):
        raise RtsepError(
            f"others must be a voice or a list of voices, not {type(others).__name__}. "
            "Pass a sample rate by name, as in sample_rate=8000."
        )
    voices = [] if others is None else list(islice(others, MAX_OTHERS + 1))
    if len(voices) > MAX_OTHERS:
        raise RtsepError(f"At most {MAX_OTHERS} other talkers can be named in others. Leave out the quietest.")
    return [resolve_voice(voice, "Each item of others") for voice in voices or [load_background_voice()]]


def resolve_speaker_model(speaker_model: SpeakerModel | SpeakerModelLike) -> SpeakerModel:
    if isinstance(speaker_model, SpeakerModel):
        return speaker_model
    return load_speaker_model(locate_speaker_model(speaker_model))


def validate_flag(value: bool, parameter_name: str) -> bool:
    if value not in (True, False):
        raise RtsepError(f"{parameter_name} must be True or False, not {value!r}.")
    return bool(value)


def validate_top_n(top_n: int) -> int:
    if not isinstance(top_n, numbers.Integral) or top_n < 0:
        raise RtsepError(f"top_n must be a whole number, or 0 for every pair, not {top_n!r}.")
    return int(top_n)


def validate_strength(strength: float) -> float:
    if not (isinstance(strength, numbers.Real) and 0 <= strength <= 1):
        raise RtsepError(f"strength must lie between 0 (the input, untouched) and 1 (full), not {strength!r}.")
    return float(strength)


def validate_hangover(hangover_ms: float) -> float:
    if not (isinstance(hangover_ms, numbers.Real) and 0 <= hangover_ms < math.inf):
        raise RtsepError(f"hangover_ms must be a finite number of milliseconds, 0 or more, not {hangover_ms!r}.")
    return float(hangover_ms)


@dataclass(frozen=True)
class Config:
    target: Voice
    others: list[Voice]
    method: str
    top_n: int
    paper: bool
    strength: float
    speaker_model: SpeakerModel
    is_realtime: bool = False  # a late result of the tracker applies when it comes, instead of being waited for
    expects_unknown_talkers: bool = True  # talkers who are neither `target` nor in `others`
    uses_tracker: bool = True  # False leaves out the gate too, so that the output is the refiner's


def create_config(
    target: VoiceLike | None,
    others: Voices = (),
    method: str | None = None,
    top_n: int | None = None,
    paper: bool = False,
    strength: float = 1.0,
    speaker_model: SpeakerModel | SpeakerModelLike = None,
    realtime: bool = False,
) -> Config:
    paper = validate_flag(paper, "paper")
    method = str(method or ("soft-mask" if paper else "refined")).lower()
    if method not in METHODS:
        raise RtsepError(f"No method {method!r}. Choose from {', '.join(METHODS)}.")
    if paper and method == "refined":
        raise RtsepError(f"The paper's setting is for the paper's methods. Choose from {', '.join(METHODS[1:])}.")
    if top_n is None:
        top_n = REFINED_TOP_N if method == "refined" else TOP_N
    top_n = 0 if paper else validate_top_n(top_n)
    return Config(
        resolve_target(target),
        resolve_other_voices(others),
        method,
        top_n,
        paper,
        validate_strength(strength),
        resolve_speaker_model(speaker_model if method == "refined" else BUNDLED),
        validate_flag(realtime, "realtime"),
    )


def validate_stream_config(config: Config) -> None:
    """Refuse the options that a stream cannot combine with enrolling its own target."""
    if not is_background_voice(config.target):
        return
    if config.method != "refined":
        raise RtsepError(f"The method {config.method} needs an enrolled target. Name one, or use the default method.")
    if len(config.others) > 1 or not is_background_voice(config.others[0]):
        raise RtsepError("Other talkers can be named only beside an enrolled target. Name one, or leave them out.")
