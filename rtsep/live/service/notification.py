"""Desktop notifications, by the freedesktop.org specification."""

import html
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from jeepney import DBusAddress, MatchRule, message_bus, new_method_call
from jeepney.io.blocking import DBusConnection, open_dbus_connection

from rtsep.live.dbus import BUS_ERRORS, call_method

POLL_SECONDS = 0.2
_NAME = "org.freedesktop.Notifications"
_SERVER = DBusAddress("/org/freedesktop/Notifications", _NAME, _NAME)
_CRITICAL_URGENCY = 2  # stays until it is closed, and shows over a full-screen call
_NORMAL_URGENCY = 1

logger = logging.getLogger(__name__)


class Notification(NamedTuple):
    summary: str
    body: str
    actions: Mapping[str, Callable[[], object]] = {}  # by label; called from the notifier's thread


class Notifier:
    """Shows one notification at a time, from a thread of its own. With no notification server it does nothing."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Notification | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._is_closing = False

    def show(self, notification: Notification) -> None:
        self._requests.put(notification)
        if not self._thread.is_alive():
            self._thread.start()

    def withdraw(self) -> None:
        """Remove the notification if it has actions."""
        self._requests.put(None)

    def close(self) -> None:
        self._is_closing = True
        self.withdraw()
        if self._thread.is_alive():
            self._thread.join(5 * POLL_SECONDS)

    def _serve_requests(self) -> None:
        while not self._is_closing:
            if notification := self._requests.get():
                try:
                    with open_dbus_connection("SESSION") as bus:
                        self._show_until_next_request(bus, notification)
                except BUS_ERRORS as error:
                    logger.debug("Cannot show a notification: %r", error)

    def _show_until_next_request(self, bus: DBusConnection, notification: Notification) -> None:
        summary, body, actions = notification
        if "body-markup" in call_method(bus, new_method_call(_SERVER, "GetCapabilities"))[0]:
            body = html.escape(body, quote=False)
        rule = MatchRule(type="signal", interface=_NAME, member="ActionInvoked")
        call_method(bus, message_bus.AddMatch(rule))
        keys_and_labels = [label for label in actions for _ in range(2)]
        hints = {"urgency": ("y", _CRITICAL_URGENCY if actions else _NORMAL_URGENCY)}
        arguments = "rtsep", 0, "audio-input-microphone", summary, body, keys_and_labels, hints, -1
        with bus.filter(rule, queue=deque()) as signals:
            (identifier,) = call_method(bus, new_method_call(_SERVER, "Notify", "susssasa{sv}i", arguments))
            while actions and self._requests.empty():
                with suppress(TimeoutError):
                    signal_identifier, label = bus.recv_until_filtered(signals, timeout=POLL_SECONDS).body
                    if signal_identifier == identifier and label in actions:
                        actions[label]()
                        break
        if actions:
            call_method(bus, new_method_call(_SERVER, "CloseNotification", "u", (identifier,)))
