"""The virtual microphone: a null sink that rtsep plays into, and a source that other programs record from."""

from contextlib import suppress

from rtsep.errors import RtsepError
from rtsep.live.pulse.pactl import ServerState, list_rows, move_source_output, run_pactl

SOURCE_NAME = "rtsep"
SINK_NAME = "rtsep_feed"
MONITOR_NAME = f"{SINK_NAME}.monitor"
SOURCE_NAMES = (SOURCE_NAME, MONITOR_NAME)  # both carry rtsep's output
_MONO = ("channels=1", "channel_map=mono")


def create_virtual_mic(server: ServerState) -> None:
    """One that a crash or a reconnection has left is reused, so that programs recording from it continue."""
    if SINK_NAME in server.sinks.values() and SOURCE_NAME in server.sources.values():
        return
    remove_virtual_mic()
    sink = (f"sink_name={SINK_NAME}", f"sink_properties=device.description={SINK_NAME}", *_MONO)
    # With rewinds, PulseAudio's null sink stalls for seconds. PipeWire has none, and rejects unknown arguments.
    rewinds = () if "(on PipeWire" in run_pactl("info") else ("norewinds=1",)
    run_pactl("load-module", "module-null-sink", *sink, "format=float32le", "rate=48000", *rewinds)
    source = (f"source_name={SOURCE_NAME}", f"source_properties=device.description={SOURCE_NAME}", *_MONO)
    run_pactl("load-module", "module-remap-source", *source, f"master={MONITOR_NAME}")


def remove_virtual_mic() -> None:
    for row in reversed(list_rows("modules")):
        if {f"sink_name={SINK_NAME}", f"source_name={SOURCE_NAME}"} & set("".join(row[2:3]).split()):
            run_pactl("unload-module", row[0])


def find_recorders(server: ServerState) -> set[int]:
    """The indices of the streams that record from it. A paused (corked) one counts: it may resume at any moment."""
    return {stream["index"] for stream in server.source_outputs if server.sources.get(stream["source"]) == SOURCE_NAME}


def move_recorders(server: ServerState, indices: set[int], source_name: str) -> None:
    for stream in server.source_outputs if indices else ():
        if stream["index"] in indices and server.sources.get(stream["source"]) != source_name:
            with suppress(RtsepError):  # the stream has ended, or its program forbids moving it
                move_source_output(stream["index"], source_name)
