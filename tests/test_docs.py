"""The manual's `sh` and `python` blocks, and the examples, run as they are written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy.signal import resample_poly

import rtsep
from tests.live import rig
from tests.live.conftest import require_programs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(autouse=True)
def recordings(target, interferer, mixture):
    Path("recordings").mkdir()
    interview = np.concatenate([target, mixture[:32000]])
    for name, x in {
        "guest": target,
        "host": interferer,
        "interview": interview,
        "pilot": interview,
        "next": target,
        "recordings/1": mixture[:16000],
    }.items():
        soundfile.write(f"{name}.wav", x, 16000)


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "sh")], ids=lambda page: page.name)
def test_commands(page, target):
    require_programs("pulseaudio", "pactl", "ffplay", "sox")
    with rig.run_pulseaudio() as server:
        server.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        server.play(np.tile(resample_poly(target, 3, 1), 30))
        for line in "".join(read_code_blocks(page, "sh")).replace("--record 30", "--record 5").splitlines():
            if line.startswith("rtsep live") and not re.search("--duration|--input ", line):
                command = server.start_command(*shlex.split(line, comments=True)[1:])
                command.wait_for_message("Keeping", 120)
                command.process.terminate()
            else:
                command = server.start_command(line, program=["bash", "-o", "pipefail", "-c"])
            command.wait_for_exit(120)
            assert command.process.returncode == 0, (line, command.messages)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python(page):
    interview = resample_poly(soundfile.read("interview.wav")[0], 441, 160)
    soundfile.write("interview.wav", np.column_stack([interview, interview]), 44100)
    for block in read_code_blocks(page, "python"):
        names = {}
        exec(block, names)
        assert names.get("clean", names.get("out")).any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_the_archive_example_loses_no_file_when_its_workers_are_killed(mixture):
    names = ["1.wav", *(f"take {index}.WAV" for index in range(3 * os.process_cpu_count()))]
    for index, name in enumerate(names[1:]):
        soundfile.write(Path("recordings", name), np.roll(mixture, 1000 * index)[:48000], 16000)
    with psutil.Popen([sys.executable, ROOT / "examples/archive.py", "speakerA", "recordings", "clean"]) as process:
        rig.wait_until(lambda: any(Path("clean").glob("[!.]*")), timeout_seconds=180)
        workers = [child for child in process.children() if "--multiprocessing-fork" in child.cmdline()]
        for worker in workers:
            worker.kill()
        assert workers and len(os.listdir("clean")) < len(names)
        assert process.wait(180) == 0
    assert sorted(os.listdir("clean")) == sorted(names)
    for name in names[:3]:
        expected = rtsep.separate(*soundfile.read(Path("recordings", name)), "speakerA")
        assert_allclose(soundfile.read(Path("clean", name))[0], expected, atol=1e-4)


def test_the_recognizer_example_hears_the_target_through_the_other_talker(mixture):
    pytest.importorskip("transformers")
    soundfile.write("mixture.wav", mixture, 16000)
    heard = subprocess.check_output(
        [sys.executable, ROOT / "examples/recognise.py", "speakerA", "mixture.wav"], text=True
    )
    assert {"HANG", "PERSON"} <= set(heard.split())
