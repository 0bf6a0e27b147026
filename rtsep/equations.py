"""The paper's equations on their own, for those who study the method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsep.config import VoiceLike, Voices, resolve_other_voices, resolve_voice, validate_top_n
from rtsep.constants import BIN_COUNT
from rtsep.dsp.frontend import PADDED_BIN_COUNT
from rtsep.errors import RtsepError
from rtsep.inference.estimates import Estimates, estimate_frames
from rtsep.inference.search import Search
from rtsep.inference.talker import TalkerModel
from rtsep.native.structs import zeros


class Posterior(NamedTuple):
    mask: NDArray[np.float32]  # (frames, 257): the probability that the target is the loudest in a bin (27)
    mmse: NDArray[np.float32]  # (frames, 257): the target's expected log power (22)


def posterior(log_power: ArrayLike, target: VoiceLike, other: Voices, top_n: int = 0, temper: float = 1.0) -> Posterior:
    """The soft mask and MMSE estimate of each frame of `log_power` (frames, 257), on the voices' own scale.

    `other` is a voice, or several that speak at once. `top_n` keeps that many combinations of components, and 0 all.
    The likelihood is raised to the power `temper`. Frames are independent: no level tracking and no transitions.
    """
    z = np.ascontiguousarray(log_power, np.float32)
    if z.ndim != 2 or z.shape[1] != BIN_COUNT:
        raise RtsepError(f"log_power must have shape (frames, {BIN_COUNT}), not {z.shape}.")
    if not (abs(z) <= 1e3).all():
        raise RtsepError("log_power must be finite and within ±1000. Add a small floor to the power before the log.")
    if not 0 < temper <= 100:
        raise RtsepError(f"temper must be above 0 and at most 100, not {temper!r}.")
    talkers = [TalkerModel(voice) for voice in (resolve_voice(target), *resolve_other_voices(other))]
    result = Posterior(np.empty_like(z), np.empty_like(z))
    estimate_frames(
        Estimates(Search(talkers, temper, validate_top_n(top_n)), is_exact=True), z, zeros(PADDED_BIN_COUNT), *result
    )
    return result
