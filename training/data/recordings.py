"""Speech, noises and rooms as NumPy arrays, and the channels that the tracker's training streams pass through."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, rfft
from scipy.signal import lfilter, oaconvolve, resample_poly

from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples
from training.data.audio_files import is_held_out, list_audio_files, measure_log_pitch, read_audio

MAX_RESPONSE_SAMPLES = 8000
MIN_SPEAKER_BYTES = 110_000  # about 25 s of Opus
FAMILY_SHARES = {"cv": 5.0, "libri": 3.0, "vctk": 1.5}  # any other has 0.5
EQUALIZER_POINT_COUNT = 9
DYNAMICS_DB = 4.0  # the mean drop in level


def normalize(audio: NDArray[np.floating]) -> Samples:
    return (audio / (np.sqrt(np.mean(audio**2)) + 1e-12)).astype(np.float32)


def loop_audio(audio: Samples, offset: int, sample_count: int) -> Samples:
    return audio.take(offset + np.arange(sample_count), mode="wrap")


def convolve(audio: Samples, response: Samples) -> Samples:
    return oaconvolve(audio, response.astype(np.float32))[: len(audio)]


def apply_gains(audio: Samples, gains_db: Samples) -> Samples:
    """Filter with no delay. gains_db: at equally spaced frequencies from 0 Hz to half the sample rate."""
    response = np.fft.fftshift(irfft(10 ** (gains_db / 20)))
    return oaconvolve(audio, (response * np.hanning(len(response) + 1)[:-1]).astype(np.float32))[len(response) // 2 :][
        : len(audio)
    ]


def _measure_spectrum(audio: Samples) -> Samples:
    """The share of the power in each of 33 bins."""
    powers = np.square(abs(rfft(audio[: len(audio) // 64 * 64].reshape(-1, 64) * np.hanning(64)))).sum(0)
    return powers / powers.sum() + 1e-9


def match_spectrum(audio: Samples, reference: Samples) -> Samples:
    """Give `audio` the reference's smoothed spectrum, so that the microphone does not tell the two apart."""
    ratios = _measure_spectrum(reference) / _measure_spectrum(audio)
    return normalize(apply_gains(audio, np.clip(10 * np.log10(ratios), -20, 20)))


