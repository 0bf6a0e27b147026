"""The audio streams: devices, callbacks, playout and echo."""
