"""Separate files: jobs, batches, output paths and labels."""
