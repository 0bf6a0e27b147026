"""PulseAudio and PipeWire: routing and the virtual microphone."""
