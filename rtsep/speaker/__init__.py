"""Describe who is speaking: the bundled encoder, the speech detector and the speaker models."""
