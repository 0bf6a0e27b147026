"""The LiveKit processor and detector, in a real AgentSession and frame by frame."""

import asyncio

import numpy as np
import pytest
from livekit.agents import stt
from livekit.agents.vad import VADEventType
from livekit.plugins import silero
from numpy.testing import assert_array_equal

import rtsep
from rtsep.evaluation.measures import compute_snr
from rtsep.integrations.livekit import RtsepProcessor, RtsepVAD
from tests.integrations.livekit_rig import SESSION_SAMPLE_RATE, create_frames, join_frames, start_call


async def detect_interruptions(processor, detector, call):
    """Whether the agent has been interrupted after the background talker, and 2 s into the caller's second turn."""
    first_turn, background, second_turn = call
    async with start_call(processor, detector) as local_call:
        await local_call.send_audio(first_turn)
        speech = local_call.start_agent_speech()
        results = []
        for audio in (background, second_turn[:32000]):
            await local_call.send_audio(audio)
            results.append(speech.interrupted)
        return results


@pytest.mark.parametrize("voice", [None, "speakerA"])
def test_the_caller_interrupts_the_agent_and_a_background_talker_does_not(call, voice):
    processor = RtsepProcessor(voice)
    assert asyncio.run(detect_interruptions(processor, RtsepVAD(processor), call)) == [False, True]


def test_a_background_talker_interrupts_the_agent_with_silero_alone(call):
    assert asyncio.run(detect_interruptions(None, silero.VAD.load(), call)) == [True, True]


def test_the_caller_interrupts_the_agent_with_silero_after_the_processor(call):
    assert asyncio.run(detect_interruptions(RtsepProcessor(), silero.VAD.load(), call))[-1]


def test_the_detector_works_in_a_session_that_bypasses_the_processor(call):
    assert asyncio.run(detect_interruptions(None, RtsepVAD(RtsepProcessor()), call)) == [False, True]


def test_a_session_receives_the_caller_without_a_background_talker(call):
    processor = RtsepProcessor()

    async def run_call():
        async with start_call(processor, RtsepVAD(processor)) as local_call:
            return [await local_call.send_audio(audio) / 32768 for audio in call[:2]]

    first_turn, background = asyncio.run(run_call())
    assert first_turn.std() == pytest.approx(call[0].std(), rel=0.05)
    assert background[SESSION_SAMPLE_RATE:].std() < 0.1 * call[1].std()
    assert isinstance(processor.separator.export_voice(), rtsep.Voice)


@pytest.mark.parametrize(("identity", "min_gain", "max_gain"), [("alice", 0, 0.1), ("bob", 0.95, 1.05)])
def test_the_enrolled_caller_is_kept_for_a_new_track_but_not_for_a_new_participant(call, identity, min_gain, max_gain):
    async def run_call():
        async with start_call(RtsepProcessor(), None) as local_call:
            await local_call.send_audio(call[0])
            await local_call.publish_track(identity)
            return await local_call.send_audio(call[1]) / 32768

    gain = asyncio.run(run_call())[SESSION_SAMPLE_RATE:].std() / call[1][16000:].std()
    assert min_gain <= gain < max_gain


def test_a_non_streaming_recognizer_receives_all_of_the_callers_speech(call):
    segments = []

    class RecordingSTT(stt.STT):
        async def _recognize_impl(self, buffer, **options):
            segments.append(np.asarray(buffer.data, float))
            return stt.SpeechEvent(stt.SpeechEventType.FINAL_TRANSCRIPT)

    async def run_call():
        processor = RtsepProcessor()
        recognizer = RecordingSTT(capabilities=stt.STTCapabilities(streaming=False, interim_results=False))
        async with start_call(processor, RtsepVAD(processor), stt=recognizer) as local_call:
            return [await local_call.send_audio(audio) for audio in call]

    first_turn, _, second_turn = asyncio.run(run_call())
    expected_energy = np.square(np.concatenate([first_turn, second_turn]), dtype=float).sum()
    assert len(segments) == 2
    assert np.square(np.concatenate(segments)).sum() == pytest.approx(expected_energy, rel=0.01)


