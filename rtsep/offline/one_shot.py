"""Separate a whole recording that is held in an array."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsep.config import VoiceLike, Voices, create_config
from rtsep.errors import RtsepError
from rtsep.offline.tracks.estimates import run_engine
from rtsep.samples import Samples, downmix_to_mono, from_float, validate_sample_rate
from rtsep.voices.background import is_background_voice
from rtsep.voices.voice import Voice


def _separate_offline(
    samples: Samples, sample_rate: int, target: Voice | None, others: list[Voice], options: dict[str, Any]
) -> Samples:
    from rtsep.offline.tracks.separation import MultitrackSeparator

    if target is None:
        from rtsep.offline.speakers.discovery import find_speakers

        known = {f"other {index}": voice for index, voice in enumerate(others)}
        voices = find_speakers(lambda: [samples], sample_rate, None, known)
        if voices.keys() == known.keys():
            return np.zeros_like(samples)
        ordered = [voices[name] for name in sorted(voices, key=lambda name: name in known)]
    else:
        ordered = [target, *others]
    separator = MultitrackSeparator(ordered, sample_rate, options, is_everyone=target is None)
    return np.concatenate([samples[:0], *(block[1] for block in separator.separate_blocks([samples[None]]))])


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
) -> NDArray[Any]:
    """The target in `audio` (samples,) or (samples, channels): mono, of the same length and type, and lined up with it.

    target: None keeps the first talker.
    offline: learn the voices from the recording first, and use look-ahead. It is better, and several times slower.
    The other arguments are those of `Separator`.
    """
    audio = np.asarray(audio)
    if offline not in (True, False):
        raise RtsepError(f"offline must be True or False, not {offline!r}.")
    sample_rate = validate_sample_rate(sample_rate)
    config = create_config(target, others, method, top_n, paper, strength)
    samples = downmix_to_mono(audio)
    if not offline:
        return from_float(run_engine(config, sample_rate, samples), audio.dtype)
    output = _separate_offline(
        samples,
        sample_rate,
        None if target is None else config.target,
        [voice for voice in config.others if not is_background_voice(voice)],
        {"method": method, "top_n": top_n, "paper": paper},
    )
    if config.strength < 1:
        output = config.strength * output + (1 - config.strength) * np.nan_to_num(samples, posinf=0, neginf=0)
    return from_float(output, audio.dtype)
