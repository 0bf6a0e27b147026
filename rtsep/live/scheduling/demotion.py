"""Return the audio threads to normal priority before RLIMIT_RTTIME's hard limit kills the process.

Linux sends SIGXCPU when a real-time thread has run for the soft limit without blocking. The handler is machine code,
because a Python handler needs the GIL and a normal-priority thread, and that real-time thread may starve both.
It runs in the overrunning thread, or in a watchdog of higher priority if that one blocks signals, as libpulse's do.
Every other thread must block SIGXCPU.
"""

import ctypes
import os
import resource
import signal
import threading
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rtsep.native.jit import c_function
from rtsep.native.structs import view_pointer_as_matrix

MAX_THREAD_COUNT = 32
_SYMBOL = "rtsep_demotion_state"
_NORMAL_POLICY = os.SCHED_OTHER | os.SCHED_RESET_ON_FORK  # only a privileged process may clear that flag
_LIMITS, _PRIORITY, _THREAD_IDS = 0, 2, 3  # offsets of a `struct rlimit`, a zero `struct sched_param` and the ids

_state = np.zeros(_THREAD_IDS + MAX_THREAD_COUNT, np.int64)
binding.add_symbol(_SYMBOL, _state.ctypes.data)  # a handler takes no user data, and cached code holds no address
_set_limit = types.ExternalFunction("setrlimit", types.intc(types.intc, types.uintp))
_set_scheduler = types.ExternalFunction("sched_setscheduler", types.intc(types.intc, types.intc, types.uintp))
_sleep_microseconds = types.ExternalFunction("usleep", types.intc(types.uintc))


@intrinsic
def _get_state_pointer(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.add_global_variable(builder.module, ir.IntType(64), _SYMBOL)

    return types.CPointer(types.int64)(), generate


def _demote_threads(_: int) -> None:
    _sleep_microseconds(1000)  # the interrupted thread's count restarts only if it blocks while it is real-time
    state = view_pointer_as_matrix(_get_state_pointer(), 1, _THREAD_IDS + MAX_THREAD_COUNT)[0]
    for thread_id in state[_THREAD_IDS:]:
        if thread_id:
            _set_scheduler(thread_id, _NORMAL_POLICY, state[_PRIORITY:].ctypes.data)
    _set_limit(resource.RLIMIT_RTTIME, state[_LIMITS:].ctypes.data)  # the kernel has added a second to the soft limit


_handler = c_function(_demote_threads, types.void, types.intc)


def _wait_for_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGXCPU})
    threading.Event().wait()


@cache
def start_watchdog() -> int:
    """Returns the id of a thread that only runs the handler."""
    thread = threading.Thread(target=_wait_for_signals, daemon=True)
    thread.start()
    return thread.native_id or 0


def limit_realtime_cpu(thread_ids: list[int], max_microseconds: int) -> None:
    """Set RLIMIT_RTTIME to `max_microseconds`, and demote `thread_ids` whenever one of them has used half of that."""
    limits = max_microseconds // 2, max_microseconds
    _state[:] = [*limits, 0, *thread_ids, *[0] * (MAX_THREAD_COUNT - len(thread_ids))]
    ctypes.CDLL(None).signal(signal.SIGXCPU, ctypes.c_void_p(_handler.address))
    resource.setrlimit(resource.RLIMIT_RTTIME, limits)
