"""Convert samples of any type, scale and channel count to mono float32, and back."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsep.constants import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from rtsep.errors import RtsepError

type Samples = NDArray[np.float32]

_DOMINANT_POWER_RATIO = 0.01  # to the strongest channel
_CONSTANT_POWER_RATIO = 1e-12
_STATIONARY_POWER_RATIO = 4.0  # of the loudest window to the quietest; speech is far above it
_MIN_STATIONARY_SAMPLES = 8192
_COPY_CORRELATION = 0.5
_WINDOW_SAMPLES = 512
_BLOCK_SAMPLES = 1 << 16
_FULL_SCALE_BITS = (0, 15, 23, 31)
_EXPONENT_BIAS = 127
_MAX_AMPLITUDE = 1e15
_OUTLIER_RATIO = 64.0  # to both full scale and the 99th percentile of the magnitudes, so that no overload reaches it


def validate_sample_rate(sample_rate: float) -> int:
    if not (
        isinstance(sample_rate, numbers.Real)
        and MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE
        and sample_rate % 1 == 0
    ):
        raise RtsepError(
            f"The sample rate (sample_rate) must be a whole number of Hz from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}, "
            f"not {sample_rate!r}."
        )
    return int(sample_rate)


def to_float(audio: NDArray[Any]) -> Samples:
    """Contiguous float32. Integers are PCM: their full range becomes -1 to 1."""
    if audio.dtype.kind == "f":
        return np.ascontiguousarray(audio, np.float32)
    if audio.dtype.kind == "i":
        return np.multiply(audio, 2.0 ** (1 - 8 * audio.itemsize), dtype=np.float32, order="C")
    raise RtsepError(f"Audio must be an array of floats or signed integers, not of {audio.dtype}.")


def from_float(audio: Samples, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The reverse of `to_float`. An overload clips and never wraps."""
    if dtype.kind == "f":
        return audio.astype(dtype, copy=False)
    full_scale = 2.0 ** (8 * dtype.itemsize - 1)
    rounded = np.rint(np.multiply(audio, full_scale, dtype=float))
    return rounded.clip(-full_scale, np.nextafter(full_scale, 0)).astype(dtype)


def read_pcm_bytes(data: bytes | bytearray) -> NDArray[np.int16]:
    """Little-endian 16-bit samples, without a copy."""
    if len(data) % 2:
        raise RtsepError(f"A block of 16-bit PCM must have an even number of bytes, not {len(data)}.")
    return np.frombuffer(data, "<i2")


def compute_channel_weights(covariance: NDArray[Any]) -> Samples:
    """Downmix weights (channels,) from the channels' covariance (channels, channels), on any scale.

    The dominant channels are averaged. Weaker ones are added with the same weight, so that no talker is dropped and a
    nearly silent channel does not lower the level. A constant channel gets 0, and an inverted one a negative weight.
    """
    power = covariance.diagonal()
    is_dominant = power >= _DOMINANT_POWER_RATIO * power.max()
    signs = (power >= _CONSTANT_POWER_RATIO * power.max()).astype(np.float32)
    correlation = covariance / (np.sqrt(np.outer(power, power)) + np.finfo(float).tiny)
    order = np.argsort(~is_dominant, kind="stable")
    for count, channel in enumerate(order[1:], 1):
        reference = order[abs(correlation[channel, order[:count]]).argmax()]
        if abs(correlation[channel, reference]) > _COPY_CORRELATION:
            signs[channel] *= np.sign(correlation[channel, reference]) * signs[reference]
    return signs / np.float32(is_dominant.sum())


