"""Separate a whole recording, as a stream or with look-ahead."""
