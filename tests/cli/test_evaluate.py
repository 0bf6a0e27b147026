import json
from pathlib import Path

import pytest
import soundfile
from numpy.testing import assert_allclose

from rtsep.evaluation.measures import compute_si_sdr, compute_snr


@pytest.fixture
def recordings(target, interferer):
    soundfile.write("a.wav", target, 16000)
    soundfile.write("b.wav", interferer, 16000)
    return "a.wav", "b.wav"


def test_each_ratio_scores_the_audio_that_it_saves_for_both_talkers(cli, recordings):
    options = "--paper", "--components", 8, "--ratio", -6, "--ratio", 6, "--save", "out", "--json"
    tables = list(map(json.loads, cli("eval", *recordings, *options)[0].splitlines()))
    for ratio_db, table in zip((-6, 6), tables, strict=True):
        audio = {path.stem: soundfile.read(path)[0] for path in Path(f"out/ratio{ratio_db:+}dB").iterdir()}
        assert_allclose(audio["clean-target"] + audio["clean-other"], audio["mixture"], atol=1e-6)
        assert compute_snr(audio["mixture"], audio["clean-target"]) == pytest.approx(ratio_db, abs=0.01)
        assert table.pop("mixture")["other_snr_db"] == -ratio_db
        assert len(table) == 4
        for method, row in table.items():
            for talker, key in (("target", "si_sdr_db"), ("other", "other_si_sdr_db")):
                expected = compute_si_sdr(audio[f"{method}-{talker}"], audio[f"clean-{talker}"])
                assert row[key] == pytest.approx(expected, abs=0.01)


def test_components_change_the_table(cli, recordings):
    tables = [cli("eval", *recordings, "--paper", "--components", count)[0].splitlines() for count in (1, 8)]
    assert tables[0][1].split().count("dropouts") == 2
    assert tables[0][2] == tables[1][2]  # the mixture
    assert tables[0][3].split()[:9] != tables[1][3].split()[:9]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--components", 8, "--target", "speakerA"], "--components"),
        (["--save", "a.wav"], "not a directory"),
        (["--save", "."], "already exists"),
        (["--track", 2], "no audio track 2"),
    ],
)
def test_bad_options_are_refused(assert_refused, recordings, options, expected_message):
    Path("ratio+0dB").mkdir()
    Path("ratio+0dB/mmse-other.wav").write_text("existing")
    assert expected_message in assert_refused("eval", *recordings, *options)
