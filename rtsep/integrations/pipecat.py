"""A Pipecat audio filter, for `audio_in_filter`, and a voice activity detector that shares its separator."""

import asyncio
from collections import deque

from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.audio.vad.vad_analyzer import VADAnalyzer, VADParams, VADState
from pipecat.frames.frames import FilterControlFrame, FilterEnableFrame

from rtsep.api import DEFAULT_HANGOVER_MS, Separator
from rtsep.config import VoiceLike
from rtsep.errors import RtsepError
from rtsep.integrations.speech_probability import get_speech_probability
from rtsep.speaker.model_files import SpeakerModelLike

_MAX_QUEUED_BLOCKS = 3000  # a minute of 20 ms blocks; an analyzer consumes none while the user is muted
_ANALYSIS_WINDOWS_PER_SECOND = 50

type _ResultQueue = deque[tuple[bytes, float]]  # each output block and its speech probability


class RtsepFilter(BaseAudioFilter):
    """Keeps the caller in one transport's mono input. The arguments are those of `Separator`.

    The constructor blocks until the engine is loaded, since compiling it in `start` would exceed Pipecat's setup
    timeout. See `warm_up`. While disabled, the filter passes the input with the same delay and still tracks the caller.
    """

    def __init__(
        self,
        target: VoiceLike | None = None,
        *,
        strength: float = 1.0,
        hangover_ms: float = DEFAULT_HANGOVER_MS,
        speaker_model: SpeakerModelLike = None,
        realtime: bool = True,
    ) -> None:
        self.separator = Separator(
            target, strength=strength, hangover_ms=hangover_ms, speaker_model=speaker_model, realtime=realtime
        )
        self._strength = strength
        self._is_started = False
        self._result_queues: list[_ResultQueue] = []  # one for each analyzer

    async def start(self, sample_rate: int) -> None:
        """Begin a call, without any caller that an earlier call enrolled."""
        await asyncio.to_thread(self.separator.set_sample_rate, sample_rate)
        await asyncio.to_thread(self.separator.reset)
        self._is_started = True

    async def stop(self) -> None:
        """The separator holds only memory, and stays readable so that its voice can be exported after the call."""

    async def process_frame(self, frame: FilterControlFrame) -> None:
        if isinstance(frame, FilterEnableFrame):
            self.separator.strength = self._strength if frame.enable else 0.0

    async def filter(self, audio: bytes) -> bytes:
        self._require_started()
        output: bytes = await asyncio.to_thread(self.separator.process, audio)
        for result_queue in self._result_queues:
            result_queue.append((output, get_speech_probability(self.separator)))
        return output

    def _require_started(self) -> None:
        if not self._is_started:
            raise RtsepError("RtsepFilter has not started. Pass it as audio_in_filter, or await start(sample_rate).")


class RtsepVADAnalyzer(VADAnalyzer):
    """Detects the speech of the voice that `audio_filter` keeps. Pass it as `vad_analyzer`."""

    def __init__(self, audio_filter: RtsepFilter, *, params: VADParams | None = None) -> None:
        super().__init__(params=params)
        self._audio_filter = audio_filter
        self._probability = 0.0
        self._result_queue: _ResultQueue = deque(maxlen=_MAX_QUEUED_BLOCKS)
        audio_filter._result_queues.append(self._result_queue)

    def num_frames_required(self) -> int:
        return self.sample_rate // _ANALYSIS_WINDOWS_PER_SECOND

    async def analyze_audio(self, buffer: bytes) -> VADState:
        """The filter runs ahead of the analyzer, so look up `buffer`'s result. With no match, use the latest one."""
        self._audio_filter._require_started()
        while self._result_queue:
            block, self._probability = self._result_queue.popleft()
            if block == buffer:
                break
        return await super().analyze_audio(buffer)

    def voice_confidence(self, buffer: bytes) -> float:
        return self._probability
