"""Find the speakers in a recording, and learn their voices."""
