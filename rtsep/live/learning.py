"""`--learn`: add what an engine has learnt of its target to the saved voice."""

from pathlib import Path

from rtsep.constants import PRESETS_DIRECTORY
from rtsep.engine import Engine
from rtsep.enrolment import extend_voice_from_stream
from rtsep.errors import RtsepError
from rtsep.speaker.embedding import get_embedding_sum
from rtsep.voices.store import load_voice, lock_voice


def save_learnt_voice(path: Path, engine: Engine) -> str:
    """Call once `engine` has stopped. Returns a line for the user."""
    if path.parent.resolve() == PRESETS_DIRECTORY.resolve():
        return f"{path.stem} is bundled with rtsep, so it is unchanged."
    try:
        with lock_voice(path.stem):
            # Read again, because another process may have changed it since the stream began.
            saved_voice = load_voice(path)
            if get_embedding_sum(saved_voice) is None:
                return f"{path.stem} is unchanged: it has no embedding to match speech with. Run `rtsep enroll --add`."
            voice = extend_voice_from_stream(saved_voice, engine)
            if voice is None:
                return f"{path.stem} is unchanged: too little of the speech matched its enrolment."
            voice.save(path)
    except (RtsepError, OSError) as error:
        return f"{path.stem} is unchanged: {error}"
    return f"Added this run's speech to {path.stem}: {path}"
