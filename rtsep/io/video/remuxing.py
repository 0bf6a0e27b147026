"""Prepare a video's packets for another container, without decoding them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from av.stream import Stream

from rtsep.errors import RtsepError
from rtsep.io.streams import format_time

_MAX_DELAY_SECONDS = 1  # by which a video frame may be moved to restore the order

_logger = logging.getLogger(__name__)


def apply_edit_list(packets: Iterable[av.Packet], source_path: Path, has_edit_list: bool) -> Iterator[av.Packet]:
    """Drop the trimmed packets that no displayed frame depends on. Refuse if the output would display the others.

    packets: with time 0 at the start of the output.
    has_edit_list: whether the output format hides the frames before time 0.
    """
    trimmed_packets = defaultdict[int, list[av.Packet]](list)  # since the stream's last displayed packet
    exposed_count = 0
    for packet in packets:
        is_before_start = (packet.pts or 0) < 0
        if packet.is_discard and not (is_before_start and has_edit_list):
            trimmed_packets[packet.stream_index].append(packet)
            continue
        preceding_packets = trimmed_packets.pop(packet.stream_index, [])
        for trimmed in [] if packet.is_keyframe else preceding_packets:
            stream = trimmed.stream
            assert stream
            if (trimmed.pts or 0) < 0:
                raise RtsepError(
                    f"An edit list trims the start of {source_path}, and this output format would show the trimmed "
                    "frames. Write .mp4 or .mov."
                )
            if (trimmed.pts or 0) < (stream.duration or 0) - (trimmed.duration or 0):
                raise RtsepError(
                    f"An edit list cuts {source_path} between keyframes, and a copy would show the trimmed frames. "
                    "Export the video again with re-encoding, or write an audio file."
                )
            exposed_count += 1
            yield trimmed
        yield packet
    if exposed_count:
        _logger.warning(
            "%s: the output ends with %d frame(s) that its edit list trims, since displayed frames depend on them.",
            source_path,
            exposed_count,
        )


def repair_timestamps(packet: av.Packet, output_stream: Stream, previous_dts: int | None) -> None:
    """Convert to the time base of `output_stream`, with previous_dts < dts <= pts, which muxers require."""
    source_stream = packet.stream
    packet.rescale_ts(output_stream.time_base)
    dts = packet.dts
    if dts is None:  # Matroska stores none, and FFmpeg derives none for the first frames
        reorder_count = source_stream.video_delay if isinstance(source_stream, av.VideoStream) else 0
        duration = packet.duration or 0
        dts = (packet.pts or 0) - reorder_count * duration if previous_dts is None else previous_dts + duration
    pts = dts if packet.pts is None else packet.pts
    dts = min(dts, pts)
    if previous_dts is not None:
        is_strict = not output_stream.container.format.flags & av.format.Flags.ts_nonstrict.value
        dts = max(dts, previous_dts + is_strict)
    if output_stream.type == "video" and (dts - pts) * packet.time_base > _MAX_DELAY_SECONDS:
        raise RtsepError(
            f"The video's timestamps step back at {format_time(float(dts * packet.time_base))} and the audio's do not, "
            "so a copy would lose synchronization. Export the video again, or write an audio file."
        )
    packet.dts = dts
    packet.pts = max(pts, dts)
