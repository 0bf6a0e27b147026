"""`rtsep live` on private audio servers, measured on what the servers record."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.corpus import Corpus, print_header, print_row
from benchmarks.echo import measure_cancellers, measure_echo
from tests.live import rig
from tests.live.analysis import find_clicks, make_tone
from tests.live.realtime_kit import USER_ID, USER_LAUNCHER, run_realtime_kit

SAMPLE_RATE = 48000
SERVER_NAMES = "PulseAudio", "PipeWire"
SOAK_SECONDS = 600
STALL_SECONDS = 0.012
IDLE_SECONDS = 20

_BUSY_PROGRAM = """
import gc, sys, threading, time
from rtsep.cli import main

def collect_garbage():
    heap = [[i] for i in range(3_000_000)]
    while True:
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            pass
        gc.collect()

threading.Thread(target=collect_garbage, daemon=True).start()
main(sys.argv[1:])
"""
_PASS_THROUGH_PROGRAM = """
import time, sounddevice
with sounddevice.Stream(48000, 480, channels=1, latency="low", callback=lambda a, b, *_: b.__setitem__(..., a)):
    time.sleep(60)
"""


def _list_processes(live: rig.Command) -> list[psutil.Process]:
    process = psutil.Process(live.process.pid)
    return [process, *process.children(recursive=True)]


def _measure_memory_mib(live: rig.Command) -> int:
    return sum(process.memory_info().rss for process in _list_processes(live)) >> 20


def _format_delays(server: rig.Server) -> str:
    time.sleep(1.5)
    return ", ".join(f"{server.measure_delay_ms():.1f}" for _ in range(3)) + " ms"


def measure_delays(corpus: Corpus) -> None:
    """on PulseAudio at 48 kHz"""
    print_header("", "Measured")
    with rig.run_pulseaudio(SAMPLE_RATE) as server:
        server.add_duplex_device()
        pass_through = server.spawn(sys.executable, "-c", _PASS_THROUGH_PROGRAM)
        print_row("The server's own round trip", _format_delays(server))
        pass_through.kill()
        live = server.start_live("--strength", 0)
        print_row("Microphone to speaker", _format_delays(server))
        print_row("The latency that rtsep shows", f"{server.get_status()['latency_ms']:.1f} ms")
        live.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        live.send_signal(signal.SIGCONT)
        print_row("From 1.5 s after a 500 ms stall", _format_delays(server))
        live.interrupt()
        server.set_default("sink", "rig_speaker")  # a silent echo reference
        server.env["PULSE_SINK"] = "right"
        server.start_live("--strength", 0, "--echo-cancel")
        print_row("With --echo-cancel", _format_delays(server))
    with rig.run_pulseaudio(SAMPLE_RATE) as server:
        server.play(make_tone(10, SAMPLE_RATE))
        with server.record() as recording:
            live = server.start_live("--strength", 0)
            time.sleep(1)
        print_row("First sound, warm cache", f"{np.argmax(abs(recording[0]) > 0.1) / SAMPLE_RATE:.2f} s")
        live.interrupt()
        for title, options in (("with the virtual microphone", ["--virtual-mic"]), ("playing to a speaker", [])):
            live = server.start_live(*options)
            time.sleep(3)
            print_row(f"Memory {title}", f"{_measure_memory_mib(live)} MiB")
            live.interrupt()
        server.env["NUMBA_CACHE_DIR"] = str(corpus.scratch_directory / "cold")
        start_time = time.monotonic()
        live = server.start_live()
        print_row("Start with a cold cache", f"{time.monotonic() - start_time:.0f} s")
        print_row("Memory after that cold start", f"{_measure_memory_mib(live)} MiB")
    for title, number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP), ("unplugged", None)):
        with rig.run_pulseaudio(SAMPLE_RATE) as server:
            live = server.start_live()
            time.sleep(1)
            os.kill(server.pid, number) if number else server.unplug_microphone()
            print_row(f"Detecting that it is {title}", f"{live.wait_for_message('Lost'):.2f} s")


def _measure_idle_cpu(live: rig.Command) -> float:
    """The fraction of a core that rtsep and its children use."""

    def sum_cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in _list_processes(live))

    start_seconds = sum_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    return (sum_cpu_seconds() - start_seconds) / IDLE_SECONDS


def _measure_resume_ms(server: rig.Server) -> float:
    """From starting a recorder on the idle virtual microphone until it has received sound."""
    rig.wait_until(lambda: not server.is_rtsep_capturing())
    time.sleep(0.5)
    start_time = time.monotonic()
    recorder = server.start_recorder("rtsep", latency_ms=10)
    while abs(np.frombuffer(recorder.stdout.read(4 * 48), "<f4")).max() < 0.1:
        pass
    recorder.kill()
    return 1000 * (time.monotonic() - start_time)


def _measure_control_ms(server: rig.Server, *arguments: str) -> float:
    start_time = time.monotonic()
    server.run_control(*arguments)
    return 1000 * (time.monotonic() - start_time)


def measure_service(_: Corpus) -> None:
    """--on-demand and `rtsep control`; times are the median (and the worst) in ms"""
    print_header("", "CPU while idle", "Sound is back", "`control` answers", "CPU with no microphone")
    requests = [("mute",), ("unmute",), ("strength", "0"), ("target", "speakerB"), ("status", "--json")] * 4
    for name, server in rig.generate_servers():
        live = server.start_live("--virtual-mic", "--on-demand", "--strength", 0)
        time.sleep(1)
        idle_cpu = _measure_idle_cpu(live)
        player = server.play(make_tone(60, SAMPLE_RATE))
        resume_ms = [_measure_resume_ms(server) for _ in range(10)]
        with server.record("rtsep"):
            control_ms = [_measure_control_ms(server, *request) for request in requests]
            player.kill()
            server.unplug_microphone()
            live.wait_for_message("Waiting")
        time.sleep(1)
        times = (f"{np.median(values):.0f} ({max(values):.0f})" for values in (resume_ms, control_ms))
        print_row(name, f"{idle_cpu:.2%}", *times, f"{_measure_idle_cpu(live):.2%}")


def _find_stalls(seconds: float) -> list[float]:
    """The times, by `time.monotonic`, at which the scheduler kept this idle process waiting."""
    stall_times = []
    deadline = time.monotonic() + seconds
    while (start_time := time.monotonic()) < deadline:
        time.sleep(0.002)
        if time.monotonic() - start_time > STALL_SECONDS:
            stall_times.append(start_time)
    return stall_times


def measure_soak(_: Corpus) -> None:
    """ten minutes of a tone through the whole engine at strength 0, two runs at once on a server each"""
    programs = {
        "Idle": rig.RTSEP,
        "With a busy Python thread and garbage collections": [sys.executable, "-c", _BUSY_PROGRAM],
    }
    with rig.run_pulseaudio(SAMPLE_RATE) as first, rig.run_pulseaudio(SAMPLE_RATE) as second:
        servers = first, second
        commands = [
            server.start_live("--strength", 0, program=program)
            for server, program in zip(servers, programs.values(), strict=True)
        ]
        tone = np.tile(make_tone(1, SAMPLE_RATE), SOAK_SECONDS)
        with first.record() as first_recording, second.record() as second_recording:
            start_time = time.monotonic()
            players = [server.play(tone) for server in servers]
            stall_times = _find_stalls(20)
            early_mib = list(map(_measure_memory_mib, commands))
            stall_times += _find_stalls(SOAK_SECONDS - 20)
            for player in players:
                player.wait()
            final_mib = list(map(_measure_memory_mib, commands))
            summaries = [command.interrupt() for command in commands]
    print(f"An idle process was kept waiting for over {1000 * STALL_SECONDS:.0f} ms {len(stall_times)} times.\n")
    print_header(
        "",
        "Breaks in the recording",
        "Within 0.5 s of such a wait",
        "Dropouts reported",
        "MiB at 20 s",
        "MiB at the end",
    )
    for i, (title, recording) in enumerate(zip(programs, (first_recording[0], second_recording[0]), strict=True)):
        break_times = start_time + find_clicks(recording, SAMPLE_RATE)
        near_stall_count = sum(any(abs(t - stall_time) < 0.5 for stall_time in stall_times) for t in break_times)
        print_row(title, len(break_times), near_stall_count, summaries[i]["dropouts"], early_mib[i], final_mib[i])


def _find_machine_stalls(cpu: int, seconds: float) -> list[float]:
    """No process can delay this one, so a stall is the kernel's, the firmware's or a hypervisor's. Needs root."""
    os.sched_setaffinity(0, {cpu})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(50))
    return _find_stalls(seconds)


