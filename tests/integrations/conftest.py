import numpy as np
import pytest


@pytest.fixture(scope="session")
def call(target, colleague):
    """Three parts: the caller's first turn and a pause; a talker 12 dB down; the caller over that talker."""
    background = 0.25 * target.std() / colleague.std() * colleague
    return (
        np.pad(target[:80000], (0, 24000)),
        background[:64000],
        np.pad(target[80000:128000] + background[64000:112000], (0, 24000)),
    )
