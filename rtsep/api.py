"""The streaming API."""

import pickle
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsep.config import VoiceLike, Voices, create_config, resolve_target, validate_hangover, validate_strength
from rtsep.constants import SAMPLE_RATE
from rtsep.dsp.frontend import analyze_recording
from rtsep.dsp.speech_flag import HANGOVER_SECONDS
from rtsep.engine import Batch, Engine, process, process_blocks
from rtsep.enrollment.streams import export_caller_voice, extend_voice_from_stream
from rtsep.errors import RtsepError
from rtsep.samples import Samples, from_float, read_pcm_bytes, to_float, validate_sample_rate
from rtsep.speaker.embedding import embed_speech_frames
from rtsep.speaker.model_files import SpeakerModelLike
from rtsep.voices.voice import Voice

DEFAULT_HANGOVER_MS = 1000 * HANGOVER_SECONDS

type _BlockFormat = tuple[np.dtype[Any], tuple[int, ...] | None]  # the shape after the first axis; None for bytes


def _read_block(block: ArrayLike) -> tuple[Samples, _BlockFormat]:
    if isinstance(block, (bytes, bytearray)):
        return to_float(read_pcm_bytes(block)), (np.dtype("<i2"), None)
    block = np.asarray(block)
    if block.ndim != 1 and block.shape[1:] != (1,):
        raise RtsepError(f"A block must have shape (samples,) or (samples, 1), not {block.shape}. Pick one channel.")
    return to_float(block).ravel(), (block.dtype, block.shape[1:])


def _convert_output(output: Samples, block_format: _BlockFormat) -> NDArray[Any] | bytes:
    dtype, channel_shape = block_format
    converted = from_float(output, dtype)
    return converted.tobytes() if channel_shape is None else converted.reshape(len(output), *channel_shape)


