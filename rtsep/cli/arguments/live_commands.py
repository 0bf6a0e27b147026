"""The arguments of `live`, `service`, `control`, `tray`, `selftest`, `voices` and `devices`."""

import argparse
from pathlib import Path

from rtsep.cli.arguments.common import (
    Subparsers,
    add_command,
    add_device_arguments,
    add_engine_arguments,
    add_flags,
    add_track_argument,
    make_range_type,
    parse_path,
)


def add_commands(commands: Subparsers) -> None:
    _add_live_arguments(add_command(commands, "live", "keep a voice from the microphone, as it speaks", "live"))
    _add_service_actions(add_command(commands, "service", "provide the virtual microphone at every login", "service"))
    _add_control_actions(add_command(commands, "control", "mute or adjust the running rtsep", "control"))
    add_command(commands, "tray", "show and control the running rtsep from the system tray", "tray")
    _add_selftest_arguments(
        add_command(commands, "selftest", "measure latency, and whether this machine keeps up", "selftest")
    )
    _add_voices_actions(add_command(commands, "voices", "list, remove or rename the voices", "voices"))
    add_command(commands, "devices", "list the audio devices", "devices")


def _add_microphone_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `live` and `service install` share."""
    add = parser.add_argument
    add("--target", action="append", default=[], metavar="NAME", help="the voice to keep (the nearest talker)")
    add("--virtual-mic", action="store_true", help="offer the result to other programs as the microphone `rtsep`")
    add("--on-demand", action="store_true", help="wait for the devices; use them only while a program records")
    add("--echo-cancel", action="store_true", help="remove what the loudspeaker plays from the microphone")
    add("--learn", action="store_true", help="at exit, add the target's speech to the saved voice")
    add_device_arguments(parser, "input")
    add_engine_arguments(parser)


def _add_live_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_microphone_arguments(parser)
    add("--input", type=Path, metavar="FILE", help="play a file in simulated real time, in place of the microphone")
    add_track_argument(parser)
    output_help = "record the result; it then plays only on a named device"
    add("-o", "--output", type=parse_path, metavar="FILE", help=output_help)
    add_device_arguments(parser, "output")
    add("--duration", type=make_range_type(float, 0.01, 10**9), metavar="SECONDS", help="stop after this long")
    add_flags(parser, "json", "force")


def _add_service_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    install = add_command(actions, "install", "run `rtsep live --virtual-mic --on-demand` now and at every login")
    _add_microphone_arguments(install)
    install.set_defaults(virtual_mic=True, on_demand=True)
    install.set_defaults(input=None, track=None, output=None, output_device=None, duration=None)
    add_command(actions, "uninstall", "stop the service and remove it")
    add_command(actions, "status", "show whether the service is installed and running")


def _add_control_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    parser.set_defaults(value=None, json=False)
    add_command(actions, "mute", "send silence")
    add_command(actions, "unmute", "send the voice again")
    add_command(actions, "toggle-mute", "mute or unmute")
    add_command(actions, "bypass", "let everyone be heard").add_argument("value", choices=("on", "off", "toggle"))
    add_command(actions, "strength", "set how much of the others is removed").add_argument(
        "value", type=make_range_type(float, 0, 1), metavar="S", help="0 is the input, 1 is full"
    )
    add_command(actions, "target", "keep another voice").add_argument("value", metavar="NAME")
    add_command(actions, "stop", "stop rtsep")
    add_flags(add_command(actions, "status", "show the settings and the measurements"), "json")


def _add_selftest_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--loopback", action="store_true", help="also play a sound and time its way back to the microphone")
    add("--target", default="speakerA", metavar="NAME", help="the voice to time (speakerA)")
    add_device_arguments(parser, "input", "output")
    add_engine_arguments(parser)
    add_flags(parser, "json")


def _add_voices_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    add_command(actions, "remove", "delete an enrolled voice").add_argument("name", metavar="NAME")
    rename = add_command(actions, "rename", "rename an enrolled voice")
    rename.add_argument("name", metavar="NAME")
    rename.add_argument("new_name", metavar="NEW_NAME")
    add_flags(rename, "force")
