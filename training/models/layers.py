"""Layers that the speaker encoder and the refiner share, and their checkpoints."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn

from rtsep.nn.byte_linear import STEPS_SUFFIX
from rtsep.nn.checkpoint import Checkpoint
from training.checkpoints import write_checkpoint
from training.models.ops import run_scan


def apply_rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-5).to(x.dtype)


def build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, output_size))


class GatedRecurrence(nn.Module):
    """Linear, `run_scan`, linear, over x (B, T, width) or (B, T, G, width). Returns (output, final state (B, G N))."""

    def __init__(self, width: int, state_size: int, max_decay_logit: float) -> None:
        super().__init__()
        self.input = nn.Linear(width, 3 * state_size)
        self.output = nn.Linear(state_size, width)
        self.input.bias.data[:state_size] = torch.linspace(-2, max_decay_logit, state_size)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.input(x)
        output, states = run_scan(gates.reshape(*x.shape[:2], -1, gates.shape[-1]), state)
        return self.output(output.reshape(*x.shape[:-1], -1)), states[:, -1].detach().flatten(1).float()


def load_checkpoint[Model: nn.Module](model: Model, path: Path, optional_pattern: str = "$^") -> Model:
    """Parameters whose names match optional_pattern keep their initial values if the checkpoint lacks them."""
    initial = {name: value for name, value in model.state_dict().items() if re.search(optional_pattern, name)}
    arrays = {name: array for name, array in Checkpoint(path).arrays.items() if not name.endswith(STEPS_SUFFIX)}
    model.load_state_dict(initial | {name: torch.from_numpy(array) for name, array in arrays.items()})
    return model


def save_checkpoint(model: nn.Module, path: Path) -> None:
    write_checkpoint(path, {name: value.cpu().numpy() for name, value in model.state_dict().items()})
