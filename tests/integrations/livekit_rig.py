"""A real AgentSession, RoomIO and native audio stream. The room is not connected: local tracks replace the server."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
from livekit import rtc
from livekit.agents import Agent, AgentSession, room_io
from livekit.agents.voice import io
from livekit.rtc._proto import participant_pb2, track_pb2
from scipy.signal import resample_poly

from rtsep.samples import from_float

SESSION_SAMPLE_RATE = 24000


def create_frames(audio, sample_rate=16000, channel_count=1):
    """Frames of 10 ms."""
    samples = from_float(resample_poly(audio, sample_rate, 16000), np.dtype(np.int16))
    return [
        rtc.AudioFrame(block.repeat(channel_count).tobytes(), sample_rate, channel_count, len(block))
        for block in samples.reshape(-1, sample_rate // 100)
    ]


def join_frames(frames):
    return np.concatenate([frame.data for frame in frames])


class RecordingInput(io.AudioInput):
    def __init__(self, source):
        super().__init__(label="recording", source=source)
        self.frames = asyncio.Queue()

    async def __anext__(self):
        frame = await super().__anext__()
        self.frames.put_nowait(frame)
        return frame


class EndlessOutput(io.AudioOutput):
    """Playback ends only on an interruption."""

    def __init__(self):
        super().__init__(label="endless", capabilities=io.AudioOutputCapabilities(pause=False))

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        self.on_playback_started(created_at=0)

    def flush(self):
        super().flush()

    def clear_buffer(self):
        self.on_playback_finished(playback_position=0, interrupted=True)


class LocalCall:
    def __init__(self, session, room):
        self.session = session
        self.room = room
        self.sources = []
        self.input = session.input.audio = RecordingInput(session.input.audio)

    async def publish_track(self, identity):
        """Link the session to a new microphone track of `identity`, as the server's events would."""
        self.sources.append(rtc.AudioSource(SESSION_SAMPLE_RATE, 1, queue_size_ms=0))
        track = rtc.LocalAudioTrack.create_audio_track("microphone", self.sources[-1])
        track._info.sid = f"TR_{len(self.sources)}"
        publication = rtc.RemoteTrackPublication(
            track_pb2.OwnedTrackPublication(info={"sid": track.sid, "source": rtc.TrackSource.SOURCE_MICROPHONE})
        )
        participant = rtc.RemoteParticipant(participant_pb2.OwnedParticipant(info={"identity": identity}))
        participant._track_publications[track.sid] = publication
        self.room._remote_participants[identity] = participant
        track._set_room(self.room)
        self.session.room_io.set_participant(identity)
        self.room.emit("track_subscribed", track, publication, participant)

    async def send_audio(self, audio):
        """Send a multiple of 50 ms, faster than real time. Returns the samples that the session received."""
        received_frames = []
        for index, frame in enumerate(create_frames(audio, SESSION_SAMPLE_RATE), 1):
            await self.sources[-1].capture_frame(frame)
            if index % 5 == 0:
                while (received_frame := await self.input.frames.get()).duration > 0.05:
                    pass  # the silence that RoomIO appends to the previous track
                received_frames.append(received_frame)
        await asyncio.sleep(0.1)  # for the session's own queues
        return join_frames(received_frames)

    def start_agent_speech(self):
        async def generate_frames():
            yield rtc.AudioFrame.create(SESSION_SAMPLE_RATE, 1, 480)

        return self.session.say("A long answer.", audio=generate_frames())


@asynccontextmanager
async def start_call(processor, detector, **session_options):
    """The hosted turn detector and interruption model are off. So is gain control, as with any processor."""
    turn_handling = {"turn_detection": "vad", "interruption": {"mode": "vad", "resume_false_interruption": False}}
    session = AgentSession(vad=detector, turn_handling=turn_handling, aec_warmup_duration=None, **session_options)
    session.output.audio = EndlessOutput()
    room = rtc.Room()
    room._local_participant = rtc.RemoteParticipant(participant_pb2.OwnedParticipant(info={"identity": "agent"}))
    audio_input = room_io.AudioInputOptions(noise_cancellation=processor, auto_gain_control=False)
    options = room_io.RoomOptions(audio_input=audio_input, audio_output=False, text_output=False)
    async with asyncio.timeout(120), session:
        await session.start(Agent(instructions=""), room=room, room_options=options, record=False, session_host=False)
        call = LocalCall(session, room)
        await call.publish_track("alice")
        yield call
    for source in call.sources:
        await source.aclose()
