"""The instance lock, and the server's end of the control socket."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Listener

import filelock

from rtsep.errors import RtsepError
from rtsep.live.service.control import OTHER_INSTANCE, VIRTUAL_MIC_INSTANCE, Message, get_address, get_runtime_directory

REQUEST_TIMEOUT_SECONDS = 1.0
MAX_REQUEST_BYTES = 65536

logger = logging.getLogger(__name__)


def _serve_connection(connection: Connection, handle_request: Callable[[Message], Message]) -> None:
    with connection, suppress(EOFError, OSError):
        if not connection.poll(REQUEST_TIMEOUT_SECONDS):
            return
        data = connection.recv_bytes(MAX_REQUEST_BYTES)
        try:
            reply = handle_request(json.loads(data))
        except (RtsepError, OSError) as error:
            reply = {"error": str(error)}
        except (ValueError, TypeError) as error:
            reply = {"error": f"Invalid request: {error}."}
        connection.send_bytes(json.dumps(reply).encode())


def _accept_connections(listener: Listener, handle_request: Callable[[Message], Message]) -> None:
    with suppress(OSError):  # the listener has been closed
        while True:
            threading.Thread(target=_serve_connection, args=(listener.accept(), handle_request), daemon=True).start()


@contextmanager
def serve_requests(is_virtual_mic: bool, handle_request: Callable[[Message], Message]) -> Iterator[None]:
    """Hold the instance lock and answer requests, each in a thread of its own.

    There can be one virtual microphone. Any number of other instances may run, and the first of them gets the socket.
    """
    instance = VIRTUAL_MIC_INSTANCE if is_virtual_mic else OTHER_INSTANCE
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(get_runtime_directory() / f"{instance}.lock", blocking=False))
            (get_runtime_directory() / f"{instance}.sock").unlink(missing_ok=True)  # left by a crash
            listener = stack.enter_context(Listener(get_address(instance), backlog=16))
            threading.Thread(target=_accept_connections, args=(listener, handle_request), daemon=True).start()
        except filelock.Timeout:
            if is_virtual_mic:
                raise RtsepError(
                    "Another rtsep is already providing the virtual microphone. Stop it with `rtsep control stop`."
                ) from None
            logger.debug("Another instance has the control socket")
        except OSError as error:
            if is_virtual_mic:
                raise RtsepError(f"Cannot create the control socket: {error}. Check XDG_RUNTIME_DIR.") from error
            logger.warning("`rtsep control` cannot reach this instance: %s", error)
        yield
