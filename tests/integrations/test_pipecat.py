"""The Pipecat filter and detector, in a real pipeline and block by block."""

import asyncio
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.audio.vad.vad_analyzer import VADState
from pipecat.frames.frames import EndFrame, FilterEnableFrame, InputAudioRawFrame, InterruptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMUserAggregator, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner
from scipy.signal import resample_poly

import rtsep
from rtsep.integrations.pipecat import RtsepFilter, RtsepVADAnalyzer
from rtsep.samples import from_float


def encode_pcm(audio, sample_rate=16000):
    """Blocks of 20 ms."""
    samples = from_float(resample_poly(audio, sample_rate, 16000), np.dtype(np.int16))
    return [block.tobytes() for block in samples.reshape(-1, sample_rate // 50)]


def decode_pcm(blocks):
    return np.frombuffer(b"".join(blocks), np.int16)


async def filter_blocks(audio_filter, blocks):
    return decode_pcm([await audio_filter.filter(block) for block in blocks])


class LocalInput(BaseInputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)


class RecordingProcessor(FrameProcessor):
    """Takes the position of the agent's services, which an InterruptionFrame cancels."""

    def __init__(self):
        super().__init__()
        self.blocks = asyncio.Queue()
        self.interruption_count = 0

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            self.blocks.put_nowait(frame.audio)
        self.interruption_count += isinstance(frame, InterruptionFrame)
        await self.push_frame(frame, direction)


async def run_pipeline(audio_filter, analyzer, parts, sample_rate=16000):
    """Send each part in one burst. Returns the output samples, and whether each part caused an interruption."""
    transport = LocalInput(TransportParams(audio_in_enabled=True, audio_in_filter=audio_filter))
    stop_strategy = SpeechTimeoutUserTurnStopStrategy(user_speech_timeout=0, wait_for_transcript=False)
    params = LLMUserAggregatorParams(
        vad_analyzer=analyzer, user_turn_strategies=UserTurnStrategies(stop=[stop_strategy])
    )
    recorder = RecordingProcessor()
    pipeline = Pipeline([transport, LLMUserAggregator(LLMContext(), params=params), recorder])
    worker = PipelineWorker(pipeline, params=PipelineParams(audio_in_sample_rate=sample_rate), enable_rtvi=False)
    blocks, interruptions = [], []

    @worker.event_handler("on_pipeline_started")
    async def send_parts(worker, frame):
        for audio in parts:
            recorder.interruption_count = 0
            input_blocks = encode_pcm(audio, sample_rate)
            await worker.queue_frames([InputAudioRawFrame(block, sample_rate, 1) for block in input_blocks])
            blocks.extend([await recorder.blocks.get() for _ in input_blocks])
            await asyncio.sleep(0.2)  # for the turn's stop strategy
            interruptions.append(recorder.interruption_count > 0)
        await worker.queue_frame(EndFrame())

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await asyncio.wait_for(runner.run(), 120)
    return decode_pcm(blocks), interruptions


@pytest.mark.parametrize(("voice", "sample_rate"), [(None, 16000), ("speakerA", 48000)])
def test_the_caller_interrupts_the_agent_and_a_background_talker_does_not(call, voice, sample_rate):
    audio_filter = RtsepFilter(voice)
    _, interruptions = asyncio.run(run_pipeline(audio_filter, RtsepVADAnalyzer(audio_filter), call, sample_rate))
    assert interruptions == [True, False, True]


def test_a_background_talker_interrupts_the_agent_with_silero_alone(call):
    assert asyncio.run(run_pipeline(None, SileroVADAnalyzer(), call[:2]))[1] == [True, True]


@pytest.mark.parametrize("sample_rate", [8000, 16000])
def test_a_pipeline_with_silero_gives_what_a_separator_gives(mixture, sample_rate):
    audio = mixture[:32000]
    output, interruptions = asyncio.run(
        run_pipeline(RtsepFilter("speakerA", realtime=False), SileroVADAnalyzer(), [audio], sample_rate)
    )
    separator = rtsep.Separator("speakerA", sample_rate=sample_rate)
    assert_array_equal(output, separator.process(decode_pcm(encode_pcm(audio, sample_rate))))
    assert interruptions == [True]


@pytest.mark.parametrize("dropped_count", [0, 70])
def test_an_analyzer_that_lags_or_misses_blocks_gives_the_times_of_the_speech(target, dropped_count):
    async def analyze_blocks():
        audio_filter = RtsepFilter("speakerA")
        analyzer = RtsepVADAnalyzer(audio_filter)
        analyzer.set_sample_rate(16000)
        await audio_filter.start(16000)
        blocks = [await audio_filter.filter(block) for block in encode_pcm(np.pad(target[16000:48000], (32000, 16000)))]
        return [await analyzer.analyze_audio(block) for block in blocks[dropped_count:]]

    indices = np.flatnonzero([state == VADState.SPEAKING for state in asyncio.run(analyze_blocks())])
    assert 0.02 * (dropped_count + indices[[0, -1]]) == pytest.approx([2.2, 4], abs=0.3)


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


def test_a_second_call_does_not_inherit_the_caller(call):
    background = encode_pcm(call[1], 24000)

    async def run_calls():
        audio_filter = RtsepFilter(realtime=False)
        await audio_filter.start(48000)
        await filter_blocks(audio_filter, encode_pcm(call[0], 48000))
        await audio_filter.stop()
        assert isinstance(audio_filter.separator.export_voice(), rtsep.Voice)
        await audio_filter.start(24000)
        return await filter_blocks(audio_filter, background)

    expected = rtsep.Separator(None, sample_rate=24000).process(decode_pcm(background))
    assert_array_equal(asyncio.run(run_calls()), expected)


def test_no_block_is_processed_on_the_event_loops_thread(monkeypatch):
    audio_filter = RtsepFilter()
    threads = []
    process = audio_filter.separator.process
    monkeypatch.setattr(
        audio_filter.separator, "process", lambda block: threads.append(threading.current_thread()) or process(block)
    )
    asyncio.run(audio_filter.start(8000))
    asyncio.run(audio_filter.filter(bytes(320)))
    assert len(threads) == 1
    assert threading.current_thread() not in threads


def test_a_filter_that_no_transport_started_is_refused():
    audio_filter = RtsepFilter()
    for method in (audio_filter.filter, RtsepVADAnalyzer(audio_filter).analyze_audio):
        with pytest.raises(rtsep.RtsepError, match="audio_in_filter"):
            asyncio.run(method(bytes(320)))
