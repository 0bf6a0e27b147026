"""Quantised neural-network layers, and the checkpoint files that hold their weights."""
