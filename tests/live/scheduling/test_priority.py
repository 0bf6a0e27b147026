"""Real-time priority, for an unprivileged user and a real rtkit-daemon."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from rtsep.live.scheduling.realtime import is_realtime
from tests.live import rig
from tests.live.conftest import require_programs
from tests.live.realtime_kit import DAEMON_PATH, USER_ID, USER_LAUNCHER, run_realtime_kit

# A thread that never blocks, as an engine that cannot keep up does not, while another holds the GIL.
_OVERRUN_PROGRAM = """
import ctypes, hashlib, os, signal, sys, threading, time
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGXCPU})  # as in the worker
from rtsep.live.scheduling import realtime

def compute():
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() if sys.argv[1] == "blocked" else [])
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

thread = threading.Thread(target=compute, daemon=True)
thread.start()
for _ in range(3):
    realtime.promote_threads([thread.native_id])
    ctypes.PyDLL(None).usleep(400_000)
    time.sleep(0.4)
    assert os.sched_getscheduler(thread.native_id) == os.SCHED_OTHER | os.SCHED_RESET_ON_FORK
os._exit(0)
"""


@pytest.fixture(autouse=True)
def require_realtime_kit():
    require_programs(DAEMON_PATH, "dbus-daemon", "pulseaudio", "pactl")


@contextmanager
def run_user_session(*daemon_options):
    with run_realtime_kit(*daemon_options) as bus, rig.run_pulseaudio(48000, USER_LAUNCHER, bus) as server:
        yield server


def list_realtime_threads(live):
    """The ids of the real-time threads in all of the command's processes."""
    parent = psutil.Process(live.process.pid)
    assert parent.uids().real == USER_ID != 0
    thread_ids = [thread.id for thread in parent.threads()]
    for child in parent.children():
        with suppress(psutil.NoSuchProcess):  # `pactl` exits within milliseconds
            thread_ids += [thread.id for thread in child.threads()]
    return [thread_id for thread_id in thread_ids if is_realtime(thread_id)]


def wait_for_priority(server, expected):
    """RealtimeKit allows 25 requests in 20 s, so one may have to wait for the next period."""
    rig.wait_until(lambda: server.get_status()["priority"] == expected, 40)


def test_only_the_audio_threads_become_real_time_at_each_resumption_and_after_a_demotion():
    with run_user_session("--max-realtime-priority=3", "--rttime-usec-max=100000") as server:
        live = server.start_live("--virtual-mic", "--on-demand", "--strength", 0)
        for _ in range(2):
            rig.wait_until(lambda: server.get_status()["state"] == "idle")
            with server.record("rtsep"):
                wait_for_priority(server, "real-time")
                thread_ids = list_realtime_threads(live)
                assert len(thread_ids) == 5  # the watchdog, and a callback's and libpulse's in each direction
                assert server.passes_tone("rtsep")
        with server.record("rtsep"):
            wait_for_priority(server, "real-time")
            os.kill(list_realtime_threads(live)[0], signal.SIGXCPU)
            rig.wait_until(lambda: len(list_realtime_threads(live)) == 1)
            wait_for_priority(server, "real-time")
            assert "real-time priority" in server.run_control("status")
        assert live.interrupt()["reconnections"] == 0


@pytest.mark.parametrize("signal_mask", ["unblocked", "blocked"])
def test_repeated_overruns_demote_the_thread_and_never_kill_the_process(signal_mask):
    with run_realtime_kit() as bus:
        one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
        command = [*one_cpu, *USER_LAUNCHER, sys.executable, "-c", _OVERRUN_PROGRAM, signal_mask]
        assert subprocess.run(command, env=os.environ | {"DBUS_SYSTEM_BUS_ADDRESS": bus}).returncode == 0


def test_without_realtime_kit_the_audio_runs_at_normal_priority_and_selftest_says_so():
    with rig.run_pulseaudio(48000, USER_LAUNCHER) as server:
        live = server.start_live("--strength", 0)
        assert server.passes_tone()
        assert server.get_status()["priority"] == "normal"
        live.interrupt()
        output = server.start_command("selftest", "--method", "soft-mask").wait_for_exit(60)
        assert "Priority:   normal" in output
        assert "rtkit" in output


def test_selftest_reports_real_time_priority():
    with run_user_session() as server:
        selftest = server.start_command("selftest", "--json", "--method", "soft-mask")
        assert json.loads(selftest.wait_for_exit(rig.COMPILE_TIMEOUT_SECONDS))["priority"] == "real-time"
