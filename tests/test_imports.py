"""What each entry point may load. Each program runs in a new interpreter."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("program", "forbidden_modules"),
    [
        ("from rtsep.cli.arguments import build_parser; build_parser().format_help()", {"numba", "numpy"}),
        ("import rtsep.cli.live, rtsep.cli.control, rtsep.cli.service", {"numba", "numpy", "sounddevice"}),
        ("import rtsep.cli.separate, rtsep.cli.evaluate, rtsep.cli.demo", {"matplotlib", "av", "sounddevice"}),
        ("import rtsep.cli.enroll, rtsep.cli.selftest, rtsep.cli.devices", {"matplotlib", "sounddevice"}),
    ],
    ids=["help", "live parent process", "file commands", "device commands"],
)
def test_optional_and_slow_modules_are_not_imported(program, forbidden_modules):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    modules = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    assert "rtsep" in modules
    assert not forbidden_modules & set(modules)
