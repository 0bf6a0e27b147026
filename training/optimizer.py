"""Muon for the hidden matrices and AdamW for the rest, and the capture of a training step as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
MAX_GRADIENT_NORM = 5.0


def _orthogonalize(x: Tensor) -> Tensor:
    """Newton-Schulz steps towards the nearest orthogonal matrices, for a stack of wide ones."""
    x = x.bfloat16() if x.is_cuda else x
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.float()


class Optimizer:
    """Matrices of one shape are stepped together."""

    def __init__(self, model: nn.Module, weight_decay: float, device: str) -> None:
        self.learning_rate = torch.zeros((), device=device)
        self._weight_decay = weight_decay
        self._matrices: dict[torch.Size, list[Any]] = {}
        self._others: list[Any] = []
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            is_hidden = "weight" in name.split(".")[-1] and min(parameter.shape) > 8 and "filter_outputs" not in name
            (self._matrices.setdefault(parameter.shape, []) if is_hidden else self._others).append(parameter)
        self._momenta = {
            shape: torch.zeros(len(group), *shape, device=device) for shape, group in self._matrices.items()
        }
        options: dict[str, Any] = {"weight_decay": 0, "fused": True, "capturable": device == "cuda"}
        self._adam = torch.optim.AdamW(self._others, self.learning_rate, (0.9, 0.98), **options)

    @torch.no_grad()
    def step(self) -> None:
        stacks = {shape: torch.stack([p.grad for p in group]) for shape, group in self._matrices.items()}
        gradients = [g.nan_to_num_(0, 0, 0) for g in (*stacks.values(), *(p.grad for p in self._others))]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        torch._foreach_mul_(gradients, (MAX_GRADIENT_NORM / (norm + 1e-6)).clamp(max=1))
        for shape, group in self._matrices.items():
            update = stacks[shape].lerp(self._momenta[shape].lerp_(stacks[shape], 1 - MOMENTUM), MOMENTUM)
            update = _orthogonalize(update.mT).mT if shape[0] > shape[1] else _orthogonalize(update)
            steps = self.learning_rate * (0.2 * max(shape) ** 0.5 * update + self._weight_decay * torch.stack(group))
            torch._foreach_sub_(group, steps.contiguous().unbind())
        self._adam.step()


def capture_graph(step: Callable[[], None]) -> Callable[[], None]:
    """Launching a step's kernels one by one costs more than running them."""
    with torch.cuda.stream(side_stream := torch.cuda.Stream()):
        side_stream.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        step()
    return graph.replay
