"""`rtsep tray`."""

import argparse
import signal
from importlib.util import find_spec

from rtsep.errors import RtsepError
from rtsep.live.signals import STOP_SIGNALS


def run(_: argparse.Namespace) -> int:
    if not find_spec("PySide6"):
        raise RtsepError(
            "`rtsep tray` needs Qt. Install rtsep's [tray] extra, or run `pip install pyside6-essentials`."
        )
    from PySide6.QtWidgets import QApplication

    from rtsep.live.service.tray_menu import Tray

    application = QApplication(["rtsep"])
    application.setQuitOnLastWindowClosed(False)
    for number in STOP_SIGNALS:  # Qt's event loop would discard the KeyboardInterrupt that these handlers raise
        if callable(signal.getsignal(number)):
            signal.signal(number, lambda *_: application.exit())
    Tray(application).show()
    return application.exec()
