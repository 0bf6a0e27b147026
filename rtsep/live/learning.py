"""Add a stream's speech to a saved voice. Each function returns a line for the user."""

from collections.abc import Callable
from pathlib import Path

from rtsep.engine import Engine
from rtsep.enrollment.recordings import enroll
from rtsep.enrollment.streams import extend_voice_from_stream
from rtsep.errors import RtsepError
from rtsep.samples import Samples
from rtsep.speaker.embedding import get_embedding_sum
from rtsep.voices.store import is_bundled_voice, load_voice, lock_voice
from rtsep.voices.voice import Voice


def _update_voice(path: Path, extend_voice: Callable[[Voice], Voice], description: str) -> str:
    if is_bundled_voice(path):
        return f"{path.stem} is bundled with rtsep, so it is unchanged."
    try:
        with lock_voice(path.stem):
            # Read again, because another process may have changed it since the stream began.
            extend_voice(load_voice(path)).save(path)
    except (RtsepError, OSError) as error:
        return f"{path.stem} is unchanged: {error}"
    return f"Added {description} to {path.stem}: {path}"


def save_learned_voice(path: Path, engine: Engine) -> str:
    """`--learn`: add what `engine`, which has stopped, has learnt of its target."""

    def extend_voice(saved_voice: Voice) -> Voice:
        if get_embedding_sum(saved_voice) is None:
            raise RtsepError("it has no embedding to match speech with. Run `rtsep enroll --add`.")
        if (voice := extend_voice_from_stream(saved_voice, engine)) is None:
            raise RtsepError("too little of the speech matched its enrolment.")
        return voice

    return _update_voice(path, extend_voice, "this run's speech")


def save_suppressed_speech(path: Path, samples: Samples, sample_rate: int, speaker_model: str | None) -> str:
    """Add speech that the engine removed and the user has identified as their own."""
    description = f"the last {len(samples) / sample_rate:.0f} s of removed speech"
    return _update_voice(
        path, lambda voice: enroll(samples, sample_rate, extend=voice, speaker_model=speaker_model), description
    )
