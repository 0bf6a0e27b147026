"""The tray's menu: a client of the control socket, like `rtsep control`."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QMenu, QSystemTrayIcon

from rtsep.errors import RtsepError
from rtsep.live.service.control import Message, send_request
from rtsep.live.service.tray_icon import TrayState, draw_icon, get_tray_state
from rtsep.text import escape_control_characters
from rtsep.voices.store import BACKGROUND_VOICE_PATH, list_voice_files

POLL_INTERVAL_MS = 500
STRENGTHS = (1.0, 0.9, 0.75, 0.5, 0.25)


class Tray(QSystemTrayIcon):
    _status_received = Signal(object)  # a Message, or None if rtsep does not answer
    _request_failed = Signal(str)

    def __init__(self, application: QApplication) -> None:
        super().__init__(application)
        self._client = ThreadPoolExecutor(1)  # a reply can take seconds, and the menu must not freeze
        self._latest_request: Future[None] | None = None
        self._state: TrayState | None = None
        self._menu = QMenu()
        self._title = self._menu.addAction("")
        self._title.setEnabled(False)
        self._menu.addSeparator()
        self._mute = self._add_request(self._menu, "Mute", "toggle-mute")
        self._bypass = self._add_request(self._menu, "Bypass", "bypass", "toggle")
        self._strength_menu = self._menu.addMenu("Strength")
        self._strengths = {
            strength: self._add_request(self._strength_menu, f"{strength:.0%}", "strength", strength)
            for strength in STRENGTHS
        }
        self._voice_menu = self._menu.addMenu("Voice")
        self._voices: dict[Path, QAction] = {}
        self._menu.addSeparator()
        self._menu.addAction("Quit the tray", application.exit)
        self.setContextMenu(self._menu)
        self._status_received.connect(self._show_status)
        self._request_failed.connect(lambda text: self.showMessage("rtsep", text, self.MessageIcon.Warning))
        self._show_status(None)
        timer = QTimer(self)
        timer.timeout.connect(self._poll_status)
        timer.start(POLL_INTERVAL_MS)

    def _add_request(self, menu: QMenu, text: str, action: str, value: Any = None) -> QAction:
        # Qt marks a mnemonic with &, and the desktop's D-Bus menu with _, which Qt does not escape.
        label = escape_control_characters(text).replace("&", "&&").replace("_", "__")
        item = menu.addAction(label, lambda: self._submit(action, value))
        item.setCheckable(True)
        return item

    def _submit(self, action: str, value: Any = None) -> None:
        self._latest_request = self._client.submit(self._send_request, {"action": action, "value": value})

    def _send_request(self, request: Message) -> None:
        try:
            self._status_received.emit(send_request(request))
        except (RtsepError, OSError) as error:
            if request["action"] == "status":
                self._status_received.emit(None)
            else:
                self._request_failed.emit(str(error))

    def _poll_status(self) -> None:
        if not self._latest_request or self._latest_request.done():
            self._submit("status")

    def _update_voices(self) -> None:
        paths = [path.absolute() for path in list_voice_files() if path != BACKGROUND_VOICE_PATH]
        if paths != list(self._voices):
            self._voice_menu.clear()
            self._voices = {path: self._add_request(self._voice_menu, path.stem, "target", str(path)) for path in paths}

    def _show_status(self, status: Message | None) -> None:
        if (state := get_tray_state(status)) != self._state:
            self._state = state
            self.setIcon(draw_icon(state))
            self.setToolTip(f"rtsep: {state.value[0]}")
            self._title.setText(state.value[0])
        for item in (self._mute, self._bypass, self._strength_menu.menuAction(), self._voice_menu.menuAction()):
            item.setEnabled(bool(status))
        if status:
            self._mute.setChecked(status["muted"])
            self._bypass.setChecked(status["bypass"])
            self._strength_menu.setTitle(f"Strength: {status['strength']:.0%}")
            for strength, item in self._strengths.items():
                item.setChecked(strength == status["strength"])
            self._update_voices()
            for path, item in self._voices.items():
                item.setChecked(path.stem == status["target"])
