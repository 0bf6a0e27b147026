"""Feed a speech recogniser from the stream: `python examples/recognise.py NAME RECORDING`, 16 kHz mono."""

import sys

import numpy as np
import soundfile
from transformers import pipeline

import rtsep

BLOCK_SAMPLES = 320  # 20 ms, as in a call
LEAD_BLOCKS = 10  # kept from before `is_speaking` rises

voice_name, recording_path = sys.argv[1:]
recognize_speech = pipeline("automatic-speech-recognition", "facebook/wav2vec2-base-960h")
separator = rtsep.Separator(voice_name)
turn: list[np.ndarray] = []

for block in soundfile.blocks(recording_path, BLOCK_SAMPLES, dtype="float32"):
    was_speaking = separator.is_speaking
    turn.append(separator.process(block))
    if not (was_speaking or separator.is_speaking):
        del turn[:-LEAD_BLOCKS]
    elif not separator.is_speaking:
        print(recognize_speech(np.concatenate(turn))["text"], flush=True)
        turn = []
if separator.is_speaking:
    print(recognize_speech(np.concatenate([*turn, separator.flush()]))["text"])
