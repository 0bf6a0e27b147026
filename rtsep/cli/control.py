"""`rtsep control`. It is bound to hotkeys, so it imports as little as it can."""

import argparse
import json

from rtsep.live.service.control import Message, send_request
from rtsep.text import escape_control_characters
from rtsep.voices.store import locate_voice


def _format_status(status: Message) -> str:
    mode = "bypassed" if status["bypass"] else f"strength {status['strength']:.0%}"
    target = status["target"] or "the nearest talker"
    priority = f", {status['priority']} priority" if status["priority"] else ""
    model = f", speaker model {status['speaker_model']}" if status["speaker_model"] else ""
    warning = ". WARNING: removing loud speech that is not the target's" if status["suppression_warning"] else ""
    return (
        f"{'Muted' if status['muted'] else 'Not muted'}, {status['state']}, target {target}, {mode}, "
        f"in {status['input_db']:.0f} dB, out {status['output_db']:.0f} dB, presence {status['presence']:.0%}, "
        f"latency {status['latency_ms']:.0f} ms, dropouts {status['dropouts']}{priority}{model}{warning}"
    )


def run(args: argparse.Namespace) -> None:
    value = args.value
    if args.action == "target":
        value = str(locate_voice(value).absolute())
    elif args.action == "bypass" and value != "toggle":
        value = value == "on"
    status = send_request({"action": args.action, "value": value})
    if args.json:
        print(json.dumps(status))
    elif args.action != "stop":
        print(escape_control_characters(_format_status(status)))
