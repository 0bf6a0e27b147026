"""Audio devices, through PortAudio. Call these functions only in a child process: any of them can hang."""

from contextlib import suppress
from types import ModuleType
from typing import Any, Literal, NamedTuple

from rtsep.errors import RtsepError

PULSE_DEVICE = "pulse"  # ALSA's device that opens whatever PULSE_SOURCE and PULSE_SINK name
PREFERRED_SAMPLE_RATE = 48000
BLOCK_SECONDS = 0.005
BUFFER_SECONDS = 0.015
MIN_LOOPBACK_CORRELATION = 0.1

type Direction = Literal["input", "output"]


class Device(NamedTuple):
    direction: Direction
    number: int
    name: str  # finds it again after the devices are renumbered
    sample_rate: int
    channels: int


def _load_portaudio() -> ModuleType:
    try:
        import sounddevice
    except OSError as error:
        raise RtsepError(f"{error}. Install it: `sudo apt install libportaudio2`.") from error
    return sounddevice


def _describe_lookup_failure(direction: Direction, query: str | None, error: Exception) -> str:
    is_ambiguous = str(error).startswith("Multiple")
    if query and query.removesuffix(", ALSA") == PULSE_DEVICE and not is_ambiguous:
        return (
            "ALSA has no `pulse` device. Check that the audio server runs, and install libasound2-plugins "
            "(Debian, Ubuntu), alsa-plugins-pulseaudio (Fedora) or alsa-plugins (Arch)."
        )
    subject = f"{'More than one' if is_ambiguous else 'No'} {direction} device"
    predicate = f"matches {query!r}" if query else "was found"
    return f"{subject} {predicate}. `rtsep devices` lists them; choose one with --{direction}-device."


def find_device(direction: Direction, query: str | None, sample_rate: int | None = None) -> Device:
    """The device with that number or part of a name, at `sample_rate` if it accepts that, else at its own."""
    sounddevice = _load_portaudio()
    try:
        info = sounddevice.query_devices(int(query) if query and query.isdecimal() else query, direction)
    except (ValueError, OverflowError, sounddevice.PortAudioError) as error:
        raise RtsepError(_describe_lookup_failure(direction, query, error)) from error
    channels = min(info[f"max_{direction}_channels"], 2)
    accepted_rate = int(info["default_samplerate"])
    with suppress(sounddevice.PortAudioError):
        check_settings = getattr(sounddevice, f"check_{direction}_settings")
        check_settings(info["index"], channels, "float32", samplerate=sample_rate or PREFERRED_SAMPLE_RATE)
        accepted_rate = sample_rate or PREFERRED_SAMPLE_RATE
    host_api = sounddevice.query_hostapis(info["hostapi"])["name"]
    return Device(direction, info["index"], f"{info['name']}, {host_api}", accepted_rate, channels)


def _create_open_error(name: str, error: Exception) -> RtsepError:
    return RtsepError(f"Cannot use {name}: {error.args[0]}. Close what else is using it, or see `rtsep devices`.")


def open_stream(device: Device, callback_address: int, state_address: int) -> Any:
    """A stream that calls a C function. Only sounddevice's private base class allows one."""
    sounddevice = _load_portaudio()
    ffi = sounddevice._ffi
    try:
        return sounddevice._StreamBase(
            device.direction,
            samplerate=device.sample_rate,
            blocksize=round(BLOCK_SECONDS * device.sample_rate),
            device=device.number,
            channels=device.channels,
            dtype="float32",
            latency=BUFFER_SECONDS,
            callback=ffi.cast("PaStreamCallback*", callback_address),
            userdata=ffi.cast("void*", state_address),
        )
    except sounddevice.PortAudioError as error:
        raise _create_open_error(device.name, error) from error


def terminate_portaudio() -> None:
    """Stop every stream and leave the server, which JACK would otherwise wait for."""
    _load_portaudio()._terminate()


def format_device_list() -> str:
    return str(_load_portaudio().query_devices()) or "No audio devices were found. Check that the audio server runs."


def measure_round_trip(input_query: str | None, output_query: str | None) -> float | None:
    """The seconds that a burst of noise takes from the output to the input, or None if it does not arrive."""
    import numpy as np

    from rtsep.evaluation.measures import estimate_delay

    sounddevice = _load_portaudio()
    source = find_device("input", input_query)
    sample_rate = source.sample_rate
    sink = find_device("output", output_query, sample_rate)
    burst = np.pad(np.random.default_rng(0).uniform(-0.15, 0.15, sample_rate // 2), sample_rate).astype(np.float32)
    try:
        recording = sounddevice.playrec(
            burst,
            sample_rate,
            channels=1,
            blocksize=sample_rate // 100,
            latency="low",
            device=(source.number, sink.number),
            blocking=True,
        )
    except sounddevice.PortAudioError as error:
        raise _create_open_error(f"{source.name} with {sink.name}", error) from error
    delay_samples, correlation = estimate_delay(recording[:, 0], burst)
    return delay_samples / sample_rate if correlation > MIN_LOOPBACK_CORRELATION else None
