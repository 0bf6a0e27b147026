"""Every figure in `docs/benchmarks.md`. Run `python -m benchmarks CORPUS` with nothing else running."""
