"""Demux a container past damage, on one clock that continues where its timestamps restart.

The audio decoder and the video copier each make a pass with the same `audio_stream`. Both therefore apply the same
offsets, which keeps their outputs synchronized.
"""

import logging
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from rtsep.io.decoders.timeline import MAX_OVERLAP_SECONDS, MAX_SILENCE_HOURS

_MAX_RETRIES = 100  # consecutive
_MAX_PENDING_PACKETS = 1000  # after one stream's restart, within which the other's must follow

_logger = logging.getLogger(__name__)


def is_cover_art(stream: Stream) -> bool:
    return Disposition.attached_pic in stream.disposition


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Without cover art."""
    return [stream for stream in container.streams.video if not is_cover_art(stream)]


def shift_packet(packet: av.Packet, offset_seconds: float) -> av.Packet:
    if offset_seconds:
        offset_ticks = round(offset_seconds / packet.time_base)
        packet.pts = None if packet.pts is None else packet.pts + offset_ticks
        packet.dts = None if packet.dts is None else packet.dts + offset_ticks
    return packet


def _correct_outliers(packets: Iterable[av.Packet], stream_index: int) -> Iterator[av.Packet]:
    """Move a packet of one stream midway between its neighbours, if they are in order and it is far from both."""
    previous_dts = None
    current = None
    for packet in packets:
        if packet.stream_index != stream_index:
            yield packet
            continue
        if current is not None:
            if previous_dts is not None and current.dts is not None and packet.dts is not None:
                error_seconds = float((current.dts - (previous_dts + packet.dts) // 2) * packet.time_base)
                interval_seconds = float((packet.dts - previous_dts) * packet.time_base)
                if 0 < interval_seconds < abs(error_seconds) - MAX_OVERLAP_SECONDS and not current.is_discard:
                    shift_packet(current, -error_seconds)
            previous_dts = current.dts
            yield current
        current = packet
    if current is not None:
        yield current


def _join_restarts(packets: Iterable[av.Packet], reference_indices: set[int]) -> Iterator[av.Packet]:
    """Where every stream in `reference_indices` restarts, add the least offset with which none overlaps itself."""
    offset_seconds = 0.0
    previous_dts: dict[int, Fraction] = {}  # all in seconds, by stream index, without the offset
    end_times: dict[int, Fraction] = {}
    restart_times: dict[int, Fraction] = {}
    pending: list[tuple[av.Packet, bool]] = []  # with whether the packet follows its stream's restart
    for packet in packets:
        index = packet.stream_index
        if packet.dts is not None and not packet.is_discard:
            dts = packet.dts * packet.time_base
            pts = dts if packet.pts is None else packet.pts * packet.time_base
            step_seconds = dts - previous_dts.get(index, dts)
            previous_dts[index] = dts
            if index in restart_times and step_seconds > MAX_OVERLAP_SECONDS and pts >= end_times[index]:
                del restart_times[index]  # back on the previous clock, so those timestamps were outliers
                pending = [(other, is_shifted and other.stream_index != index) for other, is_shifted in pending]
            elif index in restart_times or not -MAX_OVERLAP_SECONDS <= step_seconds <= MAX_SILENCE_HOURS * 3600:
                restart_times[index] = min(pts, restart_times.get(index, pts))
            if index not in restart_times:
                end_times[index] = max(pts + (packet.duration or 0) * packet.time_base, end_times.get(index, pts))
        pending.append((packet, index in restart_times))
        step_offset = 0.0
        if reference_indices <= restart_times.keys():
            step_offset = float(max(end_times[index] - restart_times[index] for index in reference_indices))
        elif restart_times and len(pending) < _MAX_PENDING_PACKETS:
            continue
        yield from (shift_packet(packet, offset_seconds + step_offset * is_shifted) for packet, is_shifted in pending)
        offset_seconds += step_offset
        for index in restart_times:
            del end_times[index]
        restart_times.clear()
        pending.clear()
    yield from (shift_packet(packet, offset_seconds) for packet, _ in pending)


class Demuxer:
    def __init__(self, container: InputContainer, audio_stream: Stream) -> None:
        self._container = container
        self._audio_stream = audio_stream
        self.has_unreadable_end = False

    def _read_past_damage(self) -> Iterator[av.Packet]:
        failure_count = 0
        while failure_count < _MAX_RETRIES:
            try:
                for packet in self._container.demux():
                    if packet.size:
                        failure_count = 0
                        yield packet
                return
            except av.FFmpegError as error:
                _logger.debug("Demuxing failed: %s", error)
                failure_count += 1
        self.has_unreadable_end = True

    def read_packets(self) -> Iterator[av.Packet]:
        """The packets of every stream. Without video, `Timeline` handles restarts, and needs no look-ahead here."""
        if video_streams := list_video_streams(self._container):
            video_index = video_streams[0].index
            packets = _correct_outliers(self._read_past_damage(), video_index)
            return _join_restarts(packets, {video_index, self._audio_stream.index})
        return self._read_past_damage()
