"""A LiveKit frame processor: pass it as `noise_cancellation`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from livekit import rtc

from rtsep.api import DEFAULT_HANGOVER_MS, Separator
from rtsep.config import VoiceLike, resolve_target, validate_hangover, validate_strength

_BUILDER = ThreadPoolExecutor(1, "rtsep")


class RtsepProcessor(rtc.FrameProcessor[rtc.AudioFrame]):
    """Keeps one participant's voice in one audio stream. The arguments are those of `Separator`.

    LiveKit calls it on the event loop, so the separator is built on a thread, and frames pass untouched until then.
    """

    def __init__(
        self, target: VoiceLike | None = None, *, strength: float = 1.0, hangover_ms: float = DEFAULT_HANGOVER_MS
    ) -> None:
        self._separator = _BUILDER.submit(
            Separator,
            None if target is None else resolve_target(target),
            strength=validate_strength(strength),
            hangover_ms=validate_hangover(hangover_ms),
        )
        self._is_enabled = True

    @property
    def separator(self) -> Separator | None:
        """The stream's separator, for `is_speaking`, `export_voice` and `set_target`. None until it is built."""
        return self._separator.result() if self._separator.done() else None

    @property
    def enabled(self) -> bool:
        return self._is_enabled

    @enabled.setter
    def enabled(self, is_enabled: bool) -> None:
        if self._is_enabled and not is_enabled and self.separator:
            self.separator.flush()  # or the delayed tail would play when it is enabled again
        self._is_enabled = is_enabled

    def _process(self, frame: rtc.AudioFrame) -> rtc.AudioFrame:
        """Several channels are averaged, and each gets the result."""
        separator = self.separator
        if not (separator and self._is_enabled):
            return frame
        if frame.sample_rate != separator.sample_rate:
            separator.set_sample_rate(frame.sample_rate)
        samples = np.asarray(frame.data).reshape(-1, frame.num_channels).mean(1).astype(np.int16)
        data = separator.process(samples).repeat(frame.num_channels).tobytes()
        return rtc.AudioFrame(
            data, frame.sample_rate, frame.num_channels, frame.samples_per_channel, userdata=frame.userdata
        )

    def _close(self) -> None:
        """The separator holds only memory, and stays readable so that its voice can be exported after the call."""
