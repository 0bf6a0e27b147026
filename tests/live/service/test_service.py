"""`rtsep service`, and the command that its unit runs. `systemctl` is a stub: no test may reach a real manager."""

import configparser
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from rtsep.constants import PRESETS_DIRECTORY
from tests.live import rig
from tests.live.analysis import make_tone
from tests.live.conftest import require_programs

_SYSTEMCTL_STUB = """#!/bin/sh
echo "$*" >> "$0.log"
if [ -e "$0.fail" ]; then echo "Failed to connect to bus: No medium found" >&2; exit 1; fi
case $2 in
    restart) printf 'ActiveState=active\\nSubState=running\\nUnitFileState=enabled\\nNRestarts=0\\n' > "$0.state";;
    show) cat "$0.state";;
esac
"""


@pytest.fixture(autouse=True)
def systemctl_log(tmp_path, monkeypatch):
    stub = tmp_path / "bin/systemctl"
    stub.parent.mkdir()
    stub.write_text(_SYSTEMCTL_STUB)
    stub.chmod(0o755)
    monkeypatch.setenv("PATH", f"{stub.parent}{os.pathsep}{os.environ['PATH']}")
    return stub.with_suffix(".log")


@pytest.fixture
def unit_path(runtime_directory):
    return runtime_directory / "systemd/user/rtsep.service"


@pytest.fixture
def start_service(cli, unit_path):
    """Installs the service, and returns a function that runs its ExecStart against a server."""
    cli("service", "install", "--target", "speakerA", "--strength", 0)
    (line,) = (line for line in unit_path.read_text().splitlines() if line.startswith("ExecStart="))
    return lambda server: server.start_command(program=shlex.split(line.removeprefix("ExecStart=")))


def wait_until_idle(server, service):
    service.wait_for_message("Keeping", rig.COMPILE_TIMEOUT_SECONDS)
    rig.wait_until(lambda: server.get_status()["state"] == "idle")
    rig.wait_until(lambda: not server.is_rtsep_capturing())


def passes_tone_on_demand(server):
    with server.record("rtsep"):
        rig.wait_until(lambda: server.get_status()["state"] == "running")
        return server.passes_tone("rtsep")


def test_install_status_and_uninstall(cli, unit_path, systemctl_log):
    assert "not installed" in cli("service", "status", expect=1)[0]
    cli("service", "install", "--target", "speakerA")
    assert "active (running), enabled" in cli("service", "status")[0]
    cli("service", "uninstall")
    assert not unit_path.exists()
    calls = [line.split()[:2] for line in systemctl_log.read_text().splitlines()]
    actions = "daemon-reload", "enable", "restart", "show", "disable", "daemon-reload"
    assert calls == [["--user", action] for action in actions]


@pytest.mark.parametrize(
    ("active_state", "sub_state"), [("activating", "auto-restart"), ("failed", "failed"), ("inactive", "dead")]
)
def test_status_fails_unless_the_service_is_running(cli, systemctl_log, active_state, sub_state):
    cli("service", "install", "--target", "speakerA")
    state = f"ActiveState={active_state}\nSubState={sub_state}\nUnitFileState=enabled\nNRestarts=7\n"
    systemctl_log.with_suffix(".state").write_text(state)
    assert f"{active_state} ({sub_state}), enabled, restarts 7" in cli("service", "status", expect=1)[0]


def test_the_unit_restarts_after_any_number_of_crashes(cli, unit_path):
    cli("service", "install", "--target", "speakerA")
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(unit_path)
    assert unit["Service"]["Restart"] == "on-failure"
    assert unit["Unit"]["StartLimitIntervalSec"] == "0"  # systemd.unit(5): disables the start rate limit


