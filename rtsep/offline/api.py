"""Find who speaks when in a recording that is held in an array."""

from collections.abc import Mapping
from typing import NamedTuple

from numpy.typing import ArrayLike

from rtsep.config import VoiceLike, resolve_voice
from rtsep.errors import RtsepError
from rtsep.offline.speakers.discovery import find_speakers, validate_speaker_count
from rtsep.offline.tracks.separation import MultitrackSeparator
from rtsep.offline.turns import Turn, find_turns
from rtsep.samples import downmix_to_mono, validate_sample_rate
from rtsep.voices.voice import Voice


class Diarization(NamedTuple):
    turns: list[Turn]  # in order of their start; they may overlap
    voices: dict[str, Voice]  # by speaker, in the order in which they first speak


def diarize(
    audio: ArrayLike, sample_rate: int, speakers: int | None = None, targets: Mapping[str, VoiceLike] | None = None
) -> Diarization:
    """The turns and voices of everyone in `audio`, of shape (samples,) or (samples, channels).

    speakers: how many people speak. By default that is estimated.
    targets: known voices by name, which name the speakers that they match. The others are speaker-1, speaker-2, ...
    """
    sample_rate = validate_sample_rate(sample_rate)
    validate_speaker_count(speakers)
    if not isinstance(targets, Mapping | None):
        raise RtsepError(
            f"targets must map names to voices, as in {{'host': voice}}, not be a {type(targets).__name__}."
        )
    known = {name: resolve_voice(voice, "Each value of targets") for name, voice in (targets or {}).items()}
    samples = downmix_to_mono(audio)
    voices = find_speakers(lambda: [samples], sample_rate, speakers, known)
    separator = MultitrackSeparator(list(voices.values()), sample_rate, {}, is_everyone=True)
    for _ in separator.separate_blocks([samples[None]]):
        pass
    return Diarization(find_turns(voices, separator.get_audible_powers(), len(samples) / sample_rate), voices)
