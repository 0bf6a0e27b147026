"""Real-time priority for the audio threads."""
