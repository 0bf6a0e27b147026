"""The systemd user unit."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from platformdirs import user_config_path

from rtsep.errors import RtsepError

UNIT_NAME = "rtsep.service"
SYSTEMCTL_TIMEOUT_SECONDS = 60

_UNIT_TEMPLATE = """\
# Written by `rtsep service install`, which replaces it.
[Unit]
Description=rtsep virtual microphone
After=pipewire-pulse.service wireplumber.service pulseaudio.service
# By default, five starts in 10 s stop a service until the next login.
StartLimitIntervalSec=0

[Service]
{environment}ExecStart={command}
Restart=on-failure
RestartSec=2
# Only the main process gets SIGTERM, so that it can remove the microphone.
KillMode=mixed

[Install]
WantedBy=default.target
"""


def get_unit_path() -> Path:
    return user_config_path("systemd") / "user" / UNIT_NAME


def quote_word(text: str) -> str:
    """`text` as one word of a unit file, with no specifier expanded. See systemd.syntax(7)."""
    if re.fullmatch(r"[\w/.=+-]+", text, re.ASCII):
        return text
    escaped = re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%")
    # A surrogate stands for one byte of a file name that is not UTF-8.
    return '"' + re.sub(r"[\x00-\x1f\x7f\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", escaped) + '"'


def format_unit(executable: str, arguments: Sequence[str], environment: Mapping[str, str]) -> str:
    # systemd expands variables in the arguments, but neither in the executable's path nor in Environment=.
    words = [executable, *(argument.replace("$", "$$") for argument in arguments)]
    return _UNIT_TEMPLATE.format(
        environment="".join(f"Environment={quote_word(f'{name}={value}')}\n" for name, value in environment.items()),
        command=" ".join(map(quote_word, words)),
    )


def run_systemctl(*arguments: str) -> str:
    command = ["systemctl", "--user", *arguments]
    try:
        return subprocess.run(
            command, capture_output=True, check=True, timeout=SYSTEMCTL_TIMEOUT_SECONDS, errors="replace"
        ).stdout
    except subprocess.TimeoutExpired as error:
        raise RtsepError(f"`{' '.join(command)}` did not finish in {SYSTEMCTL_TIMEOUT_SECONDS} s.") from error
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.split()).rstrip(".") or f"exit status {error.returncode}"
        raise RtsepError(f"`{' '.join(command)}` failed: {cause}.") from error


def is_used_by_unit(path: Path) -> bool:
    """Whether the installed unit's command names this file."""
    unit_path = get_unit_path()
    word = quote_word(str(path.absolute()).replace("$", "$$"))
    return unit_path.exists() and word in unit_path.read_text(encoding="utf-8", errors="replace")
