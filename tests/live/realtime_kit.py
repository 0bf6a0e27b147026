"""A real rtkit-daemon on a private system bus, and an unprivileged user to be its client."""

import os
import pwd
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jeepney import MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

from tests.live.rig import wait_until

DAEMON_PATH = "/usr/libexec/rtkit-daemon"
IS_ROOT = os.getuid() == 0
USER_ID = pwd.getpwnam("nobody").pw_uid if IS_ROOT else os.getuid()
# No CAP_SYS_NICE and no RLIMIT_RTPRIO. CAP_DAC_OVERRIDE lets `nobody` use the checkout and its compiled kernels.
_SETPRIV = (
    f"setpriv --reuid={USER_ID} --regid={USER_ID} --clear-groups --inh-caps=+dac_override --ambient-caps=+dac_override"
)
USER_LAUNCHER = ["prlimit", "--rtprio=0", *(_SETPRIV.split() if IS_ROOT else [])]
_BUS_CONFIGURATION = """<busconfig><listen>{}</listen><auth>EXTERNAL</auth><policy context="default">
<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""


def _authorise_requests(bus):
    """A stub of polkit, which authorises only a user with a login session. This answers as it would for one."""
    with bus, suppress(ConnectionError):
        while message := bus.receive():
            if message.header.message_type == MessageType.method_call:
                bus.send(new_method_return(message, "(bba{ss})", ((True, False, {}),)))


@contextmanager
def run_realtime_kit(*options):
    """Yields the value for DBUS_SYSTEM_BUS_ADDRESS."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory, ExitStack() as stack:
        os.chmod(directory, 0o755)
        address = f"unix:path={directory}/bus"
        Path(directory, "bus.conf").write_text(_BUS_CONFIGURATION.format(address))
        command = ["dbus-daemon", f"--config-file={directory}/bus.conf", "--print-address"]
        bus_daemon = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        stack.callback(bus_daemon.kill)
        bus_daemon.stdout.readline()
        bus = open_dbus_connection(address)
        bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.PolicyKit1"))
        command = [*([] if IS_ROOT else ["sudo"]), "env", f"DBUS_SYSTEM_BUS_ADDRESS={address}", DAEMON_PATH, *options]
        stack.enter_context(subprocess.Popen(command))
        stack.callback(bus_daemon.kill)  # rtkit-daemon exits with its bus
        wait_until(lambda: bus.send_and_get_reply(message_bus.NameHasOwner("org.freedesktop.RealtimeKit1")).body[0])
        threading.Thread(target=_authorise_requests, args=(bus,), daemon=True).start()
        yield address
