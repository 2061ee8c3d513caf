"""PyTorch's own layers, eager or compiled."""

from typing import Any

import torch

from benchmarks.layers import Array
from benchmarks.peers.setups import Setup
from benchmarks.sequences.cases import RATES, Case, cross_entropy, module
from benchmarks.sequences.contenders import NO_ONEDNN, SPARSE, UNFUSED

# Gradients that fade over many steps would be slow. The threads inherit this when they start.
torch.set_flush_denormal(True)


def twin(case: Case) -> torch.nn.Module:
    network = module(torch.nn, case, torch.from_numpy)
    network.load_state_dict({name: torch.tensor(x) for name, x in case.weights().items()})
    return network


class Peer:
    stride = 1

    def __init__(self, case: Case, setup: Setup, features: Array, labels: Array) -> None:
        network, self.switches = twin(case), setup.switches
        self.data = torch.from_numpy(features), torch.from_numpy(labels)
        if SPARSE in setup.switches:
            network.entry.sparse = True
        kind = torch.optim.SGD if case.optimiser == "sgd" else torch.optim.AdamW
        is_fused = not setup.switches & {SPARSE, UNFUSED}
        self.optimiser = kind(network.parameters(), RATES[case.optimiser], fused=is_fused)

        def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return cross_entropy(torch.nn, network(x), y)

        self.loss = loss
        if setup.peer == "torch.compile":
            torch.compiler.reset()  # or the earlier cases would count towards its limit of compilations
            self.loss = torch.compile(loss, dynamic=False)

    def train(self, batches: Array) -> list[Any]:
        torch.backends.mkldnn.enabled, losses = NO_ONEDNN not in self.switches, []
        for rows in torch.from_numpy(batches):
            self.optimiser.zero_grad()
            loss = self.loss(*(x.index_select(0, rows) for x in self.data))
            loss.backward()
            self.optimiser.step()
            losses.append(loss.detach())
        return losses