def _run_under_load(server: rig.Server, seconds: int, process_count: int) -> tuple[object, ...]:
    server.add_duplex_device()
    live = server.start_live("--strength", 0)
    time.sleep(12)  # the playout has then reached its steady delay
    idle_ms = np.median([server.measure_delay_ms() for _ in range(3)])
    initial_dropouts = server.get_status()["dropouts"]
    busy_processes = [server.spawn("sh", "-c", "while :; do :; done") for _ in range(process_count)]
    tone = np.outer(np.tile(make_tone(1, SAMPLE_RATE), seconds), np.array([1, 0], np.float32))
    cpus = os.sched_getaffinity(0)
    with ProcessPoolExecutor(len(cpus)) as pool:
        probes = [pool.submit(_find_machine_stalls, cpu, seconds + 2) for cpu in cpus]
        time.sleep(1)
        with server.record("duplex.monitor", 2) as recording:
            start_time = time.monotonic()
            server.play(tone, "duplex").wait()
    stall_times = np.sort(np.concatenate([probe.result() for probe in probes]))
    status = server.get_status()
    loaded_ms = np.median([server.measure_delay_ms() for _ in range(3)])
    for process in busy_processes:
        process.kill()
    live.interrupt()
    break_times = start_time + find_clicks(recording[0][:, 1], SAMPLE_RATE)
    return (
        status["priority"],
        len(find_clicks(recording[0][:, 0], SAMPLE_RATE)),
        len(break_times),
        int((abs(break_times[:, None] - stall_times) >= 0.5).all(1).sum()),
        int((np.diff(stall_times, prepend=0) > STALL_SECONDS).sum()),
        status["dropouts"] - initial_dropouts,
        idle_ms,
        loaded_ms,
    )


