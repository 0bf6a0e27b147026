"""Channels that tests pass speech through."""

import io

import av
import numpy as np
import soundfile
from scipy.signal import resample_poly


def transmit(audio, codec_name, loss_rate=0.02):
    """16 kHz audio through a codec (`pcm_mulaw`, `libopus`), at 8 kHz and lined up with it.

    A lost 20 ms packet becomes silence, as in a receiver without concealment.
    """
    narrowband = resample_poly(audio, 1, 2)
    frame = av.AudioFrame.from_ndarray((narrowband * 32768).clip(-32768, 32767).astype(np.int16)[None], layout="mono")
    frame.sample_rate = 8000
    file = io.BytesIO()
    with av.open(file, "w", format="ogg" if codec_name == "libopus" else "wav") as container:
        stream = container.add_stream(codec_name, 8000, layout="mono", bit_rate=16000)
        container.mux(stream.encode(frame) + stream.encode(None))
    decoded = soundfile.read(io.BytesIO(file.getvalue()), len(narrowband), dtype="float32", fill_value=0)[0]
    is_received = np.random.default_rng(len(audio)).random(len(decoded) // 160 + 1) >= loss_rate
    return decoded * is_received.repeat(160)[: len(decoded)]
