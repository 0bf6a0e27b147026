"""`examples/serve_calls.py`, on a port of the loopback interface that it picks."""

import asyncio
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

import rtsep
from rtsep.samples import from_float

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/serve_calls.py"


async def make_call(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    writer.write_eof()
    reply = await reader.read()
    writer.close()
    return reply


async def make_calls(port, calls):
    return await asyncio.wait_for(asyncio.gather(*(make_call(port, data) for data in calls)), 120)


def test_concurrent_calls_each_get_their_own_caller(real_speech):
    calls = [
        from_float(resample_poly(speech[:64000], 1, 2), np.dtype(np.int16)).tobytes() for speech in real_speech.values()
    ]
    with subprocess.Popen([sys.executable, EXAMPLE_PATH, "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            replies = asyncio.run(make_calls(int(server.stdout.readline().split()[-1]), calls))
        finally:
            server.terminate()
        barge_in_lines = set(server.stdout)
    assert replies == [rtsep.Separator(None, sample_rate=8000).process(data) for data in calls]
    assert len(barge_in_lines) == len(calls)