def measure_load(
    _: Corpus | None, seconds: int = SOAK_SECONDS, process_count: int = 4, servers: Sequence[str] = SERVER_NAMES
) -> None:
    """a tone through the whole engine beside busy processes; an unprivileged user, with RealtimeKit"""
    break_titles = "Breaks in the server's input", "Breaks in the output", "Of those, not within 0.5 s of a stall"
    delay_titles = "Delay before, ms", "Delay under load, ms"
    print_header("", "Priority", *break_titles, "Stalls of the machine", "Dropouts reported", *delay_titles)
    for name in servers:
        with run_realtime_kit() as system_bus, tempfile.TemporaryDirectory(dir="/tmp") as directory:
            os.chown(directory, USER_ID, -1)
            with (
                rig.run_pulseaudio(SAMPLE_RATE, USER_LAUNCHER, system_bus)
                if name == "PulseAudio"
                else rig.run_pipewire(Path(directory), USER_LAUNCHER, system_bus)
            ) as server:
                print_row(name, *_run_under_load(server, seconds, process_count))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=f"live.load: {measure_load.__doc__}")
    parser.add_argument("--duration", type=int, default=SOAK_SECONDS, metavar="SECONDS", help="on each server")
    parser.add_argument("--processes", type=int, default=4, metavar="N", help="the number of busy processes")
    parser.add_argument("--server", action="append", choices=SERVER_NAMES, help="may be repeated (both)")
    args = parser.parse_args()
    measure_load(None, args.duration, args.processes, args.server or SERVER_NAMES)


PARTS = measure_delays, measure_service, measure_echo, measure_cancellers, measure_soak, measure_load

if __name__ == "__main__":
    main()
