"""Choose a container's audio track, and decode it to frames with timestamps."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av
from av.codec.context import Flags2
from av.container import InputContainer
from av.stream import Disposition

from rtsep.errors import RtsepError
from rtsep.io.decoders.demuxing import Demuxer, is_cover_art
from rtsep.io.decoders.timeline import TimedFrame
from rtsep.io.decoders.wav_reader import TRAILER_PROBE_BYTES, is_audio_trailer
from rtsep.io.streams import validate_stream_number

_CHECKSUMMED_CODECS = ("flac", "wavpack", "ac3", "eac3")
_FORMATS_WITHOUT_TIMESTAMPS = ("mp3", "aac", "ac3", "eac3")
_FORMATS_WITH_DATA_SIZE = ("aiff", "caf", "w64", "au")
_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")
_WHOLE_SAMPLES_BYTES = 24 * 1024  # a multiple of every sample width
_MIN_FRAME_SAMPLES = 256  # of a codec whose frames are the ticks of an AVI stream

_logger = logging.getLogger(__name__)


def select_audio_stream(
    path: Path, container: InputContainer, stream_number: int | None, warnings: dict[str, str]
) -> av.AudioStream:
    """The audio track numbered `stream_number`, counted from 1, or else the default one."""
    streams = list(container.streams.audio)
    decodable = [stream for stream in streams if stream.codec_context and stream.codec_context.rate]
    if not decodable:
        raise RtsepError(f"{path} is damaged or holds no audio. Check that it plays, or export it again as WAV.")
    validate_stream_number(path, stream_number, len(streams))
    if stream_number is not None:
        if streams[stream_number - 1] not in decodable:
            raise RtsepError(f"Audio track {stream_number} of {path} cannot be decoded. Choose another with --track.")
        return streams[stream_number - 1]
    selected = max(decodable, key=lambda stream: Disposition.default in stream.disposition)
    if len(streams) > 1:
        names = []
        for number, stream in enumerate(streams, 1):
            details = ", ".join(filter(None, (stream.metadata.get("title"), stream.language)))
            names.append(f"track {number} ({details})" if details else f"track {number}")
        selected_name = names.pop(streams.index(selected))
        warnings["tracks"] = f"using audio {selected_name}, not {' or '.join(names)}. Choose with --track."
    return selected


def get_start_timestamp(container: InputContainer) -> float | None:
    """The start of the container's timeline in seconds, or None if the audio is its only stream and so defines it."""
    timed_streams = [stream for stream in container.streams if not is_cover_art(stream)]
    if len(timed_streams) == 1 or container.start_time is None:
        return None
    return container.start_time / av.time_base