class Separator:
    """Keeps `target` in a stream of mono audio, `latency_samples` late.

    target, others: each a Voice, a voice's name or its path. Unknown talkers need no entry in `others`.
        With None as the target, it keeps the caller, and whoever is as near the microphone.
    method: "refined" (the default), or one of the paper's: "soft-mask", "log-soft-mask", "mmse", "maxvq".
    top_n: how many combinations of components the posterior keeps; 0 keeps them all. By default 32, or 8 if refined.
    paper: the paper's own setting: no level tracking, tempering, transitions or pruning. It defaults to "soft-mask".
    strength: the share of the others' amplitude that is removed; 0 returns the input, delayed.
    hangover_ms: how long `is_speaking` stays set after the target stops.
    speaker_model: the path of an ONNX file, or "bundled". By default $RTSEP_SPEAKER_MODEL, or else the downloaded one.
    realtime: never wait for the speaker model. Its late results apply when they come, so the output depends on timing.

    Separators are independent and release the GIL. Concurrent calls on one separator wait for each other.
    """

    def __init__(
        self,
        target: VoiceLike | None,
        others: Voices = (),
        sample_rate: int = SAMPLE_RATE,
        method: str | None = None,
        top_n: int | None = None,
        *,
        paper: bool = False,
        strength: float = 1.0,
        hangover_ms: float = DEFAULT_HANGOVER_MS,
        speaker_model: SpeakerModelLike = None,
        realtime: bool = False,
    ) -> None:
        sample_rate = validate_sample_rate(sample_rate)
        self._lock = threading.Lock()  # the kernels run without the GIL and check no bounds
        self._config = create_config(target, others, method, top_n, paper, strength, speaker_model, realtime)
        self._engine = Engine(self._config, sample_rate)
        self.hangover_ms = hangover_ms
        self.process(np.zeros(0, np.float32))  # loads the kernels now, so that the first block has no extra delay

    def __getstate__(self) -> bytes:
        """One opaque snapshot, so that a copy never gets read-only or shared buffers from the pickler that sends it."""
        with self._lock:
            return pickle.dumps({name: value for name, value in vars(self).items() if name != "_lock"}, protocol=4)

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state), _lock=threading.Lock())

    @property
    def sample_rate(self) -> int:
        """The rate of the input and the output, in Hz."""
        return self._engine.front_end.sample_rate

    @property
    def latency_samples(self) -> int:
        """How far the output lags the input."""
        return self._engine.latency_samples

    @property
    def speaker_model(self) -> str | None:
        """The speaker model in use: its path, or "bundled". None with the paper's methods."""
        return self._engine.speaker_model_name

    @property
    def presence(self) -> float:
        """The probability that the target is speaking in the latest frame."""
        return self._engine.presence

    @property
    def is_speaking(self) -> bool:
        """`presence`, debounced: set shortly after the target starts, and cleared `hangover_ms` after they stop."""
        return bool(self._engine.speech_flag.is_speaking)

    @property
    def hangover_ms(self) -> float:
        """May be set between blocks."""
        return 1000 * self._engine.speech_flag.hangover_seconds

    @hangover_ms.setter
    def hangover_ms(self, hangover_ms: float) -> None:
        with self._lock:
            self._engine.speech_flag.hangover_seconds = validate_hangover(hangover_ms) / 1000

    @property
    def strength(self) -> float:
        """May be set between blocks; the change fades in over one frame."""
        return self._engine.synthesis.strength

    @strength.setter
    def strength(self, strength: float) -> None:
        with self._lock:
            self._engine.synthesis.strength = validate_strength(strength)

    @overload
    def process(self, block: bytes | bytearray) -> bytes: ...  # type: ignore[overload-overlap]
    @overload
    def process(self, block: ArrayLike) -> NDArray[Any]: ...
    def process(self, block: ArrayLike) -> NDArray[Any] | bytes:
        """The next output, of the block's own length, shape and type.

        block: (samples,) or (samples, 1), of floats or signed integers; or bytes of little-endian 16-bit PCM.
        """
        samples, block_format = _read_block(block)
        output = np.empty(len(samples), np.float32)
        with self._lock:
            process(self._engine, samples if samples.flags.writeable else samples.copy(), output)
            self._block_format = block_format
        return _convert_output(output, block_format)

    def flush(self) -> Any:
        """The last `latency_samples` of output, in the latest block's type. The stream continues as after a pause."""
        output = np.empty(self.latency_samples, np.float32)
        with self._lock:
            process(self._engine, np.full_like(output, np.nan), output)  # NaN is silence at the stream's own DC offset
            return _convert_output(output, self._block_format)

    def reset(self) -> None:
        """Discard the stream's state, and any caller that it enrolled. `strength` and `hangover_ms` are kept."""
        with self._lock:
            engine = Engine(replace(self._config, strength=self.strength), self.sample_rate)
            engine.speech_flag.hangover_seconds = self._engine.speech_flag.hangover_seconds
            self._engine = engine

    def export_voice(self) -> Voice:
        """The caller's voice as enrolled so far; or the target, extended by its speech if enough of that matched."""
        with self._lock:
            if self._engine.is_enrolling:
                return export_caller_voice(self._engine)
            return extend_voice_from_stream(self._config.target, self._engine) or replace(self._config.target)

    def set_target(self, target: VoiceLike | None) -> None:
        """Keep another voice from the next frame on, with a crossfade. None enrols whoever speaks next."""
        with self._lock:
            config = replace(self._config, target=resolve_target(target))
            engine = Engine(config, self.sample_rate)
            engine.continue_stream(self._engine)
            self._config = config
            self._engine = engine

    def set_sample_rate(self, sample_rate: int) -> None:
        """Continue at another rate, with all that the stream has learnt. Call `flush` first for the delayed tail."""
        with self._lock:
            self._engine.set_sample_rate(validate_sample_rate(sample_rate))


def process_batch(blocks: Mapping[Separator, ArrayLike]) -> dict[Separator, Any]:
    """Each separator's `process` of its block, in one call that releases the GIL once. The streams stay independent."""
    if not (isinstance(blocks, Mapping) and all(isinstance(separator, Separator) for separator in blocks)):
        raise RtsepError("blocks must map each Separator to its next block, as in {separator: block}.")
    if not blocks:
        return {}
    sample_blocks, block_formats = zip(*map(_read_block, blocks.values()), strict=True)
    samples = np.concatenate(sample_blocks)
    output = np.empty_like(samples)
    with ExitStack() as stack:
        for separator in sorted(blocks, key=id):  # one order, so that overlapping batches cannot deadlock
            stack.enter_context(separator._lock)
        batch = Batch([separator._engine for separator in blocks], [len(block) for block in sample_blocks])
        process_blocks(batch, samples, output)
        for separator, block_format in zip(blocks, block_formats, strict=True):
            separator._block_format = block_format
    outputs = map(_convert_output, np.split(output, batch.starts[1:-1]), block_formats, strict=True)
    return dict(zip(blocks, outputs, strict=True))


def warm_up() -> None:
    """Compile the engine, or load it from the cache, and load the weights, so that no later `Separator` has to."""
    process_batch({Separator(None): b""})
    embed_speech_frames(analyze_recording(np.zeros(0, np.float32), SAMPLE_RATE))
