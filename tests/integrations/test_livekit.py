"""The LiveKit processor, with the real package's frames and its native audio stream. No server is involved."""

import asyncio
import threading

import numpy as np
import pytest
from livekit import rtc
from numpy.testing import assert_array_equal
from scipy.signal import resample_poly

import rtsep
from rtsep.evaluation.measures import compute_snr
from rtsep.integrations import livekit
from rtsep.integrations.livekit import RtsepProcessor
from rtsep.samples import from_float
from tests.live.rig import wait_until


def create_frames(audio, sample_rate=16000, channel_count=1):
    samples = from_float(resample_poly(audio, sample_rate, 16000), np.dtype(np.int16))
    return [
        rtc.AudioFrame(block.repeat(channel_count).tobytes(), sample_rate, channel_count, len(block))
        for block in samples.reshape(-1, sample_rate // 100)
    ]


def join_frames(frames):
    return np.concatenate([frame.data for frame in frames])


def create_ready_processor(*arguments, **options):
    rtsep.warm_up()
    processor = RtsepProcessor(*arguments, **options)
    wait_until(lambda: processor.separator)
    return processor


def test_an_audio_stream_keeps_the_caller_and_removes_a_background_talker(target, colleague):
    frames = create_frames(np.concatenate([target[:80000], 0.3 * colleague[:64000]]))
    processor = create_ready_processor()

    async def receive_frames():
        source = rtc.AudioSource(16000, 1, queue_size_ms=0)
        track = rtc.LocalAudioTrack.create_audio_track("caller", source)
        stream = rtc.AudioStream(track, sample_rate=16000, noise_cancellation=processor)
        received = []
        for frame in frames:
            await source.capture_frame(frame)
            received.append((await anext(stream)).frame)
        await stream.aclose()
        await source.aclose()
        return received

    output = join_frames(asyncio.run(asyncio.wait_for(receive_frames(), 120)))
    audio = join_frames(frames)
    assert output[:80000].std() == pytest.approx(audio[:80000].std(), rel=0.05)
    assert output[96000:].std() < 0.1 * audio[96000:].std()
    assert processor.separator.export_voice().counts.sum() > 100


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(8000, 1), (24000, 1), (48000, 2)])
def test_it_gives_what_a_separator_gives(mixture, sample_rate, channel_count):
    frames = create_frames(mixture[:16000], sample_rate, channel_count)
    frames[0].userdata["index"] = 0
    outputs = list(map(create_ready_processor("speakerA", strength=0.8)._process, frames))
    separator = rtsep.Separator("speakerA", sample_rate=sample_rate, strength=0.8)
    assert_array_equal(
        join_frames(outputs), separator.process(join_frames(frames)[::channel_count]).repeat(channel_count)
    )
    first = outputs[0]
    assert (first.sample_rate, first.num_channels, first.userdata) == (sample_rate, channel_count, {"index": 0})


def test_the_stream_continues_across_a_change_of_sample_rate(target, mixture):
    processor = create_ready_processor()
    separator = rtsep.Separator(None)
    for audio, sample_rate in ((target[:48000], 48000), (mixture[48000:80000], 24000)):
        frames = create_frames(audio, sample_rate)
        separator.set_sample_rate(sample_rate)
        assert_array_equal(join_frames(map(processor._process, frames)), separator.process(join_frames(frames)))


def test_switching_off_passes_frames_and_switching_on_replays_nothing(target):
    processor = create_ready_processor("speakerA")
    frames = create_frames(target[:48000])
    for frame in frames[:100]:
        processor._process(frame)
    processor.enabled = False
    assert processor._process(frames[100]) is frames[100]
    processor.enabled = True
    output = join_frames(map(processor._process, frames[200:])).astype(float)
    assert abs(output[:200]).max() < 0.02 * output.std()
    assert compute_snr(output[399:], join_frames(frames[200:])[:-399].astype(float)) > 15


def test_frames_pass_untouched_while_the_separator_is_being_built(target):
    is_released = threading.Event()
    livekit._BUILDER.submit(is_released.wait)  # as long as compilation might take
    try:
        processor = RtsepProcessor()
        frame = create_frames(target[16000:16160])[0]
        assert processor._process(frame) is frame
        assert processor.separator is None
    finally:
        is_released.set()


@pytest.mark.parametrize("options", [{"target": "anyone"}, {"strength": 2}, {"hangover_ms": "long"}])
def test_a_bad_argument_fails_at_once(options):
    with pytest.raises(rtsep.RtsepError, match=next(iter(options))):
        RtsepProcessor(**options)
