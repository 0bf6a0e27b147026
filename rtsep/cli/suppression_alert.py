"""Tell the user that speech is being removed, in the terminal and on the desktop."""

import math
from collections.abc import Callable
from functools import partial

from rtsep.live.service.notification import Notification, Notifier
from rtsep.live.session import Session
from rtsep.voices.store import is_bundled_voice

MIN_INTERVAL_SECONDS = 120.0
SUMMARY = "rtsep is removing speech"


class SuppressionAlert:
    def __init__(self, session: Session, print_notice: Callable[[str], None]) -> None:
        self._session = session
        self._print_notice = print_notice
        self._notifier = Notifier()
        self._alert_time = -math.inf
        self._is_shown = False

    def update(self, has_warning: bool, now: float) -> None:
        """Alert once for each warning, and at most once in MIN_INTERVAL_SECONDS."""
        if has_warning and not self._is_shown and now - self._alert_time >= MIN_INTERVAL_SECONDS:
            self._is_shown = True
            self._alert_time = now
            self._show_alert()
        elif self._is_shown and not has_warning:
            self._is_shown = False
            self._notifier.withdraw()

    def _show_alert(self) -> None:
        job = self._session.job
        actions: dict[str, Callable[[], None]] = {"Bypass": partial(self._session.update_controls, is_bypassed=True)}
        voice = f"the voice “{job.target_name}”" if job.target else "the first talker"
        body = f"The speech on your microphone does not match {voice}. If it is yours, nobody can hear you."
        remedy = "enrol afresh with this microphone: rtsep enroll NAME --record 30 --add"
        if not job.target:
            remedy = "restart rtsep and speak first."
        elif not is_bundled_voice(job.target):
            actions["That was me: learn it"] = self._session.learn_suppressed_speech
        self._print_notice(f"Loud speech has been muted for a while. If that is you, {remedy}")
        if not job.input_file:
            self._notifier.show(Notification(SUMMARY, body, actions))

    def show_learning_result(self, text: str) -> None:
        self._alert_time = -math.inf  # the user must be told if the extended voice still does not match
        self._print_notice(text)
        self._notifier.show(Notification("rtsep", text))

    def close(self) -> None:
        self._notifier.close()
