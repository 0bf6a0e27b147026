"""The tray's icon for each state."""

from enum import Enum
from functools import cache

from PySide6.QtGui import QIcon, QPixmap

from rtsep.live.service.control import Message

_MICROPHONE = '<path d="M32 17v12" stroke-width="13"/><path d="M18 29a14 14 0 0 0 28 0M32 44v8"/>'
_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="64" height="64"><circle cx="32" cy="32" r="32" fill="{}"/>'
    '<g fill="none" stroke="white" stroke-width="5" stroke-linecap="round" stroke-linejoin="round">{}</g></svg>'
)


class TrayState(Enum):
    """Its title, colour and SVG shapes."""

    STOPPED = "Not running", "#757575", '<path d="M21 21l22 22M43 21l-22 22"/>'
    MUTED = "Muted", "#c62828", _MICROPHONE + '<path d="M14 14l36 36"/>'
    WAITING = "Waiting for the audio", "#6a1b9a", '<path d="M17 32h.1M32 32h.1M47 32h.1" stroke-width="9"/>'
    BYPASSED = "Bypassed: everyone is heard", "#1565c0", '<path d="M14 32h35M37 19l13 13l-13 13"/>'
    IDLE = "Idle until a program records", "#546e7a", _MICROPHONE
    SUPPRESSING = "Removing speech: is it yours?", "#ef6c00", '<path d="M32 15v21M32 49v.1" stroke-width="9"/>'
    RUNNING = "Keeping your voice", "#2e7d32", _MICROPHONE


def get_tray_state(status: Message | None) -> TrayState:
    if not status:
        return TrayState.STOPPED
    if status["muted"]:
        return TrayState.MUTED
    if status["state"] in ("starting", "disconnected"):
        return TrayState.WAITING
    if status["bypass"]:
        return TrayState.BYPASSED
    if status["state"] == "idle":
        return TrayState.IDLE
    return TrayState.SUPPRESSING if status["suppression_warning"] else TrayState.RUNNING


@cache
def draw_icon(state: TrayState) -> QIcon:
    pixmap = QPixmap()
    pixmap.loadFromData(_SVG.format(*state.value[1:]).encode())
    return QIcon(pixmap)
