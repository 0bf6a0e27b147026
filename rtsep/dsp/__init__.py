"""Signal processing: the STFT, the resampler, the ring buffer and the level and bandwidth trackers."""
