"""A few lines that redraw in place, with single-key input, for the commands that use the microphone."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, Self

from rtsep.cli.shared import print_status

BAR_COLUMNS = 30
METER_FLOOR_DB = -60.0


def amplitude_to_db(amplitude: float) -> float:
    return 20 * math.log10(max(amplitude, 1e-5))


def format_bar(fraction: float) -> str:
    filled_columns = round(BAR_COLUMNS * min(max(fraction, 0), 1))
    return f"[{'#' * filled_columns:.<{BAR_COLUMNS}}]"


def format_meter(amplitude: float) -> str:
    level_db = amplitude_to_db(amplitude)
    return f"{format_bar(1 - level_db / METER_FLOOR_DB)} {level_db:4.0f} dB"


class Screen(ExitStack):
    """On standard error. When that is not a terminal, only notices are printed."""

    def __init__(self) -> None:
        super().__init__()
        self.is_interactive = sys.stderr.isatty()
        self._line_count = 0
        self._terminal: Any = None

    def __enter__(self) -> Self:
        if self.is_interactive:
            from blessed import Terminal

            self._terminal = Terminal(stream=sys.stderr)
            self.enter_context(self._terminal.cbreak())
            self.callback(self.draw, [])
        return self

    def draw(self, lines: list[str]) -> None:
        if self.is_interactive:
            terminal = self._terminal
            body = "".join(f"{line[: terminal.width - 1]}{terminal.clear_eol}\n" for line in lines)
            text = f"{terminal.move_up * self._line_count}\r{body}{terminal.clear_eos}"
            self._line_count = len(lines)
            with suppress(OSError):  # the terminal has been closed
                print(text, end="", file=sys.stderr, flush=True)

    def print_notice(self, message: str) -> None:
        self.draw([])
        with suppress(OSError):
            print_status(message)

    def read_keys(self) -> Iterator[str]:
        """The keys pressed since the previous call: a character, or a name such as KEY_UP."""
        while self.is_interactive and (key := self._terminal.inkey(timeout=0)):
            yield key.name if key.is_sequence else str(key).lower()
