"""The gate's definition. `rtsep.gate.network` runs the same network one frame at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rtsep.gate.features import FEATURE_COUNT
from rtsep.gate.network import OUTPUT_COUNT, OUTPUT_SCALE, WIDTH
from training.models.layers import build_mlp


class Gate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Linear(FEATURE_COUNT, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.output = build_mlp(2 * WIDTH, WIDTH, OUTPUT_COUNT)
        self.get_parameter("lstm.bias_ih_l0").data[WIDTH : 2 * WIDTH] = torch.linspace(0, 5, WIDTH)  # of forgetting
        self.get_parameter("output.2.bias").data[:2] = torch.tensor([1.0, -1.0])

    def forward(self, features: Tensor, dropout: float = 0.0) -> Tensor:
        """(B, T, FEATURE_COUNT) -> logits (B, T, 4): of the two gains, then of the target's and other activity.

        dropout: the share of the first layer's units that is removed for a whole stream.
        """
        x = F.silu(self.input(features)) * F.dropout(torch.ones(len(features), 1, WIDTH), dropout)
        return OUTPUT_SCALE * self.output(torch.cat([x, self.lstm(x)[0]], -1))
