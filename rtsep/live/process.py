"""Run a function in a child process that can be killed, and exchange messages with it."""

import logging
import multiprocessing
import os
import queue
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from rtsep.errors import RtsepError
from rtsep.live.signals import OVERRUN_SIGNALS, block_signals, ignore_stop_signals

logger = logging.getLogger(__name__)


@contextmanager
def override_environment(**variables: str | None) -> Iterator[None]:
    """Set the variables that are not None, within the block."""
    with ExitStack() as stack:
        for name, value in variables.items():
            if value is not None:
                stack.callback(os.environ.update, {name: os.environ[name]} if name in os.environ else {})
                stack.callback(os.environ.pop, name)
                os.environ[name] = value
        yield


class ChildProcess:
    """Calls `function(connection, *arguments)`. Its messages arrive in `inbox`, and its failure as an RtsepError."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._connection, child_connection = context.Pipe()
        self._send_lock = threading.Lock()
        # ALSA and JACK print an error for every absent device, so the child's output is only logged.
        self._output = tempfile.NamedTemporaryFile("r", prefix="rtsep-", errors="replace")  # noqa: SIM115
        log_level = logger.getEffectiveLevel()
        self._process = context.Process(
            target=_run_child, args=(child_connection, self._output.name, log_level, function, arguments)
        )
        # PYTHONSAFEPATH keeps files in the working directory from shadowing the standard library.
        with (
            child_connection,
            override_environment(OPENBLAS_NUM_THREADS="1", PYTHONSAFEPATH="1"),
            block_signals({signal.SIGINT, *OVERRUN_SIGNALS}),
        ):
            self._process.start()
        logger.debug("Started process %s for %s", self._process.pid, function.__qualname__)
        self._receiver = threading.Thread(target=self._receive_messages, daemon=True)
        self._receiver.start()

    def _log_output(self) -> list[str]:
        """Log and return the lines that the child has printed since the previous call."""
        lines = [line for line in self._output.read().splitlines() if line.strip()]
        for line in lines:
            logger.debug("%s", line)
        return lines

    def _receive_messages(self) -> None:
        with self._output:
            with suppress(EOFError, OSError):
                while True:
                    self.inbox.put(self._connection.recv())
                    self._log_output()
            self._process.join()
            exit_code = self._process.exitcode or 0
            cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
            last_line = "".join(f": {line.rstrip('.')}" for line in self._log_output()[-1:])
        self.inbox.put(RtsepError(f"The audio process ended unexpectedly ({cause}){last_line}."))

    @property
    def is_alive(self) -> bool:
        return self._receiver.is_alive()

    def send(self, message: Any) -> None:
        with self._send_lock, suppress(OSError):  # a dead child is reported through `inbox`
            self._connection.send(message)

    def kill(self, grace_seconds: float = 0.0) -> None:
        self._receiver.join(grace_seconds)
        self._process.kill()
        self._receiver.join()
        with self._send_lock:
            self._connection.close()


def call_in_child(function: Callable[..., Any], *arguments: Any, timeout_seconds: float) -> Any:
    """`function(*arguments)`, computed in a ChildProcess."""
    child = ChildProcess(_send_result, function, arguments)
    try:
        result = child.inbox.get(timeout=timeout_seconds)
    except queue.Empty:
        raise RtsepError(f"The audio server did not answer in {timeout_seconds:g} s. Restart it.") from None
    finally:
        child.kill()
    if isinstance(result, RtsepError):
        raise result
    return result


def _send_result(connection: Connection, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    connection.send(function(*arguments))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _run_child(
    connection: Connection, output_path: str, log_level: int, function: Callable[..., None], arguments: tuple[Any, ...]
) -> None:
    ignore_stop_signals()  # they are for the parent, which stops the child in order
    # Windows lets a NamedTemporaryFile be opened again only with O_TEMPORARY.
    output = os.open(output_path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_TEMPORARY", 0))
    with suppress(OSError):
        os.unlink(output_path)  # both processes have it open, and a SIGKILL should leave nothing behind
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("rtsep").setLevel(log_level)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        function(connection, *arguments)
    except Exception as error:
        logger.debug("%s failed", function.__qualname__, exc_info=True)
        connection.send(RtsepError(str(error) if isinstance(error, RtsepError) else f"{type(error).__name__}: {error}"))
    finally:
        os._exit(0)  # PortAudio's exit handler can hang on a dead server
