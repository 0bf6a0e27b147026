"""Measures and plots of a separation."""
