"""The weights that turn a speaker model's scores into log odds. `training.fit_calibration` fits them."""

from functools import cache

from rtsep.native.structs import Floats
from rtsep.nn.checkpoint import Checkpoint, open_checkpoint
from rtsep.speaker.models import SpeakerModel


@cache
def _open_calibrations() -> Checkpoint:
    return open_checkpoint("calibration.npz", "RTSEP_CALIBRATION")


def get_calibration_name(model: SpeakerModel, kind: str) -> str:
    return f"{'pretrained' if model.is_pretrained else 'bundled'}.{kind}"


def load_calibration(model: SpeakerModel, kind: str, term_count: int) -> Floats:
    return _open_calibrations().get_array(get_calibration_name(model, kind), term_count)