class StreamDecoder:
    """Decodes every packet that it can. `path` is the container's file, or None for a pipe."""

    def __init__(self, container: InputContainer, stream: av.AudioStream, path: Path | None) -> None:
        self._container = container
        self._stream = stream
        self._codec = stream.codec_context
        self._path = path
        self._tick_seconds = float(stream.time_base or 0)
        self.first_damage_timestamp: float | None = None  # in seconds: the start of the first packet that failed
        self.damage_end_timestamp: float | None = None  # and the end of the last
        self.has_unreadable_end = False
        if self._codec.name in _CHECKSUMMED_CODECS:
            self._codec.options = {"err_detect": "crccheck+explode"}

    def decode_frames(self) -> Iterator[TimedFrame]:
        if self._path and self._container.format.name in _FORMATS_WITHOUT_TIMESTAMPS:
            return self._decode_by_byte_position(self._path)
        return self._decode_by_timestamp()

    def _demux_packets(self) -> Iterator[av.Packet]:
        demuxer = Demuxer(self._container, self._stream)
        yield from (packet for packet in demuxer.read_packets() if packet.stream_index == self._stream.index)
        self.has_unreadable_end = demuxer.has_unreadable_end

    def _count_empty_avi_chunks(self, path: Path, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Delay each packet by the empty chunks so far. Each stands for one frame's time, which FFmpeg leaves out."""
        empty_chunk = b"%02dwb\0\0\0\0" % self._stream.index
        empty_count = 0
        with path.open("rb") as file:
            for packet in packets:
                for offset in range((packet.pos or 0) - 2 * len(empty_chunk), 0, -len(empty_chunk)):
                    file.seek(offset)
                    if file.read(len(empty_chunk)) != empty_chunk:
                        break
                    empty_count += 1
                packet.pts = None if packet.pts is None else packet.pts + empty_count
                yield packet

    def _decode_packet(self, packet: av.Packet | None) -> list[av.AudioFrame] | None:
        """None if the packet is damaged. Without a packet, the frames that the decoder still holds."""
        try:
            return self._codec.decode(packet)
        except av.FFmpegError as error:
            _logger.debug("The packet at byte %s failed to decode: %s", packet and packet.pos, error)
            return None

    def _decode_ogg_vorbis_packet(self, packet: av.Packet) -> list[av.AudioFrame] | None:
        """Trims the last frame to the stream's duration. FFmpeg trims it wrongly if all the audio is in one page."""
        if packet.pts is None or not (self._stream.duration and packet.duration):
            return self._decode_packet(packet)
        remaining_samples = (self._stream.start_time or 0) + self._stream.duration - packet.pts
        if not 0 < remaining_samples <= packet.duration:
            return self._decode_packet(packet)
        self._codec.flags2 |= Flags2.skip_manual
        trimmed_frames = []
        for frame in self._decode_packet(packet) or ():
            samples = frame.to_ndarray()[:, :remaining_samples].copy()
            trimmed = av.AudioFrame.from_ndarray(samples, frame.format.name, frame.layout.name)
            trimmed.rate = frame.rate
            trimmed_frames.append(trimmed)
        return trimmed_frames

    def _attach_timestamp(self, frame: av.AudioFrame) -> TimedFrame:
        return TimedFrame(None if frame.pts is None else frame.pts * self._tick_seconds, frame)

    def _decode_by_timestamp(self) -> Iterator[TimedFrame]:
        packet = None
        is_ogg_vorbis = (self._container.format.name, self._codec.name) == ("ogg", "vorbis")
        decode_packet = self._decode_ogg_vorbis_packet if is_ogg_vorbis else self._decode_packet
        packets = self._demux_packets()
        if (
            self._path
            and self._container.format.name == "avi"
            and self._tick_seconds * self._codec.rate >= _MIN_FRAME_SAMPLES
        ):
            packets = self._count_empty_avi_chunks(self._path, packets)
        for packet in packets:
            frames = decode_packet(packet)
            if frames is None and packet.pts is not None:
                self.damage_end_timestamp = (packet.pts + (packet.duration or 0)) * self._tick_seconds
                if self.first_damage_timestamp is None:
                    self.first_damage_timestamp = packet.pts * self._tick_seconds
            yield from map(self._attach_timestamp, frames or ())
        is_pcm = self._codec.name.startswith("pcm_") and self._container.format.name in _FORMATS_WITH_DATA_SIZE
        if is_pcm and self._path and packet is not None and packet.pos is not None:
            yield from self._decode_past_data_size(self._path, packet.pos + packet.size)
        yield from map(self._attach_timestamp, self._decode_packet(None) or ())

    def _decode_past_data_size(self, path: Path, offset: int) -> Iterator[TimedFrame]:
        """The samples that a recorder wrote after it last updated the header."""
        with path.open("rb") as file:
            file.seek(offset)
            if is_audio_trailer(file.read(TRAILER_PROBE_BYTES)):
                file.seek(offset)
                while data := file.read(_WHOLE_SAMPLES_BYTES * self._codec.channels):
                    yield from (TimedFrame(None, frame) for frame in self._decode_packet(av.Packet(data)) or ())

    def _decode_by_byte_position(self, path: Path) -> Iterator[TimedFrame]:
        """For a bare sequence of frames. Bytes that fail to decode last as long as they would at the mean bit rate."""
        timestamp = 0.0
        packet_count = 0
        decoded_bytes = 0
        previous_end = 0
        with path.open("rb") as file:
            for packet in self._demux_packets():
                if not (frames := self._decode_packet(packet)):
                    continue
                position = previous_end if packet.pos is None else packet.pos
                if packet_count and position > previous_end:
                    file.seek(previous_end)
                    if not file.read(8).startswith(_TAG_SIGNATURES):
                        lost_packet_count = round((position - previous_end) * packet_count / decoded_bytes)
                        timestamp += lost_packet_count * sum(frame.samples / frame.rate for frame in frames)
                packet_count += 1
                decoded_bytes += packet.size
                previous_end = position + packet.size
                for frame in frames:
                    yield TimedFrame(timestamp, frame)
                    timestamp += frame.samples / frame.rate