def test_systemd_accepts_the_unit_and_reads_a_name_as_text(cli, unit_path):
    require_programs("systemd-analyze")
    voice_path = Path("""50% "off" it's $HOME; \\ é\n.voice""").absolute()
    shutil.copy(PRESETS_DIRECTORY / "speakerA.voice", voice_path)
    cli("service", "install", "--target", voice_path, "--echo-cancel", "--learn", "--top-n", 0, "--input-device=-a b")
    command = ["systemd-analyze", "--user", "verify", unit_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0
    assert "rtsep.service" not in result.stderr
    # At this level it prints the command as it has parsed it, in a shell's double quotes and before $$ becomes $.
    dump = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"})
    expected_name = r"""50% \"off\" it's \$\$HOME; \\ é\n.voice"""
    expected_options = '--top-n=0 "--input-device=-a b" --echo-cancel --learn'
    assert f'--target "{voice_path.parent}/{expected_name}" {expected_options}' in dump.stdout


def test_bad_options_install_nothing(assert_refused, unit_path):
    Path("damaged.voice").write_text("not a voice")
    assert "damaged.voice" in assert_refused("service", "install", "--target", "damaged.voice")
    assert "--duration" in assert_refused("service", "install", "--target", "speakerA", "--duration", 1, expect=2)
    assert not unit_path.exists()


def test_a_failed_systemctl_has_its_own_message_shown(assert_refused, systemctl_log):
    systemctl_log.with_suffix(".fail").touch()
    assert "No medium found" in assert_refused("service", "install", "--target", "speakerA")


def test_removing_the_voice_of_the_service_warns(cli, home):
    (home / "voices").mkdir(parents=True)
    shutil.copy(PRESETS_DIRECTORY / "speakerA.voice", home / "voices/me.voice")
    cli("service", "install", "--target", "me")
    assert "The service uses me" in cli("voices", "remove", "me")[1]


def test_it_waits_for_the_server_and_for_the_microphone(desktop, start_service):
    desktop.kill_daemon()
    service = start_service(desktop)
    service.wait_for_message("Waiting for the audio")
    desktop.start_daemon()
    wait_until_idle(desktop, service)
    assert passes_tone_on_demand(desktop)
    service.process.terminate()
    service.wait_for_exit()
    assert service.process.returncode == 0

    desktop.unplug_microphone()
    service = start_service(desktop)
    service.wait_for_message("No microphone")
    desktop.add_microphone()
    wait_until_idle(desktop, service)
    assert passes_tone_on_demand(desktop)


def test_it_holds_the_microphone_only_while_a_program_records(desktop, start_service):
    service = start_service(desktop)
    wait_until_idle(desktop, service)
    with desktop.record("rtsep"):
        player = desktop.play(make_tone(30, 48000))
        rig.wait_until(desktop.is_rtsep_capturing)
        time.sleep(0.5)
    wait_until_idle(desktop, service)
    player.kill()
    time.sleep(0.5)
    with desktop.record("rtsep") as recording:
        rig.wait_until(desktop.is_rtsep_capturing)
        time.sleep(0.5)
    # PipeWire's remapped source sometimes replays its last two quanta, before rtsep has resumed.
    server_buffer_samples = 0 if isinstance(desktop, rig.PulseAudio) else 4096
    assert abs(recording[0][server_buffer_samples:]).max() < 1e-3  # nothing from the earlier call
    wait_until_idle(desktop, service)
    desktop.run_control("target", "speakerB")
    assert passes_tone_on_demand(desktop)
    assert len([line for line in service.messages if "Compiling" not in line]) == 1


def test_non_ascii_names_on_the_server_are_handled(pulse, start_service):
    properties = "source_properties=device.description=Mikrofón"
    pulse.run_pactl("load-module", "module-remap-source", "source_name=usb", "master=rig_feed.monitor", properties)
    pulse.set_default("source", "usb")
    service = start_service(pulse)
    wait_until_idle(pulse, service)
    assert "from Mikrofón (usb)" in service.messages[-1]
    pulse.env["PULSE_PROP_OVERRIDE"] = "media.name=Réunion"
    assert passes_tone_on_demand(pulse)


def test_it_recovers_from_a_server_restart_while_idle(desktop, start_service):
    service = start_service(desktop)
    wait_until_idle(desktop, service)
    desktop.kill_daemon()
    service.wait_for_message("Lost")
    desktop.start_daemon()
    service.wait_for_message("Reconnected", 30)
    wait_until_idle(desktop, service)
    assert passes_tone_on_demand(desktop)


def wrap_pactl(server, directory, command):
    """Have the server's clients run a shell command before each `pactl`."""
    wrapper = directory / "pactl"
    wrapper.write_text(f'#!/bin/sh\n{command}\nexec {shutil.which("pactl")} "$@"\n')
    wrapper.chmod(0o755)
    server.env["PATH"] = os.environ["PATH"]


def test_it_stops_capturing_after_a_failed_query(pulse, start_service, systemctl_log):
    wrap_pactl(pulse, systemctl_log.parent, 'if [ -e "$0.fail" ]; then exit 1; fi')
    marker = systemctl_log.with_name("pactl.fail")
    service = start_service(pulse)
    wait_until_idle(pulse, service)
    with pulse.record("rtsep"):
        rig.wait_until(lambda: pulse.get_status()["state"] == "running")
        marker.touch()
    time.sleep(1)  # for the queries that follow the recorder's exit
    marker.unlink()
    wait_until_idle(pulse, service)


def test_a_microphone_added_before_the_subscription_connects_is_found(pulse, start_service, systemctl_log):
    """On a busy machine, `pactl subscribe` can connect later than the queries that were started after it."""
    wrap_pactl(pulse, systemctl_log.parent, 'if [ "$1" = subscribe ]; then sleep 2; fi')
    pulse.unplug_microphone()
    service = start_service(pulse)
    service.wait_for_message("No microphone")
    pulse.add_microphone()
    rig.wait_until(lambda: pulse.get_status()["state"] != "disconnected" or "Compiling" in service.messages[-1])


def test_a_mute_survives_a_crash_but_not_a_stop(pulse, start_service):
    service = start_service(pulse)
    wait_until_idle(pulse, service)
    pulse.run_control("mute")
    for expected_muted, end_process in ((True, subprocess.Popen.kill), (False, subprocess.Popen.terminate)):
        end_process(service.process)
        service.wait_for_exit()
        service = start_service(pulse)
        wait_until_idle(pulse, service)
        assert pulse.get_status()["muted"] == expected_muted
        assert passes_tone_on_demand(pulse) != expected_muted
