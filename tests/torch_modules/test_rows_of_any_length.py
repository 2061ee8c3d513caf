"""PyTorch's modules on rows that differ in length."""

import numpy as np
import pytest
import torch
from torch import nn

import netsharp as ns


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True, bidirectional=True, proj_size=1)
        self.gru = nn.GRU(2, 2)

    def forward(self, x):
        x, (_, cells) = self.lstm(x)
        return x.mean(1) + self.gru(x.transpose(0, 1))[0][-1] + cells[1, :, :2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_model_answers_as_pytorch_does_for_each_row_alone():
    """Its graphs go up to thousands of steps, which an export must not walk through."""
    module, rows = Reader(), [torch.randn(n, 2) for n in (3, 9, 1)]
    model = ns.Trainer(module, nn.MSELoss(), torch.optim.SGD(module.parameters())).model(rows)
    alone = torch.cat([module(row[None]) for row in rows]).detach()
    np.testing.assert_allclose(model.predict(rows), alone, atol=1e-5)
