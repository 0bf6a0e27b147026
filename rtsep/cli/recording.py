"""`rtsep enroll --record`: prompt the speaker, record them, and check the recording and the enrolled voice."""

import textwrap
from contextlib import closing

import numpy as np

from rtsep.cli.terminal import Screen, amplitude_to_db, format_bar, format_meter
from rtsep.constants import PRESETS_DIRECTORY, SAMPLE_RATE
from rtsep.errors import RtsepError
from rtsep.evaluation.measures import mix_at_ratio
from rtsep.io.reading import read_recording
from rtsep.live.messages import Controls, Job, Notice, Report, Started
from rtsep.live.session import Disconnected, Session
from rtsep.offline.api import separate
from rtsep.samples import Samples
from rtsep.voices.voice import Voice

PROMPT = """Good morning, everyone. Can you hear me clearly? I usually join these calls from a busy room, with people
chatting just behind my chair. Last Thursday we measured five, eight or maybe twelve voices at once! Anyway, here is the
plan. First, we check the budget and fix the schedule. Then Joy shows us her photographs of the huge orange bridge, the
old zoo and the ships in the bay. Would half past three suit you? If not, no problem: just choose another time, and I
will bring fresh coffee and cheese."""

CLIPPING_AMPLITUDE = 0.985
MAX_CLIPPED_FRACTION = 0.002
MIN_PEAK_LEVEL_DB = -50.0  # of the loudest 100 ms blocks
CHECK_SECONDS = 8
CHECK_BLOCK_SAMPLES = SAMPLE_RATE // 10
MIN_TARGET_LEVEL_DB = -6.0  # in the check; a good enrolment is well inside both limits
MAX_INTERFERER_LEVEL_DB = -6.0


def _split_into_blocks(samples: Samples, block_samples: int) -> Samples:
    return samples[: len(samples) // block_samples * block_samples].reshape(-1, block_samples)


def _check_levels(samples: Samples, sample_rate: int) -> None:
    if (abs(samples) > CLIPPING_AMPLITUDE).mean() > MAX_CLIPPED_FRACTION:
        raise RtsepError("The recording is clipping. Turn the microphone's gain down or move back, then record again.")
    peak_level_db = amplitude_to_db(float(np.percentile(_split_into_blocks(samples, sample_rate // 10).std(1), 95)))
    if peak_level_db < MIN_PEAK_LEVEL_DB:
        raise RtsepError(
            f"The recording is too quiet ({peak_level_db:.0f} dB). Unmute the microphone, turn it up or move closer, "
            "or choose another with --input-device."
        )


def record_speech(seconds: float, input_device: str | None) -> tuple[Samples, int]:
    """The microphone's samples and their rate."""
    job = Job(
        None,
        controls=Controls(is_bypassed=True),
        input_device=input_device,
        sends_samples=True,
        duration_seconds=seconds,
    )
    blocks = []
    sample_rate = 0
    elapsed_seconds = 0.0
    with Screen() as screen, closing(Session(job).generate_events()) as events:
        for event in events:
            match event:
                case Started():
                    sample_rate = event.sample_rate
                    screen.print_notice(f"Recording {seconds:g} s from {event.input_name}.")
                    screen.print_notice("Read this aloud, as you speak on calls, with nobody else talking:")
                    for line in ("", *textwrap.wrap(PROMPT, 76, initial_indent="  ", subsequent_indent="  "), ""):
                        screen.print_notice(line)
                case Disconnected(reason):
                    raise RtsepError(f"{reason} Nothing was enrolled; record again.")
                case Report():
                    blocks.append(event.samples)
                    elapsed_seconds += event.seconds
                    warning = "  CLIPPING" if event.input_peak > CLIPPING_AMPLITUDE else ""
                    progress = f"{format_bar(elapsed_seconds / seconds)} {elapsed_seconds:4.0f} s"
                    screen.draw([f"level {format_meter(event.input_rms)}{warning}", f"time  {progress}"])
                case Notice(text):
                    screen.print_notice(text)
    samples = np.concatenate(blocks)
    _check_levels(samples, sample_rate)
    return samples, sample_rate


def measure_source_levels(output: Samples, sources: list[Samples]) -> list[float]:
    """Each source's level in `output`, in dB re the source, from a least-squares gain for each source in each block."""
    source_blocks = np.stack([_split_into_blocks(source, CHECK_BLOCK_SAMPLES) for source in sources], -1).astype(float)
    gains = np.linalg.pinv(source_blocks) @ _split_into_blocks(output, CHECK_BLOCK_SAMPLES)[..., None]
    energies = np.square(source_blocks).sum(1)
    return [amplitude_to_db(gain) for gain in np.sqrt((gains[..., 0] ** 2 * energies).sum(0) / energies.sum(0))]


def describe_voice_check(voice: Voice, samples: Samples, sample_rate: int, speaker_model: str) -> str:
    """Mix the recording's loudest CHECK_SECONDS with a bundled talker at 0 dB, and describe what the engine keeps."""
    from scipy.signal import resample_poly

    speech = resample_poly(samples - samples.mean(), SAMPLE_RATE, sample_rate)
    block_levels = _split_into_blocks(speech, CHECK_BLOCK_SAMPLES).std(1)
    block_count = min(CHECK_SECONDS * SAMPLE_RATE // CHECK_BLOCK_SAMPLES, len(block_levels))
    start = np.convolve(block_levels, np.ones(block_count), "valid").argmax() * CHECK_BLOCK_SAMPLES
    target = speech[start:][: block_count * CHECK_BLOCK_SAMPLES]
    mixture = mix_at_ratio(target, read_recording(PRESETS_DIRECTORY / "speakerB.flac")[0])
    output = separate(mixture, SAMPLE_RATE, voice, speaker_model=speaker_model)
    target_db, interferer_db = measure_source_levels(output, [target, mixture - target])
    is_good = target_db > MIN_TARGET_LEVEL_DB and interferer_db < MAX_INTERFERER_LEVEL_DB
    return (
        "Check against a talker as loud as you: "
        f"keeps {10 ** (target_db / 10):.0%} of your voice ({target_db:+.1f} dB) "
        f"and {10 ** (interferer_db / 10):.0%} of theirs ({interferer_db:+.1f} dB)."
        + ("" if is_good else " That is poor: record again somewhere quieter, or add speech with --add.")
    )
