"""`rtsep tray` in Xfce's panel."""

import re
import shutil
import signal

import pytest

from rtsep.live.service.tray_icon import TrayState, get_tray_state
from tests.live import rig


def wait_for_icon(display, state):
    """Returns the (y, x) of its centre."""
    rig.wait_until(lambda: len(display.find_color(state.value[1])) > 100, 30)
    return display.find_color(state.value[1]).mean(0).astype(int)


def read_menu(display):
    """The tray's bus name, and each item's id and properties by its label, without mnemonics."""
    watcher = "org.kde.StatusNotifierWatcher"
    arguments = "org.freedesktop.DBus.Properties", "Get", "ss", (watcher, "RegisteredStatusNotifierItems")
    ((_, (address,)),) = display.call_method(watcher, "/StatusNotifierWatcher", *arguments)
    name = address.split("/")[0]
    nodes = [display.call_method(name, "/MenuBar", "com.canonical.dbusmenu", "GetLayout", "iias", (0, -1, []))[1]]
    for node in nodes:
        nodes += [child for _, child in node[2]]
    return name, {re.sub("_(.)", r"\1", node[1]["label"][1]): node[:2] for node in nodes if "label" in node[1]}


def choose_item(display, label):
    rig.wait_until(lambda: label in read_menu(display)[1])
    name, items = read_menu(display)
    arguments = items[label][0], "clicked", ("i", 0), 0
    display.call_method(name, "/MenuBar", "com.canonical.dbusmenu", "Event", "isvu", arguments)


def test_the_tray_shows_the_state_and_controls_rtsep(pulse, display, voice_path):
    shutil.copy(voice_path, voice_path.with_stem("R&D_<b>"))
    display.start_panel()
    tray = pulse.start_command("tray")
    wait_for_icon(display, TrayState.STOPPED)
    live = pulse.start_live("--virtual-mic", "--on-demand")
    wait_for_icon(display, TrayState.IDLE)
    with pulse.record("rtsep"):
        y, x = wait_for_icon(display, TrayState.RUNNING)
        display.run_xdotool("mousemove", x, y, "click", 3, "sleep", 1, "key", "Down", "Return")
        wait_for_icon(display, TrayState.MUTED)
        assert pulse.get_status()["muted"]
        pulse.run_control("unmute")
        for label in ("Bypass", "75%", "R&D_<b>"):
            choose_item(display, label)
        wait_for_icon(display, TrayState.BYPASSED)
        expected = {"bypass": True, "strength": 0.75, "target": "R&D_<b>"}
        rig.wait_until(lambda: pulse.get_status().items() >= expected.items())

        def list_checked_labels():
            return [label for label, item in read_menu(display)[1].items() if item[1].get("toggle-state") == ("i", 1)]

        rig.wait_until(lambda: list_checked_labels() == ["Bypass", "75%", "R&D_<b>"])
    live.interrupt()
    wait_for_icon(display, TrayState.STOPPED)
    tray.send_signal(signal.SIGINT)
    tray.wait_for_exit()
    assert tray.process.returncode == 0


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"suppression_warning": True}, TrayState.SUPPRESSING),
        ({"state": "disconnected", "bypass": True}, TrayState.WAITING),
        ({"state": "idle", "muted": True}, TrayState.MUTED),
    ],
)
def test_the_state_that_silences_the_user_takes_precedence(changes, expected):
    status = {"state": "running", "muted": False, "bypass": False, "suppression_warning": False}
    assert get_tray_state(status | changes) == expected


def test_a_missing_extra_is_named(assert_refused, monkeypatch):
    monkeypatch.setattr("rtsep.cli.tray.find_spec", lambda _: None)
    assert "[tray]" in assert_refused("tray")
