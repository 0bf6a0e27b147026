"""Find the threads that carry the audio, and keep them at real-time priority."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rtsep.errors import RtsepError
from rtsep.live.messages import Priority
from rtsep.live.signals import OVERRUN_SIGNALS

if sys.platform == "linux":  # elsewhere, PortAudio sets its threads' priority
    from rtsep.live.scheduling import realtime

# An overrun demotes the threads, as RealtimeKit does after a system suspend. It also limits the rate of requests.
RETRY_SECONDS = 5.0

logger = logging.getLogger(__name__)


class AudioThreads:
    """The callback threads, and those of the audio server's client library. Python's threads are never among them."""

    def __init__(self) -> None:
        self._thread_ids: list[int] = []
        self._has_changed = threading.Event()
        self._promoter = threading.Thread(target=self._promote_repeatedly, daemon=True)  # D-Bus calls may block

    @contextmanager
    def track_new_threads(self) -> Iterator[None]:
        """Open and start the streams within the block."""
        if sys.platform != "linux":
            yield
            return
        previous_ids = realtime.list_thread_ids()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, OVERRUN_SIGNALS)  # for the callback threads to inherit
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, OVERRUN_SIGNALS)
        python_ids = {thread.native_id for thread in threading.enumerate()}
        self._thread_ids = sorted(realtime.list_thread_ids() - previous_ids - python_ids)
        self._has_changed.set()
        if not self._promoter.is_alive():
            self._promoter.start()

    def _promote_repeatedly(self) -> None:
        while True:
            self._has_changed.clear()
            running_ids = sorted(realtime.list_thread_ids().intersection(self._thread_ids))
            try:
                realtime.promote_threads(running_ids)
            except RtsepError as error:
                logger.debug("%s", error)
            self._has_changed.wait(RETRY_SECONDS if running_ids else None)

    def get_priority(self) -> Priority | None:
        """As the kernel reports it now."""
        if sys.platform != "linux":
            return None
        if self._thread_ids:
            is_realtime = all(map(realtime.is_realtime, self._thread_ids))
        else:  # JACK starts its callback thread earlier, and sets its priority
            is_realtime = any(map(realtime.is_realtime, realtime.list_thread_ids()))
        return Priority.REALTIME if is_realtime else Priority.NORMAL


def probe_priority() -> tuple[Priority | None, str]:
    """The priority that an audio thread would get, and the reason if it is normal. Call it in a child process."""
    if sys.platform != "linux":
        return None, ""
    try:
        realtime.promote_threads([threading.get_native_id()])
    except RtsepError as error:
        return Priority.NORMAL, str(error)
    return AudioThreads().get_priority(), ""
