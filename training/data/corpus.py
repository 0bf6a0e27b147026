"""Load speakers onto the training device and cut clips from them at several speeds."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from rtsep.constants import SAMPLE_RATE
from training.data.audio_files import list_audio_files, measure_log_pitch, read_audio

NATURAL_SPEED_INDEX = 8
SPEEDS = tuple(1.036**step for step in range(-8, 9))  # resampling factors; a step of three makes a new voice
MIN_SPEAKER_SECONDS = 7.0
FAMILY_SHARES = {"libri": 29, "cv": 41, "vctk": 6, "ocean": 5, "words": 5, "crema": 4, "harper": 3}
DEFAULT_FAMILY_SHARE = 1.2


class Speaker(NamedTuple):
    name: str  # FAMILY-ID
    audio: NDArray[np.float16]  # the sessions in sequence, each at unit power
    session_count: int
    log_pitch: float


def normalize_power(x: Tensor) -> Tensor:
    return x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-5)


def read_directory(directory: Path) -> list[NDArray[np.float32]]:
    """The first channel of each audio file under `directory`, at 16 kHz."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(read_audio, list_audio_files(directory)))


def read_speaker(directory: Path) -> Speaker:
    """Each file is one session."""
    sessions = [(x - x.mean()) / (x.std() + 1e-9) for x in read_directory(directory)]
    audio = np.concatenate(sessions)
    return Speaker(directory.name, audio.astype(np.float16), len(sessions), measure_log_pitch(audio))


def read_speakers(directory: Path) -> list[Speaker]:
    """One speaker per subdirectory."""
    with ThreadPoolExecutor() as pool:
        speakers = pool.map(read_speaker, sorted(path for path in directory.iterdir() if path.is_dir()))
        return [speaker for speaker in speakers if len(speaker.audio) >= MIN_SPEAKER_SECONDS * SAMPLE_RATE]


class Corpus:
    def __init__(self, speakers: list[Speaker], device: str) -> None:
        families = [speaker.name.split("-")[0] for speaker in speakers]
        family = torch.tensor([families.index(name) for name in families], device=device)
        is_same_family = family[:, None] == family
        self.sample_counts = torch.tensor([len(speaker.audio) for speaker in speakers], device=device)
        self.session_counts = torch.tensor([speaker.session_count for speaker in speakers], device=device)
        self.log_pitch = torch.tensor([speaker.log_pitch for speaker in speakers], device=device)
        weight = self.sample_counts**0.55 * self.session_counts.clamp(max=3) ** 0.6
        share = torch.tensor([FAMILY_SHARES.get(name, DEFAULT_FAMILY_SHARE) for name in families], device=device)
        self.weight = share * weight / (is_same_family * weight).sum(1)
        similarity = torch.exp(-(((self.log_pitch[:, None] - self.log_pitch) / 0.2) ** 2))
        similarity = similarity * torch.where(is_same_family, 1, 0.25)
        self.pair_weight = (self.weight * (0.1 + similarity)).fill_diagonal_(0)  # hard pairs are mixed more often
        self.speeds = torch.tensor(SPEEDS, device=device)
        self._audio = torch.cat([torch.from_numpy(speaker.audio).to(device) for speaker in speakers])
        self._offsets = self.sample_counts.cumsum(0) - self.sample_counts

    def get_length(self, speaker: Tensor, speed_index: Tensor) -> Tensor:
        """(n, 1): each speaker's number of samples at that speed."""
        return (self.sample_counts[speaker] / self.speeds[speed_index])[:, None]

    def cut_clips(self, speaker: Tensor, speed_index: Tensor, start: Tensor, share: Tensor, samples: int) -> Tensor:
        """(n, samples): loop over a share (n, 1) of each speaker's audio that begins at the share `start`.

        A slowed clip keeps the spectrum's mirror image, so that its bandwidth does not identify it.
        """
        clips = torch.empty(len(speaker), samples, device=speaker.device)
        indices = speed_index.cpu()
        for index in indices.unique().tolist():
            rows = (indices == index).nonzero()[:, 0]
            padding = -len(rows) % (1 + len(speaker) // 32)  # each new batch size costs cuFFT a new plan
            rows = torch.cat([rows, rows[:1].expand(padding)]).to(speaker.device)
            count = self.sample_counts[speaker[rows], None]
            steps = torch.arange(next_fast_len(round(samples * SPEEDS[index])), device=speaker.device).int()
            position = (start[rows] % 1 * count).int() + steps % (share[rows] * count).int()
            audio = self._audio[self._offsets[speaker[rows], None] + position % count.int()]
            spectrum = torch.fft.fft(audio.float())[:, : samples // 2 + 1].clone()
            spectrum[:, len(steps) // 2 :] *= 0.6
            clips[rows] = torch.fft.irfft(spectrum, samples)
        return clips
