"""Separate a whole recording, and find its speakers."""
