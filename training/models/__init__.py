"""The engine in PyTorch, batched. Shapes: B clips, T frames, D bins, K components."""
