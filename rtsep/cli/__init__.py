"""The `rtsep` command. Each subcommand's module is imported only when it runs, so that --help returns quickly."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from rtsep.cli.arguments import build_parser
from rtsep.cli.shared import describe_error, print_status
from rtsep.errors import RtsepError
from rtsep.live.signals import STOP_SIGNALS

INTERRUPTED_EXIT_STATUS = 130


class _StatusHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_status(self.format(record))


def _configure_logging(is_verbose: bool) -> None:
    """Warnings always reach standard error, and everything else with --verbose."""
    handler = _StatusHandler()
    prefix = "%(relativeCreated)6.0f ms %(name)s" if is_verbose else "rtsep"
    handler.setFormatter(logging.Formatter(f"{prefix}: %(message)s"))
    logger = logging.getLogger("rtsep")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG if is_verbose else logging.WARNING)


def _raise_interrupt(*_: object) -> None:
    if not isinstance(sys.exception(), KeyboardInterrupt):  # a closing terminal sends SIGHUP twice
        raise KeyboardInterrupt


def _install_signal_handlers() -> None:
    """Unwind on a terminating signal, so that partial files are removed. One that is ignored, as by nohup, stays so."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise_interrupt)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    _configure_logging(args.verbose)
    _install_signal_handlers()
    try:
        exit_status = import_module(f"rtsep.cli.{args.module}").run(args) or 0
        sys.stdout.flush()
        return exit_status
    except BrokenPipeError:  # the reader needs no more output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (RtsepError, OSError) as error:
        print_status(f"rtsep: {describe_error(error)}")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_STATUS