class Recordings:
    """Draws from a directory of speakers, one of noises and one of impulse responses."""

    def __init__(self, speakers: Path, noises: Path, rooms: Path, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self._noise_paths = list_audio_files(noises)
        self._read_noise = lru_cache(64)(read_audio)
        self._responses = [read_audio(path)[:MAX_RESPONSE_SAMPLES] for path in list_audio_files(rooms)]
        self._families: dict[str, list[list[Path]]] = {}
        for directory in sorted(speakers.iterdir()):
            paths = list_audio_files(directory)
            if not is_held_out(directory.name) and sum(p.stat().st_size for p in paths) > MIN_SPEAKER_BYTES:
                self._families.setdefault(directory.name.split("-")[0], []).append(paths)
        if not self._families:
            raise SystemExit(f"{speakers} has no speaker with {MIN_SPEAKER_BYTES} bytes of recordings or more.")

    def is_drawn(self, share: float) -> bool:
        return self.random.random() < share

    def choose(self, shares: Mapping[str, float]) -> str:
        return str(self.random.choice(list(shares), p=np.divide([*shares.values()], sum(shares.values()))))

    def draw_speakers(self, count: int, family_shares: Mapping[str, float] = FAMILY_SHARES) -> list[list[Samples]]:
        """Each speaker's sessions, at unit power. They come from one corpus, and are sorted by pitch."""
        families = list(self._families.values())
        shares = np.array([family_shares.get(name, 0.5) for name in self._families])
        family = families[self.random.choice(len(families), p=shares / shares.sum())]
        family = family if len(family) >= count else [paths for family in families for paths in family]
        weights = np.array([min(len(paths), 2) ** 2 for paths in family], float)  # several sessions are rare
        indices = self.random.choice(len(family), count, len(family) < count, weights / weights.sum())
        speakers = [
            [normalize(read_audio(family[index][i], 50)) for i in self.random.permutation(len(family[index]))[:3]]
            for index in indices
        ]
        return sorted(speakers, key=lambda sessions: measure_log_pitch(np.concatenate(sessions)))

    def draw_noise(self, sample_count: int, *keywords: str) -> Samples:
        """From a file whose name has one of the keywords, if any has, at a random speed."""
        paths = [p for p in self._noise_paths if any(word in str(p) for word in keywords)] or self._noise_paths
        noise = self._read_noise(paths[self.random.integers(len(paths))])
        step = int(self.random.choice([6, 7, 8, 8, 8, 9, 10]))
        clip = loop_audio(noise, int(self.random.integers(len(noise))), sample_count * step // 8 + 8)
        return normalize(resample_poly(clip, 8, step)[:sample_count])

    def draw_synthetic_noise(self, sample_count: int) -> Samples:
        """Hiss, clicks, tones or a room's unsteady rumble."""
        uniform = self.random.uniform
        seconds = np.arange(sample_count) / SAMPLE_RATE
        noise = self.random.standard_normal(sample_count)
        match self.random.integers(4):
            case 0:
                return self.apply_microphone(lfilter([1], [1, -uniform(0, 0.98)], noise))
            case 1:
                return self.apply_microphone(noise * np.exp(-uniform(50, 400) * (seconds % uniform(0.08, 0.5))))
            case 2:
                tones = np.sin(2 * np.pi * uniform(300, 1600, (2, 1)) * seconds).sum(0)
                return normalize(tones * (seconds / uniform(0.2, 4) % 1 < 0.7))
            case _:
                return self.draw_rumble(sample_count)

    def draw_rumble(self, sample_count: int) -> Samples:
        noise = lfilter([1], [1, -1.9, 0.903], self.random.standard_normal(sample_count))
        gains = np.exp(self.random.normal(0, 0.9, sample_count // 6000 + 2))
        return normalize(noise * np.interp(np.arange(sample_count) / 6000, np.arange(len(gains)), gains))

    def draw_room(self) -> Samples:
        response = self._responses[self.random.integers(len(self._responses))]
        return response / np.linalg.norm(response)

    def shift_position(self, response: Samples, amount: float) -> Samples:
        """A nearby position in the same room: each reflection's delay changes by up to this share."""
        peak = int(abs(response).argmax())
        upsampled = resample_poly(response, 4, 1)[4 * peak :]
        positions = 4 * np.arange(len(response) - peak) * (1 + self.random.uniform(-amount, amount))
        return np.r_[response[:peak], np.interp(positions, np.arange(len(upsampled)), upsampled, right=0)]

    def apply_room(self, audio: Samples, response: Samples, is_moving: bool) -> Samples:
        """is_moving: the talker's head does, which changes the room's fine structure every second or two."""
        if not is_moving:
            return convolve(audio, response)
        versions = [convolve(audio, self.shift_position(response, 0.015)) for _ in range(3)]
        choices = self.random.integers(3, size=len(audio) // 24000 + 2)
        positions = np.arange(len(audio)) / 24000
        weights = [np.interp(positions, np.arange(len(choices)), choices == index) ** 0.6 for index in range(3)]
        return np.multiply(weights, versions, dtype=np.float32).sum(0)

    def draw_equalizer(self) -> Samples:
        """Smooth gains in dB for `apply_gains`, sometimes with a low cut."""
        points = self.random.normal(0, self.random.uniform(1, 5), EQUALIZER_POINT_COUNT)
        points += self.random.normal(0, 4) * np.linspace(-1, 1, EQUALIZER_POINT_COUNT)
        hz = np.linspace(0, SAMPLE_RATE / 2, 257)
        gains_db = np.interp(np.log1p(hz / 300) / np.log1p(hz[-1] / 300), np.linspace(0, 1, len(points)), points)
        if self.is_drawn(0.25):
            gains_db -= 10 * np.log10(1 + (self.random.uniform(80, 350) / (hz + 1)) ** 6).clip(0, 4)
        return gains_db

    def apply_dynamics(self, audio: Samples) -> Samples:
        """Spontaneous speech has softer syllables and phrase endings than read speech."""
        knots = np.cumsum(self.random.uniform(0.2, 0.8, len(audio) // (SAMPLE_RATE // 5) + 1)) * SAMPLE_RATE
        gains_db = DYNAMICS_DB - self.random.exponential(DYNAMICS_DB, len(knots)).clip(max=4 * DYNAMICS_DB)
        return audio * np.interp(np.arange(len(audio)), knots, 10 ** (gains_db / 20)).astype(np.float32)

    def apply_microphone(self, audio: NDArray[np.floating], reflection_share: float = 0.15) -> Samples:
        """A random equaliser, sometimes with one reflection, at unit power."""
        audio = apply_gains(audio.astype(np.float32), self.draw_equalizer())
        if self.is_drawn(reflection_share):
            audio = audio + self.random.uniform(0.3, 0.9) * np.roll(audio, self.random.integers(8, 100))
        return normalize(audio)
