"""D-Bus method calls, through jeepney."""

from typing import Any

from jeepney import DBusErrorResponse, Message
from jeepney.io.blocking import DBusConnection
from jeepney.wrappers import unwrap_msg

CALL_TIMEOUT_SECONDS = 3.0
# No bus address in the environment, an unusable bus, a timeout, or an error reply.
BUS_ERRORS = (KeyError, RuntimeError, ValueError, OSError, DBusErrorResponse)


def call_method(bus: DBusConnection, message: Message) -> tuple[Any, ...]:
    return unwrap_msg(bus.send_and_get_reply(message, timeout=CALL_TIMEOUT_SECONDS))
