"""The argument parser. It imports nothing heavy, so that --help and `rtsep control` answer at once."""

import argparse
from typing import Any, NoReturn

from rtsep.cli.arguments import file_commands, live_commands
from rtsep.cli.arguments.common import VERBOSE_HELP
from rtsep.text import escape_control_characters


class _VersionAction(argparse.Action):
    """argparse's own action needs the version while the parser is built, which would slow every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:  # type: ignore[override]
        from importlib.metadata import version

        print(f"rtsep {version('rtsep')}")
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {escape_control_characters(message)}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rtsep", description="Keep one enrolled voice and remove the other talkers.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version and exit")
    parser.add_argument("--verbose", action="store_true", help=VERBOSE_HELP)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    file_commands.add_commands(commands)
    live_commands.add_commands(commands)
    return parser
