"""Applies keys and `rtsep control` requests to a running session."""

import threading
from pathlib import Path

from rtsep.cli.status import Status
from rtsep.errors import RtsepError
from rtsep.live.service.control import Message, get_runtime_directory
from rtsep.live.session import Session

_STRENGTH_STEPS = {"+": 0.1, "=": 0.1, "KEY_UP": 0.1, "-": -0.1, "KEY_DOWN": -0.1}


class Controller:
    def __init__(self, session: Session, status: Status) -> None:
        self._session = session
        self._status = status
        self._lock = threading.Lock()  # requests arrive on several threads, and a toggle reads before it writes
        # systemd restarts a crashed service unseen, which must not unmute the user. This file exists while muted.
        self._mute_marker = get_runtime_directory() / "muted" if session.job.on_demand else None
        if self._mute_marker and self._mute_marker.exists():
            session.update_controls(is_muted=True)

    def remove_mute_marker(self) -> None:
        if self._mute_marker:
            self._mute_marker.unlink(missing_ok=True)

    def _set_muted(self, is_muted: bool) -> None:
        self._session.update_controls(is_muted=is_muted)
        if not is_muted:
            self.remove_mute_marker()
        elif self._mute_marker:
            self._mute_marker.touch()

    def handle_request(self, request: Message) -> Message:
        """Returns the status after the change."""
        session = self._session
        with self._lock:
            match request:
                case {"action": "status"}:
                    pass
                case {"action": "mute" | "unmute" as action}:
                    self._set_muted(action == "mute")
                case {"action": "toggle-mute"}:
                    self._set_muted(not session.job.controls.is_muted)
                case {"action": "bypass", "value": bool(is_bypassed)}:
                    session.update_controls(is_bypassed=is_bypassed)
                case {"action": "bypass", "value": "toggle"}:
                    session.update_controls(is_bypassed=not session.job.controls.is_bypassed)
                case {"action": "strength", "value": int(strength) | float(strength)} if 0 <= strength <= 1:
                    session.update_controls(strength=float(strength))
                case {"action": "target", "value": str(path)}:
                    session.set_target(Path(path))
                case {"action": "stop"}:
                    session.stop()
                case _:
                    raise RtsepError(f"Unknown request {request}. Restart rtsep if it has been upgraded.")
            return self._status.to_message(session.job)

    def handle_key(self, key: str) -> None:
        controls = self._session.job.controls
        if key == "q":
            self.handle_request({"action": "stop"})
        elif key == "m":
            self.handle_request({"action": "toggle-mute"})
        elif key == "b":
            self.handle_request({"action": "bypass", "value": "toggle"})
        elif key in _STRENGTH_STEPS:
            strength = min(max(round(controls.strength + _STRENGTH_STEPS[key], 2), 0.0), 1.0)
            self.handle_request({"action": "strength", "value": strength})
