"""Read and write audio files, videos and pipes."""
