"""`rtsep service`."""

import argparse
import os
import shutil
import sys

from rtsep.atomic import replace_atomically
from rtsep.cli.live_job import create_job
from rtsep.errors import RtsepError
from rtsep.live.messages import Job
from rtsep.live.service.systemd import UNIT_NAME, format_unit, get_unit_path, run_systemctl
from rtsep.speaker.model_files import BUNDLED, locate_speaker_model
from rtsep.text import escape_control_characters

INHERITED_VARIABLES = (
    "RTSEP_HOME",
    "RTSEP_SPEAKER_MODEL",
    "XDG_DATA_HOME",
    "PULSE_SOURCE",
)  # the service does not get the shell's own


def _format_live_arguments(job: Job, is_verbose: bool) -> list[str]:
    arguments = ["live", "--virtual-mic", "--on-demand"]
    if job.target:
        arguments += ["--target", str(job.target.absolute())]
    for path in job.others:
        arguments += ["--other", str(path.absolute())]
    options = job.engine_options | {
        "strength": None if job.controls.strength == 1 else job.controls.strength,
        "input_device": job.input_device,
        "echo_cancel": job.echo_cancel,
        "learn": job.learn,
        "verbose": is_verbose,
    }
    for name, value in options.items():
        if value is not None and value is not False:
            arguments.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return arguments


def _install_service(args: argparse.Namespace) -> None:
    from rtsep.config import create_config, validate_stream_config

    job = create_job(args)
    # A damaged voice fails here, not at every login.
    validate_stream_config(create_config(job.target, job.others, **job.engine_options))
    arguments = ["-P", "-m", "rtsep", *_format_live_arguments(job, args.verbose)]
    environment = {name: os.environ[name] for name in INHERITED_VARIABLES if os.environ.get(name)}
    if "RTSEP_HOME" in environment:
        environment["RTSEP_HOME"] = os.path.abspath(os.path.expanduser(environment["RTSEP_HOME"]))
    if "RTSEP_SPEAKER_MODEL" in environment:
        environment["RTSEP_SPEAKER_MODEL"] = str(locate_speaker_model() or BUNDLED)
    unit_path = get_unit_path()
    unit_path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(unit_path) as temporary_path:
        temporary_path.write_text(format_unit(sys.executable, arguments, environment), encoding="utf-8")
    try:
        run_systemctl("daemon-reload")
        run_systemctl("enable", UNIT_NAME)
        run_systemctl("restart", UNIT_NAME)
    except RtsepError as error:
        raise RtsepError(f"Wrote {unit_path}, but {error} Run this again from a desktop session.") from error
    print(
        escape_control_characters(f"Installed and started {unit_path}. Pick the microphone `rtsep` in your call app.")
    )


def _uninstall_service() -> None:
    try:
        run_systemctl("disable", "--now", UNIT_NAME)
    finally:  # a unit that systemd never loaded must be removable too
        get_unit_path().unlink()
        print(escape_control_characters(f"Removed {get_unit_path()}"))
    run_systemctl("daemon-reload")


def _print_service_status() -> int:
    output = run_systemctl("show", "--property=ActiveState,SubState,UnitFileState,NRestarts", UNIT_NAME)
    state = dict(line.split("=", 1) for line in output.splitlines())
    summary = "{ActiveState} ({SubState}), {UnitFileState}, restarts {NRestarts}".format_map(state)
    print(escape_control_characters(f"{get_unit_path()}: {summary}"))
    print(f"Its log: journalctl --user --unit {UNIT_NAME}")
    return 0 if state["ActiveState"] == "active" else 1


def run(args: argparse.Namespace) -> int:
    if not shutil.which("systemctl"):
        raise RtsepError("`rtsep service` needs systemd. Start `rtsep live` from your desktop's autostart instead.")
    if args.action == "install":
        _install_service(args)
    elif not get_unit_path().exists():
        print("The service is not installed. Install it with `rtsep service install --target NAME`.")
        return 1 if args.action == "status" else 0
    elif args.action == "uninstall":
        _uninstall_service()
    else:
        return _print_service_status()
    return 0
