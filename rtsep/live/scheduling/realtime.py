"""Real-time scheduling of threads on Linux: directly where that is permitted, and otherwise through RealtimeKit."""

import os
import resource
from contextlib import suppress

from jeepney import DBusAddress, Properties, new_method_call
from jeepney.io.blocking import open_dbus_connection

from rtsep.errors import RtsepError
from rtsep.live.dbus import BUS_ERRORS, call_method
from rtsep.live.scheduling.demotion import limit_realtime_cpu, start_watchdog

MAX_PRIORITY = 5  # that of PulseAudio's own threads; the audio threads get one less
MAX_RTTIME_MICROSECONDS = 200_000  # RealtimeKit's default
MIN_RTTIME_MICROSECONDS = 40_000  # the kernel counts in ticks of up to 10 ms, and SIGXCPU must precede SIGKILL
_REALTIME_KIT = DBusAddress(
    "/org/freedesktop/RealtimeKit1", "org.freedesktop.RealtimeKit1", "org.freedesktop.RealtimeKit1"
)


def _choose_time_limit(max_microseconds: int) -> int:
    """An unprivileged process cannot raise its hard limit."""
    if (current_limit := resource.getrlimit(resource.RLIMIT_RTTIME)[1]) != resource.RLIM_INFINITY:
        max_microseconds = min(current_limit, max_microseconds)
    if max_microseconds < MIN_RTTIME_MICROSECONDS:
        raise RtsepError(f"RLIMIT_RTTIME is {max_microseconds} µs, and must be at least {MIN_RTTIME_MICROSECONDS}.")
    return max_microseconds


def _plan_promotions(thread_ids: list[int], max_priority: int) -> list[tuple[int, int]]:
    """Each thread that is not yet real-time with its priority, the watchdog first."""
    watchdog_priority = min(MAX_PRIORITY, max_priority)
    priorities = {start_watchdog(): watchdog_priority} | dict.fromkeys(thread_ids, watchdog_priority - 1)
    return [(thread_id, priority) for thread_id, priority in priorities.items() if not is_realtime(thread_id)]


def _promote_through_realtime_kit(thread_ids: list[int]) -> None:
    with open_dbus_connection("SYSTEM") as bus:
        max_priority, max_microseconds = (
            call_method(bus, Properties(_REALTIME_KIT).get(name))[0][1]
            for name in ("MaxRealtimePriority", "RTTimeUSecMax")
        )
        limit_realtime_cpu(thread_ids, _choose_time_limit(max_microseconds))
        for arguments in _plan_promotions(thread_ids, max_priority):
            call_method(bus, new_method_call(_REALTIME_KIT, "MakeThreadRealtime", "tu", arguments))


def list_thread_ids() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))


def is_realtime(thread_id: int) -> bool:
    with suppress(ProcessLookupError):
        return os.sched_getparam(thread_id).sched_priority > 0
    return False


def promote_threads(thread_ids: list[int]) -> None:
    """Make these threads of this process real-time, or raise RtsepError. Threads that they start are not."""
    if all(map(is_realtime, thread_ids)):
        return
    limit_realtime_cpu(thread_ids, _choose_time_limit(MAX_RTTIME_MICROSECONDS))
    try:
        for thread_id, priority in _plan_promotions(thread_ids, MAX_PRIORITY):
            os.sched_setscheduler(thread_id, os.SCHED_RR | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except OSError:
        try:
            _promote_through_realtime_kit(thread_ids)
        except BUS_ERRORS as error:
            raise RtsepError(f"RealtimeKit did not grant real-time priority: {error}.") from error