class Downmixer:
    """Measures float32 blocks of shape (samples, channels), then mixes them to mono.

    is_unbounded: the samples were stored as floats, so they may be on an integer scale, non-finite or far out of range.
    """

    def __init__(self, channel_count: int, is_unbounded: bool) -> None:
        self._is_unbounded = is_unbounded
        self._exponent_counts = np.zeros(256, np.int64)  # by the biased exponent of each float32 sample
        self._scatter = np.zeros((channel_count, channel_count))
        self._max_window_power = np.zeros(channel_count)
        self._min_window_power = np.full(channel_count, np.inf)
        self._sample_count = 0
        self._weights: Samples | None = None
        self._outlier_amplitude = _OUTLIER_RATIO
        self.full_scale = 1.0

    def _estimate_full_scale(self) -> float:
        """The first scale on which the samples far above full scale are few beside those in the range of speech."""
        for bits in _FULL_SCALE_BITS:
            index = _EXPONENT_BIAS + bits
            if 4 * self._exponent_counts[index + 4 : -1].sum() <= self._exponent_counts[index - 13 : index - 1].sum():
                return 2.0**bits
        return 2.0 ** _FULL_SCALE_BITS[-1]

    def _remove_outliers(self, block: Samples) -> Samples:
        if not self._is_unbounded:
            return block
        return np.where(abs(block) < self._outlier_amplitude, block, 0)

    def measure_block(self, block: Samples) -> None:
        if self._is_unbounded:
            self._exponent_counts += np.bincount((block.view(np.uint32).ravel() >> 23) & 0xFF, minlength=256)
            self.full_scale = self._estimate_full_scale()
            cumulative_counts = self._exponent_counts[1:-1].cumsum()  # without zeros and non-finite samples
            exponent = int(cumulative_counts.searchsorted(0.99 * cumulative_counts[-1])) + 1 - _EXPONENT_BIAS
            self._outlier_amplitude = min(_OUTLIER_RATIO * max(self.full_scale, 2.0**exponent), _MAX_AMPLITUDE)
        if block.shape[1] == 1:
            return
        channels = self._remove_outliers(block).T.astype(float, order="C")
        channels -= channels.mean(axis=1, keepdims=True)
        self._scatter += channels @ channels.T
        self._sample_count += len(block)
        window_count = max(len(block) // _WINDOW_SAMPLES, 1)
        windows = channels[:, : len(block) // window_count * window_count].reshape(len(channels), window_count, -1)
        window_power = np.vecdot(windows, windows) / windows.shape[2]
        self._max_window_power = np.maximum(self._max_window_power, window_power.max(axis=1))
        self._min_window_power = np.minimum(self._min_window_power, window_power.min(axis=1))
        self._weights = None

    def scale_block(self, block: Samples) -> Samples:
        """(samples, channels), divided by `full_scale`. NaN, infinity and outliers count as silence."""
        return self._remove_outliers(block) / np.float32(self.full_scale)

    def mix_block(self, block: Samples) -> Samples:
        """(samples,), divided by `full_scale`. NaN, infinity and outliers count as silence."""
        if self._weights is None:
            power = self._scatter.diagonal()
            is_stationary = self._max_window_power < _STATIONARY_POWER_RATIO * self._min_window_power
            is_stationary &= self._sample_count >= _MIN_STATIONARY_SAMPLES
            is_idle = is_stationary & (power < _DOMINANT_POWER_RATIO * power.max())  # hiss or hum alone
            self._weights = compute_channel_weights(self._scatter * np.outer(~is_idle, ~is_idle))
        return np.dot(self._remove_outliers(block), self._weights / np.float32(self.full_scale))


def downmix_to_mono(audio: ArrayLike) -> Samples:
    """(samples,) from a whole recording of shape (samples,) or (samples, channels), on the recording's own scale."""
    audio = np.asarray(audio)
    samples = to_float(audio)
    if audio.ndim == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or not 1 <= samples.shape[1] <= MAX_CHANNELS:
        raise RtsepError(f"Audio must have shape (samples,) or (samples, channels), not {samples.shape}.")
    if not len(samples) or (samples.shape[1] == 1 and audio.dtype.kind != "f"):
        return samples[:, 0]
    blocks = np.array_split(samples, 1 + samples.size // _BLOCK_SAMPLES)
    downmixer = Downmixer(samples.shape[1], is_unbounded=True)
    for block in blocks:
        downmixer.measure_block(block)
    return np.concatenate([downmixer.mix_block(block) for block in blocks]) * np.float32(downmixer.full_scale)
