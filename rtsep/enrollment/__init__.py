"""Learn a voice from recordings of one talker, or from what a stream has heard."""
