"""Copy a video's stream parameters, tags, chapters and attachments, and report what the output format lacks."""

import mimetypes
import re
from io import BytesIO
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.stream import Discard, Stream

from rtsep.io.decoders.containers import open_file_container
from rtsep.io.decoders.demuxing import is_cover_art

MOV_FORMATS = ("mp4", "mov")
# Each describes the source's muxer or its encoded audio, and would be false of the output.
_STALE_TAG = re.compile(
    r"major_brand|minor_version|compatible_brands|duration|itunsmpb|itunnorm|(replaygain|r128)_.*", re.IGNORECASE
)
_STALE_AUDIO_TAG = re.compile(r"(encoder.*|bps|number_of_.*|_statistics_.*|duration)(-\w+)?", re.IGNORECASE)
_MUXER_TAGS = {"encoder", "software", "handler_name", "vendor_id", "creation_time"}  # not reported if lost


def select_tags(source: InputContainer | Stream) -> dict[str, str]:
    """The tags that remain true once the audio is replaced."""
    is_audio = isinstance(source, av.AudioStream)
    renamed_keys = {"name": "title"} if isinstance(source, Stream) else {}  # the MOV demuxer's key, and the muxer's
    return {
        renamed_keys.get(key, key): value
        for key, value in source.metadata.items()
        if not (_STALE_TAG.fullmatch(key) or (is_audio and _STALE_AUDIO_TAG.fullmatch(key)))
    }


def find_lost_tags(source: InputContainer | Stream, copy: InputContainer | Stream) -> list[str]:
    """The keys of the tags that `copy` lacks. A muxer may rename a key or reformat a value."""
    copied_keys = {key.lower() for key, value in copy.metadata.items() if value != "und"}
    return [
        key
        for key, value in select_tags(source).items()
        if key.lower() not in copied_keys | _MUXER_TAGS and value not in ("und", "", *copy.metadata.values())
    ]


def _add_stream(output: OutputContainer, stream: Stream, keeps_codec_tag: bool) -> Stream:
    copy = output.add_stream_from_template(stream, opaque=True)
    if keeps_codec_tag and stream.codec_context and copy.codec_context:
        copy.codec_context.codec_tag = stream.codec_context.codec_tag
    if isinstance(stream, av.VideoStream) and isinstance(copy, av.VideoStream):
        # A timecode track needs the rate. Either estimate can be the time base, which is far too high.
        if frame_rate := min(filter(None, (stream.average_rate, stream.guessed_rate)), key=float, default=None):
            copy.codec_context.framerate = frame_rate
        if stream.sample_aspect_ratio:  # the container's, which overrides the bitstream's
            copy.codec_context.sample_aspect_ratio = stream.sample_aspect_ratio
    copy.metadata.clear()
    copy.metadata.update(select_tags(stream))
    copy.disposition = stream.disposition
    return copy


def can_mux(container_format: str, stream: Stream, keeps_codec_tag: bool = False) -> bool:
    """Whether the muxer writes a header for `stream`. Its table of codecs omits many of its restrictions."""
    try:
        with av.open(BytesIO(), "w", container_format) as output:
            _add_stream(output, stream, keeps_codec_tag)
            output.start_encoding()
    except av.FFmpegError, ValueError:
        return False
    return True


def describe_stream(stream: Stream) -> str:
    if is_cover_art(stream):
        return "cover art"
    codec_name = stream.codec_context.codec.canonical_name if stream.codec_context else stream.name
    return " ".join(filter(None, (codec_name, stream.type, f"(stream {stream.index})")))


def is_generated_stream(stream: Stream) -> bool:
    """Whether this is a QuickTime timecode or chapter track, which the muxer builds from tags and chapters."""
    is_timecode = "timecode" in stream.metadata and stream.frames == 1
    return stream.type == "data" and (is_timecode or stream.discard == Discard.all)


def _attach_cover_art(output: OutputContainer, stream: Stream, source_path: Path) -> None:
    with open_file_container(source_path) as source:  # another instance, since demuxing consumes packets
        data = bytes(next(source.demux(source.streams[stream.index])))
    mimetype = stream.metadata.get("mimetype") or f"image/{(stream.name or '').removeprefix('m')}"  # mjpeg is JPEG
    name = stream.metadata.get("filename") or f"cover{mimetypes.guess_extension(mimetype) or ''}"
    output.add_attachment(name, mimetype, data).metadata.update(select_tags(stream))


def copy_stream(output: OutputContainer, stream: Stream, source_path: Path) -> Stream | None:
    """Add `stream` to `output` if its format can hold it. Returns the stream that takes its packets, if any does."""
    container_format = output.format.name
    if is_cover_art(stream):
        if container_format == "matroska":
            _attach_cover_art(output, stream, source_path)
        is_supported = container_format == "mp4"  # the other muxers accept such a stream, and write no cover art
    elif stream.type == "attachment":
        is_supported = container_format == "matroska"
    elif stream.type == "data":  # of the tracks of timed metadata, the muxer can describe only GoPro's
        is_supported = container_format in MOV_FORMATS and "mov" in stream.container.format.name
        is_supported = is_supported and stream.name == "bin_data" and not is_generated_stream(stream)
    else:
        is_supported = stream.type != "audio"
    if is_supported and (stream.type == "attachment" or can_mux(container_format, stream)):
        return _add_stream(output, stream, can_mux(container_format, stream, keeps_codec_tag=True))
    return None


def copy_chapters(source: InputContainer, output: OutputContainer, origin_seconds: float) -> None:
    """`origin_seconds` is the source's timestamp of output time 0."""
    chapters = source.chapters()
    for chapter in chapters:
        origin_ticks = round(origin_seconds / chapter["time_base"])
        chapter["start"] = max(chapter["start"] - origin_ticks, 0)
        chapter["end"] -= origin_ticks
    output.set_chapters([chapter for chapter in chapters if chapter["end"] >= 0])


def list_losses(source: InputContainer, copied_streams: list[Stream], output: InputContainer) -> list[str]:
    """What `source` has and the finished `output` lacks. `copied_streams` are those of `source` given to the muxer."""

    def get_kind(stream: Stream) -> tuple[str, bool]:
        return stream.type, is_cover_art(stream)

    losses = [f"the tag {key}" for key in find_lost_tags(source, output)]
    if source.chapters() and not output.chapters():
        losses.append("the chapters")
    unmatched_copies = [stream for stream in output.streams if not is_generated_stream(stream)]
    for stream in source.streams:
        copy = next((copy for copy in unmatched_copies if get_kind(copy) == get_kind(stream)), None)
        name = describe_stream(stream)
        if copy and is_cover_art(stream):
            unmatched_copies.remove(copy)
        elif copy and stream in copied_streams:
            unmatched_copies.remove(copy)
            properties = [f"tag {key}" for key in find_lost_tags(stream, copy)]
            if stream.type == "video" and stream.codec_context and copy.codec_context:
                side_data = stream.codec_context.coded_side_data.keys() - copy.codec_context.coded_side_data.keys()
                properties += sorted(side_data - {"cpb_properties"})
            losses += [f"the {property_name} of the {name}" for property_name in properties]
        elif not is_generated_stream(stream):
            losses.append(f"the {name}")
    return losses
