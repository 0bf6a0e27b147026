"""`--echo-cancel`, and the choice of its canceller. These are parts of the `live` section."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pystoi import stoi
from scipy.signal import fftconvolve, resample_poly

import rtsep
from benchmarks.corpus import Corpus, enroll_voice, load_speech, print_header, print_row
from rtsep.config import create_config
from rtsep.engine import Engine
from rtsep.evaluation.measures import estimate_delay
from rtsep.io.reading import read_recording
from rtsep.live.audio.callbacks import Capture
from rtsep.live.audio.echo import INT16_SCALE, EchoCanceller
from rtsep.live.audio.file_source import feed_block
from tests.live import rig
from tests.live.analysis import apply_clock_drift, measure_level_db

SAMPLE_RATE = 48000
FRAME_SAMPLES = SAMPLE_RATE // 100
FAR_END_SECONDS = 20  # alone, before the double talk
DOUBLE_TALK_SECONDS = 8
CALL_COUNT = 4
DRIFT_PPM = 30
TITLES = "Echo removed, dB", "From 10 s on, dB", "User's level in double talk, dB", "User's STOI in double talk"


class Call(NamedTuple):
    voice: rtsep.Voice
    far_end: np.ndarray
    near_end: np.ndarray  # starts at FAR_END_SECONDS
    microphone: np.ndarray


def _generate_calls(corpus: Corpus, drift_ppm: int) -> Iterator[Call]:
    """A far end of the user's sex reaches the microphone through a measured room, at the user's level."""
    rooms = sorted((corpus.directory / "rooms/dev").iterdir())
    pairs = [pair for pair in corpus.list_pairs() if pair[0].name[0] == pair[1].name[0]]
    for index in range(CALL_COUNT):
        user, far_talker = pairs[index * len(pairs) // CALL_COUNT]
        far_end, near_end = (
            np.resize(resample_poly(load_speech(path), 3, 1), seconds * SAMPLE_RATE)
            for path, seconds in (
                (far_talker / "enrol.flac", FAR_END_SECONDS + DOUBLE_TALK_SECONDS),
                (user / "test-2.flac", DOUBLE_TALK_SECONDS),
            )
        )
        response = resample_poly(read_recording(rooms[index * len(rooms) // CALL_COUNT])[0], 3, 1)
        response = response[max(abs(response).argmax() - 48, 0) :]  # 1 ms to the direct sound
        echo = apply_clock_drift(fftconvolve(far_end, response)[: len(far_end)], drift_ppm)
        noise = np.random.default_rng(0).normal(0, 1e-4, len(echo))
        microphone = echo * (near_end.std() / echo.std()) + noise + np.pad(near_end, (FAR_END_SECONDS * SAMPLE_RATE, 0))
        yield Call(enroll_voice(user / "enrol.flac"), far_end, near_end, microphone.astype(np.float32))


def _score_output(call: Call, output: np.ndarray) -> tuple[float, ...]:
    """The figures of TITLES."""
    end = FAR_END_SECONDS * SAMPLE_RATE
    spans = slice(end), slice(10 * SAMPLE_RATE, end)
    near_end = call.near_end[:-SAMPLE_RATE]
    double_talk = output[end + max(estimate_delay(output[end:], near_end)[0], 0) :][: len(near_end)]
    return (
        *(measure_level_db(call.microphone[span]) - measure_level_db(output[span]) for span in spans),
        measure_level_db(double_talk) - measure_level_db(near_end),
        stoi(near_end, double_talk, SAMPLE_RATE),
    )


def measure_echo(corpus: Corpus) -> None:
    """--virtual-mic --echo-cancel on each server; the mean of four calls"""
    print_header("", *TITLES)
    for name, server in rig.generate_servers():
        server.add_echo_device()
        scores = []
        for call in _generate_calls(corpus, 0):
            call.voice.save(voice_path := corpus.scratch_directory / "user.voice")
            live = server.start_live("--virtual-mic", "--echo-cancel", target=voice_path)
            time.sleep(0.5)
            scores.append(_score_output(call, server.play_with_far_end(call.microphone, call.far_end)))
            live.interrupt()
        print_row(name, *np.mean(scores, 0))


def _cancel_with_speex(call: Call) -> np.ndarray:
    """The input callback, up to the engine."""
    canceller = EchoCanceller(SAMPLE_RATE)
    capture = Capture(Engine(create_config(call.voice, method="soft-mask", top_n=1), SAMPLE_RATE), 1, canceller)
    frames = []
    for start in range(0, len(call.microphone), FRAME_SAMPLES):
        indices = np.arange(start, start + FRAME_SAMPLES)
        canceller.reference.samples[indices & canceller.reference.index_mask] = call.far_end[indices]
        canceller.reference_position += FRAME_SAMPLES
        feed_block(capture, call.microphone[indices])
        frames.append(capture.input.copy_range(start, start + FRAME_SAMPLES))
    return np.concatenate(frames)


def _cancel_with_webrtc(call: Call) -> np.ndarray:
    """AEC3 as LiveKit builds it. The reference leads its echo by 10 ms, as it does for SpeexDSP."""
    from livekit import rtc

    processor = rtc.AudioProcessingModule(echo_cancellation=True)
    signals = np.stack([call.far_end, np.pad(call.microphone, (FRAME_SAMPLES, 0))[:-FRAME_SAMPLES]])
    pcm = (signals * INT16_SCALE).round().clip(-INT16_SCALE, INT16_SCALE - 1).astype(np.int16)
    frames = []
    for pair in np.split(pcm, pcm.shape[1] // FRAME_SAMPLES, 1):
        reference, frame = (rtc.AudioFrame(bytearray(samples), SAMPLE_RATE, 1, FRAME_SAMPLES) for samples in pair)
        processor.process_reverse_stream(reference)
        processor.set_stream_delay_ms(10)
        processor.process_stream(frame)
        frames.append(np.array(frame.data, np.float32) / INT16_SCALE)
    return np.concatenate(frames)


def measure_cancellers(corpus: Corpus) -> None:
    """SpeexDSP and WebRTC's AEC3, with and without clock drift; the mean of four calls"""
    print_header("Canceller", "Drift, ppm", "Engine", *TITLES)
    cancellers = {"None": lambda call: call.microphone, "SpeexDSP": _cancel_with_speex, "WebRTC": _cancel_with_webrtc}
    for name, cancel_echo in cancellers.items():
        for drift_ppm in (0,) if name == "None" else (0, DRIFT_PPM):
            scores: dict[str, list[tuple[float, ...]]] = {"no": [], "yes": []}
            for call in _generate_calls(corpus, drift_ppm):
                output = cancel_echo(call)
                scores["no"].append(_score_output(call, output))
                scores["yes"].append(_score_output(call, rtsep.separate(output, SAMPLE_RATE, call.voice)))
            for has_engine, rows in scores.items():
                print_row(name, drift_ppm, has_engine, *np.mean(rows, 0))
