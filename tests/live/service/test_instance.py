"""There is one virtual microphone, and it does not outlive rtsep."""

import os
import signal
import subprocess
import sys

import pytest

from tests.live import rig


def test_a_second_instance_is_refused_while_the_first_compiles(desktop, tmp_path):
    desktop.env["NUMBA_CACHE_DIR"] = str(tmp_path / "empty")
    first = desktop.start_command("live", "--target", "speakerA", "--virtual-mic", "--json")
    first.wait_for_message("Compiling", 60)
    second = desktop.start_command("live", "--target", "speakerA", "--virtual-mic")
    second.wait_for_exit()
    assert second.process.returncode == 1
    assert "already" in second.messages[-1]
    assert "rtsep" in desktop.list_sources()
    assert desktop.get_status()["state"] == "starting"
    first.interrupt()
    assert "rtsep" not in desktop.list_sources()


def test_an_instance_with_another_runtime_directory_is_refused(pulse, runtime_directory):
    pulse.start_live("--virtual-mic")
    pulse.env["XDG_RUNTIME_DIR"] = str(runtime_directory)
    second = pulse.start_command("live", "--target", "speakerA", "--virtual-mic")
    second.wait_for_exit()
    assert "already" in second.messages[-1]
    assert "rtsep" in pulse.list_sources()


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGSEGV"])
def test_a_signal_removes_the_microphone(desktop, name):
    live = desktop.start_live("--virtual-mic")
    live.send_signal(getattr(signal, name))
    live.wait_for_exit()
    assert live.process.returncode == 0
    assert not [source for source in desktop.list_sources() if "rtsep" in source]


def test_every_signal_that_would_end_a_process_stops_it_in_order():
    harmless_names = "KILL STOP TSTP TTIN TTOU CONT CHLD URG WINCH PIPE XFSZ".split()
    program = (
        "import os, sys, time; from rtsep.live.signals import stop_on_signals\n"
        "with stop_on_signals(lambda: os._exit(7)): os.kill(os.getpid(), int(sys.argv[1])); time.sleep(5)"
    )
    for number in signal.valid_signals() - {getattr(signal, f"SIG{name}") for name in harmless_names}:
        command = ["env", "--default-signal", sys.executable, "-c", program, str(int(number))]
        assert subprocess.run(command).returncode == 7, signal.strsignal(number)


def test_the_next_start_takes_over_after_a_crash(desktop):
    crashed = desktop.start_live("--virtual-mic")
    desktop.set_default("source", "rtsep")
    os.kill(crashed.process.pid, signal.SIGKILL)
    rig.wait_until(lambda: "rtsep" not in desktop.run_pactl("list", "sink-inputs"))
    live = desktop.start_live("--virtual-mic", "--strength", 0)
    assert desktop.list_sources().count("rtsep") == 1
    assert desktop.passes_tone("rtsep")
    live.interrupt()
    assert "rtsep" not in desktop.list_sources()
