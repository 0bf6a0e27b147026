import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.live import rig
from tests.live.display import Display


def require_programs(*programs):
    if missing_programs := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing_programs)}; .ci/run lists the packages")


@pytest.fixture(autouse=True)
def runtime_directory(monkeypatch):
    """Keeps each test from the user's own control socket and buses. A socket's path is limited to about 100 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        monkeypatch.setenv("XDG_RUNTIME_DIR", directory)
        monkeypatch.setenv("XDG_CONFIG_HOME", directory)
        for bus in ("SESSION", "SYSTEM"):
            monkeypatch.setenv(f"DBUS_{bus}_BUS_ADDRESS", f"unix:path={directory}/no-bus")
        yield Path(directory)


@pytest.fixture
def voice_path(home, small_voices):
    """The target, enrolled as `me`."""
    path = home / "voices/me.voice"
    path.parent.mkdir(parents=True)
    small_voices[0].save(path)
    return path


@pytest.fixture
def display(pulse, runtime_directory):
    """Puts the commands that `pulse` starts on a private desktop."""
    require_programs("Xvfb", "dbus-daemon", "dunst", "xfce4-panel", "xdotool")
    with Display(pulse, runtime_directory) as display:
        yield display


@pytest.fixture
def no_server():
    with rig.Server(dict(os.environ), 16000) as server:
        yield server


@pytest.fixture
def pulse():
    require_programs("pulseaudio", "pactl")
    with rig.run_pulseaudio() as server:
        yield server


@pytest.fixture(params=["pulseaudio", "pipewire"])
def desktop(request, runtime_directory):
    """Each of the two servers that a Linux desktop may run."""
    if request.param == "pulseaudio":
        yield request.getfixturevalue("pulse")
    else:
        require_programs("pipewire", "pipewire-pulse", "wireplumber", "dbus-daemon", "pactl")
        with rig.run_pipewire(runtime_directory) as server:
            yield server
