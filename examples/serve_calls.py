"""Serve many calls from one process: `python examples/serve_calls.py PORT`.

Each TCP connection to 127.0.0.1 is a call. It sends 16-bit PCM at 8 kHz, and receives the caller's voice alone.
"""

import asyncio
import sys
from contextlib import closing, suppress

import rtsep

SAMPLE_RATE = 8000
FRAME_BYTES = 320  # 20 ms


async def serve_call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    separator = await asyncio.to_thread(rtsep.Separator, None, sample_rate=SAMPLE_RATE)
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):  # the caller has hung up
        while True:
            frame = await reader.readexactly(FRAME_BYTES)
            was_speaking = separator.is_speaking
            writer.write(await asyncio.to_thread(separator.process, frame))  # releases the GIL, so all cores work
            if separator.is_speaking and not was_speaking:
                print("Barge-in from port", writer.get_extra_info("peername")[1], flush=True)
            await writer.drain()


async def serve_calls(port: int) -> None:
    async with await asyncio.start_server(serve_call, "127.0.0.1", port) as server:
        print("Listening on port", server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    rtsep.warm_up()
    asyncio.run(serve_calls(int(sys.argv[1])))
