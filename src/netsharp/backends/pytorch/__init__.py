"""The PyTorch back end, for GPUs and clusters. `backends.devices` checks that it can be imported."""
