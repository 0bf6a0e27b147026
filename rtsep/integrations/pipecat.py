"""A Pipecat audio filter: pass it as a transport's `audio_in_filter`."""

import asyncio
from functools import partial

from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.frames.frames import FilterControlFrame, FilterEnableFrame

from rtsep.api import DEFAULT_HANGOVER_MS, Separator
from rtsep.config import VoiceLike, resolve_target, validate_hangover, validate_strength
from rtsep.errors import RtsepError


class RtsepFilter(BaseAudioFilter):
    """Keeps the caller in one transport's mono input. The arguments are those of `Separator`.

    All the work runs on the event loop's default executor. While disabled, it passes the input with the same delay and
    goes on following the caller.
    """

    def __init__(
        self, target: VoiceLike | None = None, *, strength: float = 1.0, hangover_ms: float = DEFAULT_HANGOVER_MS
    ) -> None:
        self.separator: Separator | None = None  # from `start` on: for `is_speaking`, `export_voice` and `set_target`
        voice = None if target is None else resolve_target(target)
        self._create_separator = partial(Separator, voice, hangover_ms=validate_hangover(hangover_ms))
        self._strength = validate_strength(strength)
        self._is_enabled = True
        self._is_started = False

    async def start(self, sample_rate: int) -> None:
        """Begin a call. Without a `stop` since the last start, continue the call at another rate."""
        if self.separator and self._is_started:
            await asyncio.to_thread(self.separator.set_sample_rate, sample_rate)
        else:
            self.separator = await asyncio.to_thread(self._create_separator, sample_rate=sample_rate)
        self._is_started = True

    async def stop(self) -> None:
        """The separator stays readable, so that its voice can be exported after the call."""
        self._is_started = False

    async def process_frame(self, frame: FilterControlFrame) -> None:
        if isinstance(frame, FilterEnableFrame):
            self._is_enabled = frame.enable

    async def filter(self, audio: bytes) -> bytes:
        if not self.separator:
            raise RtsepError("RtsepFilter has no sample rate yet. Await start(sample_rate) before filter(audio).")
        self.separator.strength = self._strength if self._is_enabled else 0.0
        return await asyncio.to_thread(self.separator.process, audio)
