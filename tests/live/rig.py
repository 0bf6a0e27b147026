"""Private audio servers with a fake microphone and speaker."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from rtsep.evaluation.measures import estimate_delay
from tests.live.analysis import make_tone

RIG_SCRIPT = Path(__file__).with_name("audio-rig")
RTSEP = [sys.executable, "-m", "rtsep"]
SPEAKER_MONITOR = "rig_speaker.monitor"
COMPILE_TIMEOUT_SECONDS = 240
_RAW_FLOAT = ["--raw", "--format=float32le"]


def wait_until(condition, timeout_seconds=10):
    """Returns the seconds that it took."""
    start_time = time.monotonic()
    while not condition():
        assert time.monotonic() - start_time < timeout_seconds, "timed out"
        time.sleep(0.02)
    return time.monotonic() - start_time


class Command:
    """A running command in a process group of its own. `messages` collects its standard error."""

    def __init__(self, command, env):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([*map(str, command)], env=env, text=True, start_new_session=True, **pipes)
        self.messages = []
        self._reader = threading.Thread(target=lambda: [self.messages.append(line) for line in self.process.stderr])
        self._reader.start()

    def wait_for_message(self, text, timeout_seconds=10):
        def has_message():
            assert self._reader.is_alive() or text in "".join(self.messages), self.messages
            return text in "".join(self.messages)

        return wait_until(has_message, timeout_seconds)

    def send_signal(self, number):
        os.killpg(self.process.pid, number)

    def wait_for_exit(self, timeout_seconds=15):
        """Returns its standard output."""
        self.process.wait(timeout_seconds)
        self._reader.join()
        return self.process.stdout.read()

    def interrupt(self):
        """Ctrl-C. Returns the JSON summary."""
        self.send_signal(signal.SIGINT)
        return json.loads(self.wait_for_exit())

    def close(self):
        with suppress(ProcessLookupError):
            self.send_signal(signal.SIGKILL)
        self.wait_for_exit()
        self.process.stdout.close()
        self.process.stderr.close()


class Server(ExitStack):
    """`launcher` precedes each command, to run it as another user."""

    def __init__(self, env, sample_rate, launcher=()):
        super().__init__()
        self.launcher = launcher
        self.env = env
        self.sample_rate = sample_rate

    def spawn(self, *command, **options):
        process = self.enter_context(subprocess.Popen([*self.launcher, *map(str, command)], env=self.env, **options))
        self.callback(process.kill)
        return process

    def run_pactl(self, *arguments):
        command = [*self.launcher, "pactl", *arguments]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=5).stdout

    def list_sources(self):
        return [line.split("\t")[1] for line in self.run_pactl("list", "short", "sources").splitlines()]

    def count_recorders(self, source):
        indices = {row[1]: row[0] for row in map(str.split, self.run_pactl("list", "short", "sources").splitlines())}
        streams = self.run_pactl("list", "short", "source-outputs").splitlines()
        return sum(stream.split()[1] == indices[source] for stream in streams)

    def is_rtsep_capturing(self):
        return "rtsep.owner" in self.run_pactl("list", "source-outputs")

    def set_default(self, kind, name):
        """PipeWire applies it asynchronously, and only once its session manager runs."""

        def try_setting():
            self.run_pactl(f"set-default-{kind}", name)
            return self.run_pactl(f"get-default-{kind}").strip() == name

        wait_until(try_setting)

    def start_command(self, *arguments, program=RTSEP):
        command = Command([*self.launcher, *program, *arguments], self.env)
        self.callback(command.close)
        return command

    def start_live(self, *arguments, target="speakerA", program=RTSEP):
        live = self.start_command("live", "--target", target, "--json", *arguments, program=program)
        live.wait_for_message("Keeping", COMPILE_TIMEOUT_SECONDS)
        return live

    def run_control(self, *arguments):
        """Returns the standard output of `rtsep control`, which must succeed."""
        command = [*self.launcher, *RTSEP, "control", *map(str, arguments)]
        result = subprocess.run(command, env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get_status(self):
        return json.loads(self.run_control("status", "--json"))

    def play(self, samples, sink="rig_feed"):
        """Play (samples,) or (samples, channels), by default into the microphone. Returns the player's process."""
        layout = f"--rate={self.sample_rate}", f"--channels={samples[0].size}"
        command = "pacat", *_RAW_FLOAT, *layout, "--latency-msec=200", "-d", sink
        player = self.spawn(*command, stdin=subprocess.PIPE, bufsize=0)

        def write_samples():
            with suppress(BrokenPipeError, ValueError), player.stdin:
                data = memoryview(samples.astype("<f4").tobytes())
                while data:
                    data = data[player.stdin.write(data) :]

        threading.Thread(target=write_samples, daemon=True).start()
        return player

    def start_recorder(self, source, channels=1, latency_ms=50):
        """A process that writes float32 samples to its `stdout`."""
        layout = f"--rate={self.sample_rate}", f"--channels={channels}", f"--latency-msec={latency_ms}"
        return self.spawn("parec", *_RAW_FLOAT, *layout, "-d", source, stdout=subprocess.PIPE)

    @contextmanager
    def record(self, source=SPEAKER_MONITOR, channels=1):
        """Yields a list, whose one item is the recording once the block ends."""
        recorder = self.start_recorder(source, channels)
        chunks = [recorder.stdout.read(4 * channels)]
        result = []
        reader = threading.Thread(target=lambda: chunks.append(recorder.stdout.read()))
        reader.start()
        try:
            yield result
        finally:
            recorder.terminate()
            reader.join()
        samples = np.frombuffer(b"".join(chunks), "<f4")
        result.append(samples if channels == 1 else samples.reshape(-1, channels))

    def play_and_record(self, samples, source=SPEAKER_MONITOR, sink="rig_feed"):
        with self.record(source) as recording:
            self.play(samples, sink).wait(len(samples) / self.sample_rate + 10)
            time.sleep(0.3)
        return recording[0]

    def passes_tone(self, source=SPEAKER_MONITOR):
        return abs(self.play_and_record(make_tone(0.4, self.sample_rate), source)).max() > 0.2

    def add_null_sink(self, name, channels=1):
        """Returns the arguments that give its channel layout."""
        layout = f"channels={channels}", f"channel_map={'mono' if channels == 1 else 'front-left,front-right'}"
        if f"{name}.monitor" not in self.list_sources():
            specification = "format=float32le", f"rate={self.sample_rate}", *self.null_sink_options, *layout
            self.run_pactl("load-module", "module-null-sink", f"sink_name={name}", *specification)
        return layout

    def add_microphone(self, name="rig_mic", feed="rig_feed", channels=1):
        """A source that carries what is played to the sink `feed`."""
        layout = self.add_null_sink(feed, channels)
        self.run_pactl("load-module", "module-remap-source", f"source_name={name}", f"master={feed}.monitor", *layout)
        wait_until(lambda: name in self.list_sources())

    def unplug_microphone(self, name="rig_mic"):
        modules = self.run_pactl("list", "short", "modules").splitlines()
        self.run_pactl("unload-module", next(line.split()[0] for line in modules if f"source_name={name}" in line))

    def _add_channel_device(self, kind, side):
        """Make one channel of the sink `duplex` the default source or sink."""
        self.add_null_sink("duplex", channels=2)
        master = "master=duplex.monitor" if kind == "source" else "master=duplex"
        mapping = "channels=1", "channel_map=mono", f"master_channel_map=front-{side}", "remix=no"
        self.run_pactl("load-module", f"module-remap-{kind}", f"{kind}_name={side}", master, *mapping)
        self.set_default(kind, side)

    def add_duplex_device(self):
        """Make the default microphone and speaker the two channels of one device, so that one recording holds both."""
        self._add_channel_device("source", "left")
        self._add_channel_device("sink", "right")

    def measure_delay_ms(self):
        """From the microphone to the speaker, after `add_duplex_device`."""
        sample_rate = self.sample_rate
        noise = np.random.default_rng(0).uniform(-0.2, 0.2, (sample_rate // 5, 2)) * (1, 0)
        with self.record("duplex.monitor", 2) as recording:
            self.play(np.pad(noise, ((sample_rate // 10, sample_rate // 3), (0, 0))), "duplex").wait(5)
        return 1000 * estimate_delay(recording[0][:, 1], recording[0][:, 0])[0] / sample_rate

    def add_echo_device(self):
        """Make the default microphone and speaker share one clock, as on a laptop. `play_with_far_end` feeds both."""
        self._add_channel_device("source", "left")
        self.set_default("sink", "duplex")

    def play_with_far_end(self, microphone, far_end):
        """The virtual microphone's output. The speaker's two channels average to `far_end`."""
        return self.play_and_record(np.stack([microphone, 2 * far_end - microphone], 1), "rtsep", "duplex")

    def connect(self, source, sink):
        """Copy a source to a sink, as the acoustic path from a speaker to a microphone does."""
        layout = *_RAW_FLOAT, f"--rate={self.sample_rate}", "--channels=1", "--latency-msec=30"
        return self.spawn("pacat", *layout, "-d", sink, stdin=self.start_recorder(source, latency_ms=30).stdout)


class PulseAudio(Server):
    null_sink_options = ("norewinds=1",)

    def __init__(self, env, sample_rate, launcher):
        super().__init__(env, sample_rate, launcher)
        self.pid = int(env["AUDIO_RIG_PID"])

    def kill_daemon(self):
        os.kill(self.pid, signal.SIGKILL)

    def start_daemon(self):
        """Start a killed server again, at the same address."""
        directory = Path(self.env["PULSE_CLIENTCONFIG"]).parent
        (directory / "socket").unlink(missing_ok=True)
        variables = f"HOME={directory}", f"XDG_CONFIG_HOME={directory}"
        options = "-n", f"--file={directory}/server.pa", "--daemonize=no", "--use-pid-file=no", "--exit-idle-time=-1"
        self.pid = self.spawn("env", *variables, "pulseaudio", *options, stderr=subprocess.DEVNULL).pid
        wait_until(lambda: "rig_mic" in self.list_sources())


class PipeWire(Server):
    null_sink_options = ()

    def kill_daemon(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()

    def start_daemon(self):
        directory = Path(self.env["XDG_RUNTIME_DIR"])
        self._daemons = []
        for program, socket in (("pipewire", "pipewire-0"), ("pipewire-pulse", "pulse/native")):
            (directory / socket).unlink(missing_ok=True)
            self._daemons.append(self.spawn(program, stderr=subprocess.DEVNULL))
            wait_until((directory / socket).exists)
        self.pid = self._daemons[-1].pid
        self._daemons.append(self.spawn("wireplumber", stderr=subprocess.DEVNULL))
        self.add_null_sink("rig_speaker")
        self.add_microphone()
        self.set_default("sink", "rig_speaker")
        self.set_default("source", "rig_mic")


@contextmanager
def run_pulseaudio(sample_rate=48000, launcher=(), system_bus=""):
    print_environment = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"
    command = [*launcher, RIG_SCRIPT, sys.executable, "-c", print_environment]
    env = os.environ | {"AUDIO_RIG_RATE": str(sample_rate), "AUDIO_RIG_SYSTEM_BUS": system_bus}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rig:
        try:
            with PulseAudio(json.loads(rig.stdout.readline()), sample_rate, launcher) as server:
                yield server
        finally:
            rig.stdin.write(b"\n")


@contextmanager
def run_pipewire(directory, launcher=(), system_bus=""):
    (directory / "alsa.conf").write_text("pcm.pulse { type pulse }\npcm.default { type pulse }\n")
    env = os.environ | dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), str(directory))
    env["ALSA_CONFIG_PATH"] = f"{directory}/alsa.conf"
    env["PULSE_SERVER"] = f"unix:{directory}/pulse/native"
    env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={directory}/bus"
    env["DBUS_SYSTEM_BUS_ADDRESS"] = system_bus or f"unix:path={directory}/no-bus"
    with PipeWire(env, 48000, launcher) as server:
        server.spawn("dbus-daemon", "--session", f"--address=unix:path={directory}/bus", stderr=subprocess.DEVNULL)
        wait_until((directory / "bus").exists)
        server.start_daemon()
        yield server


def generate_servers():
    """Each desktop server in turn, with its name."""
    with run_pulseaudio() as server:
        yield "PulseAudio", server
    with tempfile.TemporaryDirectory(dir="/tmp") as directory, run_pipewire(Path(directory)) as server:
        yield "PipeWire", server


@contextmanager
def run_jack(sample_rate, period_samples):
    env = os.environ | {"JACK_DEFAULT_SERVER": f"rtsep{os.getpid()}", "JACK_NO_START_SERVER": "1"}
    with Server(env, sample_rate) as server:
        command = "jackd", "-r", "-S", "-d", "dummy", "-r", sample_rate, "-p", period_samples
        daemon = server.spawn(*command, stdout=subprocess.DEVNULL)
        server.callback(lambda: (time.sleep(0.5), daemon.terminate(), daemon.wait(20)))
        subprocess.run(["jack_wait", "-w", "-t", "10"], env=env, check=True, capture_output=True)
        yield server
