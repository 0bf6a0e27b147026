"""The Pipecat filter, with the real package's base class, frames, input transport and pipeline."""

# ruff: noqa: E402
import asyncio
import sys
import threading
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import resample_poly

import rtsep
from rtsep.samples import from_float

if not find_spec("pipecat"):
    pytest.skip("Pipecat is not installed; .ci/run shows how", allow_module_level=True)
# Pipecat imports its resampler, which has no Python 3.15 build. Nothing here resamples with it.
sys.modules["pipecat_resampler"] = Mock()

from pipecat.frames.frames import FilterEnableFrame, InputAudioRawFrame
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams

from rtsep.integrations.pipecat import RtsepFilter


def encode_pcm(audio, sample_rate=16000):
    """Blocks of 20 ms."""
    samples = from_float(resample_poly(audio, sample_rate, 16000), np.dtype(np.int16))
    return [block.tobytes() for block in samples.reshape(-1, sample_rate // 50)]


def decode_pcm(blocks):
    return np.frombuffer(b"".join(blocks), np.int16)


async def filter_blocks(audio_filter, blocks):
    return decode_pcm([await audio_filter.filter(block) for block in blocks])


def test_an_input_transport_gives_what_a_separator_gives(mixture):
    blocks = encode_pcm(mixture[:16000])
    expected = rtsep.Separator(None).process(b"".join(blocks))

    class Transport(BaseInputTransport):
        async def start(self, frame):
            await super().start(frame)
            await self.set_transport_ready(frame)
            for block in blocks:
                await self.push_audio_frame(InputAudioRawFrame(block, 16000, 1))
            await self._audio_in_queue.join()

    transport = Transport(TransportParams(audio_in_enabled=True, audio_in_filter=RtsepFilter()))
    frames, _ = asyncio.run(run_test(transport, frames_to_send=[SleepFrame(0.1)], start_timeout=120))
    assert b"".join(frame.audio for frame in frames if isinstance(frame, InputAudioRawFrame)) == expected


def test_switching_off_passes_the_delayed_input_and_switching_on_resumes(target, colleague):
    background = encode_pcm(0.3 * colleague[:64000])

    async def run_call():
        audio_filter = RtsepFilter()
        await audio_filter.start(16000)
        await filter_blocks(audio_filter, encode_pcm(target[:80000]))
        outputs = []
        for is_enabled in (False, True):
            await audio_filter.process_frame(FilterEnableFrame(is_enabled))
            outputs.append(await filter_blocks(audio_filter, background))
        return outputs

    passed, filtered = asyncio.run(run_call())
    assert_array_equal(passed[799:], decode_pcm(background)[400:-399])
    assert filtered[16000:].std() < 0.1 * passed.std()


def test_the_caller_outlasts_a_change_of_sample_rate_but_not_a_stop(target, colleague):
    background = encode_pcm(0.3 * colleague[:64000], 24000)

    async def run_calls():
        audio_filter = RtsepFilter()
        await audio_filter.start(48000)
        await filter_blocks(audio_filter, encode_pcm(target[:80000], 48000))
        await audio_filter.start(24000)
        same_call = await filter_blocks(audio_filter, background)
        await audio_filter.stop()
        assert audio_filter.separator.export_voice().counts.sum() > 100
        await audio_filter.start(24000)
        return same_call, await filter_blocks(audio_filter, background)

    same_call, next_call = asyncio.run(run_calls())
    separator = rtsep.Separator(None, sample_rate=48000)
    separator.process(decode_pcm(encode_pcm(target[:80000], 48000)))
    separator.set_sample_rate(24000)
    assert_array_equal(same_call, separator.process(decode_pcm(background)))
    separator.reset()
    assert_array_equal(next_call, separator.process(decode_pcm(background)))
    assert same_call.std() < next_call.std()


def test_the_engine_never_runs_on_the_event_loops_thread(monkeypatch):
    threads = []
    process = rtsep.api.process
    monkeypatch.setattr("rtsep.api.process", lambda *args: threads.append(threading.current_thread()) or process(*args))

    async def run_call():
        audio_filter = RtsepFilter()
        await audio_filter.start(8000)
        await audio_filter.filter(bytes(320))

    asyncio.run(run_call())
    assert len(threads) == 2
    assert threading.current_thread() not in threads


def test_filtering_before_the_start_is_refused():
    with pytest.raises(rtsep.RtsepError, match="start"):
        asyncio.run(RtsepFilter().filter(bytes(320)))
