import re
from pathlib import Path

import av
import pytest

from rtsep.files.labels import format_labels
from rtsep.offline.turns import Turn


@pytest.mark.parametrize(("suffix", "format_name"), [(".srt", "srt"), (".VTT", "webvtt")])
def test_ffmpeg_reads_each_turn_as_a_cue(suffix, format_name):
    turns = [Turn(0, 59.9996, "José"), Turn(59.5, 61.25, "a\n\nb"), Turn(36000.001, 36001, "<b>R&D")]
    Path("turns").write_text(format_labels(turns, suffix, "talk"), "utf-8")
    with av.open("turns") as container:
        assert container.format.name == format_name
        packets = [packet for packet in container.demux() if packet.size]
        texts = [re.sub("\u2060", "", packet.decode()[0].dialogue.decode()) for packet in packets]
        assert [(packet.pts, packet.duration) for packet in packets] == [(0, 60000), (59500, 1750), (36000001, 999)]
    assert texts == ["José", "a b", "<b>R&D"]
