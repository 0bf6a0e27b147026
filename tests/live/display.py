"""A private desktop: Xvfb, a session bus, the notification server dunst and Xfce's tray."""

import subprocess
from contextlib import ExitStack

import numpy as np
from jeepney import DBusAddress, message_bus, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg
from PIL import ImageGrab

from tests.live.rig import wait_until

_PANEL_CONFIGURATION = """<channel name="xfce4-panel" version="1.0"><property name="configver" type="int" value="2"/>
<property name="panels" type="array"><value type="int" value="1"/><property name="panel-1" type="empty">
<property name="position" type="string" value="p=6;x=0;y=0"/><property name="size" type="uint" value="40"/>
<property name="plugin-ids" type="array"><value type="int" value="1"/></property></property></property>
<property name="plugins" type="empty"><property name="plugin-1" type="string" value="systray"/></property></channel>"""
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Display(ExitStack):
    def __init__(self, server, directory):
        super().__init__()
        self._server = server
        self._directory = directory
        command = "Xvfb", "-displayfd", 1, "-screen", 0, "640x320x24", "-nolisten", "tcp"
        x_server = server.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.callback(lambda: (x_server.terminate(), x_server.wait()))  # it then removes its socket
        server.env.pop("WAYLAND_DISPLAY", None)
        server.env |= dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(directory))
        server.env |= {
            "DISPLAY": f":{int(x_server.stdout.readline())}",
            "DBUS_SESSION_BUS_ADDRESS": (address := f"unix:path={directory}/bus"),
            "NO_AT_BRIDGE": "1",
        }
        server.spawn("dbus-daemon", "--session", f"--address={address}", **_QUIET)
        wait_until((directory / "bus").exists)
        self._bus = self.enter_context(open_dbus_connection(address))

    def call_method(self, name, path, interface, *method_and_arguments):
        message = new_method_call(DBusAddress(path, name, interface), *method_and_arguments)
        return unwrap_msg(self._bus.send_and_get_reply(message, timeout=10))

    def _start_service(self, name, *command):
        self._server.spawn(*command, **_QUIET)
        wait_until(lambda: self._bus.send_and_get_reply(message_bus.NameHasOwner(name)).body[0], 30)

    def start_notification_server(self):
        """Its menu of actions runs the script that `choose_action` writes."""
        path = self._directory / "dunstrc"
        path.write_text(f"[global]\nmarkup = full\ndmenu = /bin/sh {self._directory}/choose-action\n")
        self._start_service("org.freedesktop.Notifications", "dunst", "-config", path)

    def _call_dunst(self, *arguments, interface="org.dunstproject.cmd0"):
        return self.call_method(
            "org.freedesktop.Notifications", "/org/freedesktop/Notifications", interface, *arguments
        )

    def count_notifications(self):
        arguments = "org.dunstproject.cmd0", "displayedLength"
        return self._call_dunst("Get", "ss", arguments, interface="org.freedesktop.DBus.Properties")[0][1]

    def list_closed_notifications(self):
        """Close them all, and return the bodies in dunst's history."""
        self._call_dunst("NotificationCloseAll")
        return [entry["body"][1] for entry in self._call_dunst("NotificationListHistory")[0]]

    def choose_action(self, text):
        (self._directory / "choose-action").write_text(f"grep -F '{text}'")
        self._call_dunst("ContextMenuCall")

    def start_panel(self):
        path = self._directory / "xfce4/xfconf/xfce-perchannel-xml/xfce4-panel.xml"
        path.parent.mkdir(parents=True)
        path.write_text(_PANEL_CONFIGURATION)
        self._start_service("org.kde.StatusNotifierWatcher", "xfce4-panel", "--disable-wm-check", "--sm-client-disable")

    def run_xdotool(self, *arguments):
        subprocess.run(["xdotool", *map(str, arguments)], env=self._server.env, check=True)

    def take_screenshot(self):
        return ImageGrab.grab(xdisplay=self._server.env["DISPLAY"])

    def find_color(self, color):
        """The (y, x) of each pixel of that #rrggbb colour."""
        return np.argwhere((np.array(self.take_screenshot()) == tuple(bytes.fromhex(color[1:]))).all(2))
