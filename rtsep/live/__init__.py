"""Live separation.

`session` supervises from the user's process. The audio runs in a child process, `worker`, because a dead or frozen
audio server can hang PortAudio indefinitely: a child can be killed and restarted, and has a GIL of its own.
"""
