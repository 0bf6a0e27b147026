"""Separate a recording into one track per speaker, with look-ahead, and render those tracks."""
