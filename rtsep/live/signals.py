"""Turn every signal that would end the process into an orderly stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def _find_signals(names: str) -> set[int]:
    """Those of the named signals that this system has."""
    return {getattr(signal, name) for name in names.split() if hasattr(signal, name)}


# Python already ignores SIGPIPE and SIGXFSZ.
STOP_SIGNALS = _find_signals(
    "SIGINT SIGTERM SIGHUP SIGQUIT SIGBREAK SIGUSR1 SIGUSR2 SIGALRM SIGVTALRM SIGPROF SIGXCPU SIGPOLL SIGPWR "
    "SIGSTKFLT SIGABRT"
)
if sys.platform == "linux":
    STOP_SIGNALS |= set(range(signal.SIGRTMIN, signal.SIGRTMAX + 1))

# A handler for these would return to a faulting instruction, forever, so they are blocked and awaited instead.
# Blocking holds back only those that `kill` sends.
FAULT_SIGNALS = _find_signals("SIGSEGV SIGBUS SIGFPE SIGILL SIGTRAP SIGSYS")

# In a child process, only real-time threads may receive it. See `demotion`.
OVERRUN_SIGNALS = _find_signals("SIGXCPU")


@contextmanager
def block_signals(numbers: set[int]) -> Iterator[None]:
    """Block them in this thread, and in the threads and processes that it starts. Windows has no signal mask."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            stack.callback(
                signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            )
        yield


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def stop_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Within the block, signals call `stop`. Enter it before any other thread starts."""

    def wait_for_fault_signal() -> None:
        signal.sigwait(FAULT_SIGNALS)
        stop()

    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop()) or signal.SIG_DFL)
        stack.enter_context(block_signals(FAULT_SIGNALS))
        if sys.platform != "win32":
            threading.Thread(target=wait_for_fault_signal, daemon=True).start()
        yield
