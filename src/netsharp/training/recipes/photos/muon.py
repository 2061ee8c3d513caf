"""Muon has moved to `netsharp.nn.update_rules`."""

from netsharp.nn.update_rules import Muon as Muon
