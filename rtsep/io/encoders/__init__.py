"""From blocks of samples to an audio file."""
