"""`rtsep devices`."""

import argparse

from rtsep.live.audio.devices import format_device_list
from rtsep.live.process import call_in_child

TIMEOUT_SECONDS = 10


def run(args: argparse.Namespace) -> None:
    print(call_in_child(format_device_list, timeout_seconds=TIMEOUT_SECONDS))