async def collect_boundary_events(processor, *segments):
    """Push all frames before the stream reads any, with a flush after each segment."""
    stream = RtsepVAD(processor).stream()
    for frames in segments:
        for frame in frames:
            stream.push_frame(frame)
        stream.flush()
    stream.end_input()
    events = [event async for event in stream if event.type != VADEventType.INFERENCE_DONE]
    await stream.aclose()
    return events


@pytest.mark.parametrize("is_enabled", [True, False])
def test_queued_frames_give_the_times_of_the_speech(target, is_enabled):
    processor = RtsepProcessor("speakerA", hangover_ms=400)
    processor.enabled = is_enabled
    frames = list(map(processor._process, create_frames(np.pad(target[16000:48000], 16000))))
    start, end = asyncio.run(collect_boundary_events(processor, frames))
    assert (start.type, end.type) == (VADEventType.START_OF_SPEECH, VADEventType.END_OF_SPEECH)
    assert start.timestamp == pytest.approx(1, abs=0.2)
    assert end.timestamp - end.silence_duration == pytest.approx(3, abs=0.2)
    assert end.silence_duration == pytest.approx(0.4, abs=0.02)
    assert sum(frame.duration for frame in end.frames) == pytest.approx(0.5 + end.speech_duration + 0.4, abs=0.03)


def test_a_flush_starts_a_new_speech_segment(target):
    processor = RtsepProcessor("speakerA")
    frames = list(map(processor._process, create_frames(target[16000:48000])))
    events = asyncio.run(collect_boundary_events(processor, frames[:100], frames[100:]))
    assert [event.type for event in events] == [VADEventType.START_OF_SPEECH] * 2


def test_the_first_frames_of_a_stream_are_separated(mixture):
    frames = create_frames(mixture[16000:24000])
    output = join_frames(map(RtsepProcessor("speakerA", realtime=False)._process, frames))
    assert_array_equal(output, rtsep.Separator("speakerA").process(join_frames(frames)))


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(8000, 1), (24000, 1), (48000, 2)])
def test_it_gives_what_a_separator_gives(mixture, sample_rate, channel_count):
    frames = create_frames(mixture[:16000], sample_rate, channel_count)
    frames[0].userdata["index"] = 0
    outputs = list(map(RtsepProcessor("speakerA", strength=0.8, realtime=False)._process, frames))
    separator = rtsep.Separator("speakerA", sample_rate=sample_rate, strength=0.8)
    assert_array_equal(
        join_frames(outputs), separator.process(join_frames(frames)[::channel_count]).repeat(channel_count)
    )
    first = outputs[0]
    assert (first.sample_rate, first.num_channels, first.userdata["index"]) == (sample_rate, channel_count, 0)


def test_the_stream_continues_across_a_change_of_sample_rate(target, mixture):
    processor = RtsepProcessor(realtime=False)
    separator = rtsep.Separator(None)
    for audio, sample_rate in ((target[:48000], 48000), (mixture[48000:80000], 24000)):
        frames = create_frames(audio, sample_rate)
        separator.set_sample_rate(sample_rate)
        assert_array_equal(join_frames(map(processor._process, frames)), separator.process(join_frames(frames)))


def test_switching_off_passes_frames_and_switching_on_replays_nothing(target):
    processor = RtsepProcessor("speakerA")
    frames = create_frames(target[:48000])
    for frame in frames[:100]:
        processor._process(frame)
    processor.enabled = False
    assert processor._process(frames[100]) is frames[100]
    processor.enabled = True
    output = join_frames(map(processor._process, frames[200:])).astype(float)
    assert abs(output[:200]).max() < 0.02 * output.std()
    assert compute_snr(output[399:], join_frames(frames[200:])[:-399].astype(float)) > 15


@pytest.mark.parametrize("options", [{"target": "anyone"}, {"strength": 2}, {"hangover_ms": "long"}])
def test_a_bad_argument_fails_at_once(options):
    with pytest.raises(rtsep.RtsepError, match=next(iter(options))):
        RtsepProcessor(**options)
