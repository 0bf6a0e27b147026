from pathlib import Path

import numpy as np
from matplotlib.image import imread

from rtsep.evaluation.plots import draw_comparison


def test_a_loud_transient_does_not_darken_a_quiet_recording(target):
    brightness = []
    for amplitude in (0, 1):
        samples = 0.003 * target
        samples[8000:8100] += amplitude * np.hanning(100)
        draw_comparison({"speech": samples}, 16000, Path("plot.png"), ".png")
        brightness.append(imread("plot.png")[40:150, 600:1000, :3].mean())
    assert brightness[1] > 0.85 * brightness[0] > 0.2
