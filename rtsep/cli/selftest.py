"""`rtsep selftest`."""

import argparse
import json
import time
from typing import Any

import numpy as np

from rtsep.api import Separator
from rtsep.cli.shared import get_separator_options, prepare_kernels
from rtsep.config import create_config
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE, TOP_N
from rtsep.evaluation.measures import estimate_delay, load_demo_audio
from rtsep.live.audio.devices import measure_round_trip
from rtsep.live.process import call_in_child
from rtsep.samples import Samples

DEADLINE_MS = 1000 * HOP_SAMPLES / SAMPLE_RATE
MAX_LATENCY_MS = 25.0
MAX_TRIAL_SECONDS = 5.0
MIN_TRIAL_HOPS = 100
CHILD_TIMEOUT_SECONDS = 30


def _run_trial(args: argparse.Namespace, audio: Samples, **overrides: Any) -> tuple[Samples, dict[str, float]]:
    """The output, and percentiles of the time for a hop in ms. As in `live`, no hop waits for the speaker model."""
    separator = Separator(args.target, args.other, realtime=True, **get_separator_options(args) | overrides)
    output_blocks = []
    times_ms = []
    for block in audio[: len(audio) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES):
        start_time = time.perf_counter()
        output_blocks.append(separator.process(block))
        times_ms.append(1000 * (time.perf_counter() - start_time))
        if len(times_ms) > MIN_TRIAL_HOPS and sum(times_ms) > 1000 * MAX_TRIAL_SECONDS:
            break
    percentiles = zip(("median", "p99", "worst"), np.percentile(times_ms, (50, 99, 100)), strict=True)
    return np.concatenate(output_blocks), {name: round(float(value), 3) for name, value in percentiles}


def _suggest_faster_options(args: argparse.Namespace, audio: Samples) -> str:
    current_top_n = create_config(args.target, args.other, **get_separator_options(args)).top_n
    for top_n in (n for n in (TOP_N, 8, 1) if not 0 < current_top_n <= n):
        if _run_trial(args, audio, top_n=top_n, paper=False)[1]["p99"] < DEADLINE_MS:
            return f"Use --top-n {top_n}{' without --paper' if args.paper else ''}, which kept up."
    return "Close other programs, or try --top-n 8 with --method soft-mask."


def run(args: argparse.Namespace) -> int:
    prepare_kernels()
    from rtsep.live.scheduling.priority import probe_priority  # compiles at import

    mixture = load_demo_audio()[1]
    hop_ms = _run_trial(args, mixture)[1]
    excerpt = mixture[: 2 * SAMPLE_RATE]
    output = _run_trial(args, excerpt, strength=0.5)[0]  # half strength passes the signal, whoever the target is
    latency_ms = 1000 * estimate_delay(output, excerpt)[0] / SAMPLE_RATE
    result: dict[str, Any] = {"latency_ms": latency_ms, "hop_ms": hop_ms, "deadline_ms": DEADLINE_MS}
    lines = [
        f"Latency:    {latency_ms:.2f} ms through the pipeline (at most {MAX_LATENCY_MS:g})",
        "Each hop:   median {median:.2f} ms, p99 {p99:.2f} ms, worst {worst:.2f} ms".format(**hop_ms)
        + f" (the deadline is {DEADLINE_MS:g})",
    ]
    result["priority"], reason = call_in_child(probe_priority, timeout_seconds=CHILD_TIMEOUT_SECONDS)
    if result["priority"]:
        advice = f", so a busy computer causes dropouts. {reason} Install rtkit, or raise RLIMIT_RTPRIO."
        lines.append(f"Priority:   {result['priority']}{advice if reason else ''}")
    problems = []
    if latency_ms > MAX_LATENCY_MS:
        problems.append(f"The latency is over {MAX_LATENCY_MS:g} ms.")
    if hop_ms["p99"] >= DEADLINE_MS:
        problems.append(f"Hops miss the deadline. {_suggest_faster_options(args, mixture)}")
    if args.loopback:
        seconds = call_in_child(
            measure_round_trip, args.input_device, args.output_device, timeout_seconds=CHILD_TIMEOUT_SECONDS
        )
        result["round_trip_ms"] = seconds and round(1000 * seconds, 2)
        if seconds is None:
            problems.append("The test sound did not come back. Put the microphone by the speaker, and turn both up.")
        else:
            lines.append(f"Round trip: {1000 * seconds:.1f} ms through the devices, which rtsep's latency adds to")
    result |= {"passed": not problems, "advice": " ".join(problems)}
    print(json.dumps(result) if args.json else "\n".join([*lines, f"FAIL. {result['advice']}" if problems else "PASS"]))
    return 1 if problems else 0
