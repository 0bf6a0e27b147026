"""Audio files and pipes: decoding, encoding, and separating one input into its outputs."""
