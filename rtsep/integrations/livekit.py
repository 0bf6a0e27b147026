"""A LiveKit frame processor, for `noise_cancellation`, and a voice activity detector that shares its separator."""

from collections import deque
from copy import deepcopy

import numpy as np
from livekit import rtc
from livekit.agents import vad

from rtsep.api import DEFAULT_HANGOVER_MS, Separator
from rtsep.config import VoiceLike
from rtsep.integrations.speech_probability import get_speech_probability
from rtsep.speaker.model_files import SpeakerModelLike

_PROBABILITY_KEY = "rtsep.speech_probability"  # in a frame's `userdata`, so that queues cannot misalign it
_SPEECH_THRESHOLD = 0.5
_PREFIX_SECONDS = 0.5  # of audio before an onset, so that a non-streaming recogniser gets the whole first word
_UPDATE_INTERVAL_SECONDS = 0.05  # the default frame size of an AgentSession


class RtsepProcessor(rtc.FrameProcessor[rtc.AudioFrame]):
    """Keeps one participant's voice in one audio stream. The arguments are those of `Separator`.

    The constructor blocks until the engine is loaded, so no frame is dropped or passed unprocessed. See `warm_up`.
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
        self._is_enabled = True
        self._participant_key: tuple[str, str] | None = None

    @property
    def enabled(self) -> bool:
        return self._is_enabled

    @enabled.setter
    def enabled(self, is_enabled: bool) -> None:
        if self._is_enabled and not is_enabled:
            self.separator.flush()  # or the delayed tail would play when it is enabled again
        self._is_enabled = is_enabled

    def _on_stream_info_updated(self, *, room_name: str, participant_identity: str, publication_sid: str) -> None:
        """Agents reuses a processor for every track. Reset for another participant, but not for another track."""
        if self._participant_key not in (None, (room_name, participant_identity)):
            self.separator.reset()
        self._participant_key = room_name, participant_identity

    def _process(self, frame: rtc.AudioFrame) -> rtc.AudioFrame:
        return self._separate_frame(frame) if self._is_enabled else frame

    def _separate_frame(self, frame: rtc.AudioFrame) -> rtc.AudioFrame:
        """Several channels are averaged, and each gets the result."""
        if frame.sample_rate != self.separator.sample_rate:
            self.separator.set_sample_rate(frame.sample_rate)
        samples = np.asarray(frame.data).reshape(-1, frame.num_channels).mean(1).astype(np.int16)
        data = self.separator.process(samples).repeat(frame.num_channels).tobytes()
        userdata = frame.userdata | {_PROBABILITY_KEY: get_speech_probability(self.separator)}
        return rtc.AudioFrame(data, frame.sample_rate, frame.num_channels, frame.samples_per_channel, userdata=userdata)

    def _close(self) -> None:
        """The separator holds only memory, and stays readable so that its voice can be exported after the call."""


class RtsepVAD(vad.VAD):
    """Detects the speech of the voice that `processor` keeps. Pass it as an `AgentSession`'s `vad`."""

    def __init__(self, processor: RtsepProcessor) -> None:
        super().__init__(capabilities=vad.VADCapabilities(update_interval=_UPDATE_INTERVAL_SECONDS))
        self.processor = processor

    @property
    def min_silence_duration(self) -> float:
        """The seconds of silence that end a speech segment. Agents validates it for its turn detector."""
        return self.processor.separator.hangover_ms / 1000

    def stream(self) -> vad.VADStream:
        return _VADStream(self)


class _VADStream(vad.VADStream):
    _vad: RtsepVAD
    _processor_copy: RtsepProcessor | None = None

    async def _main_task(self) -> None:
        self._reset_segment()
        async for frame in self._input_ch:
            if isinstance(frame, rtc.AudioFrame):
                self._update_segment(frame, self._read_probability(frame))
            else:  # the sentinel of `flush`
                self._reset_segment()

    def _read_probability(self, frame: rtc.AudioFrame) -> float:
        """A frame has no probability if the processor is disabled or bypassed, or if Agents resampled its output.

        A copy analyses those frames, because a session pushes each frame to up to two streams.
        """
        if _PROBABILITY_KEY in frame.userdata:
            self._processor_copy = None
        elif self._processor_copy or any(frame.data):  # the digital silence that Agents inserts needs no copy
            self._processor_copy = self._processor_copy or deepcopy(self._vad.processor)
            frame = self._processor_copy._separate_frame(frame)
        return frame.userdata.get(_PROBABILITY_KEY, 0.0)

    def _reset_segment(self) -> None:
        self._frames: deque[rtc.AudioFrame] = deque()
        self._is_speaking = False
        self._sample_count = 0
        self._seconds = self._speech_start_seconds = self._speech_end_seconds = 0.0

    def _update_segment(self, frame: rtc.AudioFrame, probability: float) -> None:
        event_types = [vad.VADEventType.INFERENCE_DONE]
        self._frames.append(frame)
        self._sample_count += frame.samples_per_channel
        self._seconds += frame.duration
        if probability > _SPEECH_THRESHOLD:
            self._speech_end_seconds = self._seconds
            if not self._is_speaking:
                self._is_speaking = True
                self._speech_start_seconds = self._seconds - frame.duration
                event_types.insert(0, vad.VADEventType.START_OF_SPEECH)
        silence_seconds = self._seconds - self._speech_end_seconds
        speech_seconds = self._speech_end_seconds - self._speech_start_seconds if self._is_speaking else 0.0
        if self._is_speaking and silence_seconds > self._vad.min_silence_duration:
            event_types.append(vad.VADEventType.END_OF_SPEECH)
        for event_type in event_types:
            self._is_speaking &= event_type != vad.VADEventType.END_OF_SPEECH
            event = vad.VADEvent(
                type=event_type,
                samples_index=self._sample_count,
                timestamp=self._seconds,
                speech_duration=speech_seconds,
                silence_duration=silence_seconds,
                frames=[frame] if event_type == vad.VADEventType.INFERENCE_DONE else list(self._frames),
                probability=probability,
                speaking=self._is_speaking,
                raw_accumulated_silence=silence_seconds,
                raw_accumulated_speech=0.0 if silence_seconds else speech_seconds,
            )
            self._event_ch.send_nowait(event)
        while not self._is_speaking and (len(self._frames) - 1) * frame.duration >= _PREFIX_SECONDS:
            self._frames.popleft()
