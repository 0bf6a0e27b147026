"""Train the speech detector: an MLP on the speaker encoder's last hidden layer."""

import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rtsep.constants import BIN_COUNT, EMBEDDING_SIZE, HOP_SAMPLES, SAMPLE_RATE
from rtsep.dsp.frontend import analyze_recording
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.samples import Samples
from rtsep.speaker.dimensions import SPEECH_DETECTOR_SIZES, SPEECH_POWER, STEP_FRAMES
from rtsep.speaker.encoder import SpeakerEncoder, encode_frames
from training.data.recordings import Recordings, convolve, loop_audio, normalize
from training.data.whisper import synthesize_whisper
from training.models.layers import build_mlp, save_checkpoint
from training.options import add_data_arguments, create_parser

CLIP_SAMPLES = 2 * SAMPLE_RATE
CLIP_COUNT = 8  # in a stream, so that the encoder's state carries from one kind of sound to another
BATCH_SIZE = 1024
STEP_SAMPLES = STEP_FRAMES * HOP_SAMPLES


def draw_clip(recordings: Recordings, speech: Samples) -> tuple[Samples, tuple[bool, bool]]:
    """A clip, and whether it is speech and whether it is whispered."""
    random = recordings.random
    if recordings.is_drawn(0.5):
        keywords = [("music", "notes"), ("cry", "rooster", "dog"), ("typing",), ()][random.integers(4)]
        is_synthetic = recordings.is_drawn(0.15)
        clip = (
            recordings.draw_synthetic_noise(CLIP_SAMPLES)
            if is_synthetic
            else recordings.draw_noise(CLIP_SAMPLES, *keywords)
        )
        return clip, (False, False)
    clip = loop_audio(speech, int(random.integers(len(speech))), CLIP_SAMPLES)
    if is_whispered := recordings.is_drawn(0.15):
        clip = synthesize_whisper(clip, random)
    return clip[:: -1 if recordings.is_drawn(0.05) else 1], (True, is_whispered)  # offline mode reverses speech


def build_examples(recordings: Recordings, speakers: list[Samples]) -> tuple[Tensor, Tensor]:
    """The encoder's hidden layer at each audible step of one stream, and the labels."""
    random = recordings.random
    clips, labels = [], []
    for _ in range(CLIP_COUNT):
        clip, label = draw_clip(recordings, speakers[random.integers(len(speakers))])
        clip = recordings.apply_microphone(clip) if recordings.is_drawn(0.5) else clip
        clip = convolve(clip, recordings.draw_room()) if recordings.is_drawn(0.5) else clip
        clips.append(normalize(clip) * 10 ** random.uniform(-0.4, 0.2))
        labels.append(label)
    audio = clean = np.concatenate(clips)
    if recordings.is_drawn(0.5):
        audio = audio + 10 ** random.uniform(-1.8, -0.6) * recordings.draw_noise(len(audio))
    if recordings.is_drawn(0.35):
        audio = apply_telephone_band(audio)
    audio = (audio + 10 ** random.uniform(-4, -2) * random.standard_normal(len(audio))).astype(np.float32)
    log_powers = analyze_recording(audio, SAMPLE_RATE)
    encoder, scratch, summaries = SpeakerEncoder(), np.empty((STEP_FRAMES, EMBEDDING_SIZE), np.float32), []
    for step in log_powers.reshape(-1, STEP_FRAMES, BIN_COUNT):
        encode_frames(encoder, step, scratch)
        summaries.append(encoder.summary.copy())
    power = np.square(np.roll(clean, STEP_SAMPLES)).reshape(-1, STEP_SAMPLES).mean(1)
    step_labels = np.roll(np.repeat(labels, CLIP_SAMPLES // STEP_SAMPLES, 0), 1, 0)
    is_used = (power > 3 * SPEECH_POWER) | ~step_labels[:, 0]
    return torch.tensor(np.array(summaries)[is_used]).half(), torch.tensor(step_labels[is_used])


def main() -> None:
    parser = create_parser(__doc__)
    add_data_arguments(parser)
    parser.add_argument("output", type=Path, help="the .npz checkpoint to write")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    recordings = Recordings(arguments.speakers, arguments.noises, arguments.rooms, arguments.seed)
    deadline = time.time() + arguments.seconds
    examples: list[tuple[Tensor, Tensor]] = []
    while not examples or time.time() < deadline - arguments.seconds / 5:
        speakers = [np.concatenate(sessions) for sessions in recordings.draw_speakers(4)]
        examples += [build_examples(recordings, speakers) for _ in range(6)]
    inputs, labels = (torch.cat(column) for column in zip(*examples, strict=True))
    training_count = len(inputs) * 19 // 20
    model = nn.ModuleDict({"mlp": build_mlp(*SPEECH_DETECTOR_SIZES)})
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    while (remaining_seconds := deadline - time.time()) > 0:
        optimizer.param_groups[0]["lr"] = 0.03 * remaining_seconds / arguments.seconds
        rows = torch.randint(training_count, (BATCH_SIZE,))
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model["mlp"](inputs[rows].float()), labels[rows].float()).backward()
        optimizer.step()
    errors = ((model["mlp"](inputs[training_count:].float()) > 0) != labels[training_count:]).float().mean(0)
    print(f"{len(inputs)} steps; held-out errors: speech {errors[0]:.1%}, whisper {errors[1]:.1%}")
    save_checkpoint(model, arguments.output)


if __name__ == "__main__":
    main()
