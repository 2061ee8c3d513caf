"""PyTorch's own layers, eager or compiled."""

from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from benchmarks.layers import Array
from benchmarks.peers.setups import Setup
from benchmarks.sequences.cases import RATES, TRANSFORMER, Case, cross_entropy, module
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


class RaggedPeer:
    """Pads each batch to its own longest row, and then packs or masks it."""

    def __init__(self, case: Case, packs: bool, features: list[Array], labels: Any) -> None:
        self.case, self.packs, self.network = case, packs, twin(case)
        self.features, self.labels = ([torch.tensor(row) for row in x] for x in (features, labels))
        self.optimiser = torch.optim.AdamW(self.network.parameters(), RATES["adamw"], fused=True)

    def step(self, rows: Array) -> float:
        features, labels = ([x[row] for row in rows] for x in (self.features, self.labels))
        lengths = torch.tensor(list(map(len, features)))
        x = self.network.entry(pad_sequence(features, batch_first=True))
        is_real = torch.arange(x.shape[1]) < lengths[:, None]
        x = self._encoded(x, lengths, is_real)
        if self.case.loss_on == "each":
            x, targets = x[is_real], torch.cat(labels)
        elif self.case.loss_on == "mean":
            x, targets = (x * is_real[..., None]).sum(1) / lengths[:, None], torch.stack(labels)
        else:
            x, targets = x[torch.arange(len(x)), lengths - 1], torch.stack(labels)
        self.optimiser.zero_grad()
        (loss := cross_entropy(torch.nn, self.network.head(x), targets)).backward()
        self.optimiser.step()
        return loss.item()

    def _encoded(self, x: torch.Tensor, lengths: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
        body = self.network.body
        if self.packs:
            return pad_packed_sequence(body(pack_padded_sequence(x, lengths, True, False))[0], True)[0]
        if self.case.kind != TRANSFORMER:
            return body(x)[0]
        x = x + self.network.positions.weight[: x.shape[1]]
        for layer in body:
            x = layer(x, src_key_padding_mask=~is_real)
        return x
