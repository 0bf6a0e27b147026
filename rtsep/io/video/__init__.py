"""Copy a video with new audio."""
