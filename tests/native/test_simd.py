import os
import subprocess
import sys

import soundfile

import rtsep
from rtsep.evaluation.measures import compute_snr


def test_a_processor_without_avx2_gives_the_same_output(mixture):
    """Numba's generic processor has only the architecture's baseline instructions."""
    soundfile.write("mixture.wav", mixture, 16000, "FLOAT")
    command = [sys.executable, "-m", "rtsep", "separate", "mixture.wav", "--target", "speakerA", "-o", "out.wav"]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": "cache"}, check=True)
    assert compute_snr(soundfile.read("out.wav")[0], rtsep.separate(mixture, 16000, "speakerA")) > 40
