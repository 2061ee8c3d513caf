"""What a rank says when its own installation lacks something."""

import subprocess
import sys

import pytest
import torch

from netsharp.backends.pytorch import cluster
from netsharp.errors import NetsharpError


@pytest.fixture
def lone_rank(monkeypatch, tmp_path):
    """Its store is a file, so nothing listens."""
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    monkeypatch.setattr(torch.distributed, "rendezvous", lambda *_, **__: iter([[store]]))
    return cluster.Cluster


def test_without_psutil_the_extra_is_named(lone_rank, monkeypatch):
    code = "import sys; sys.modules['psutil'] = None; import netsharp.backends.pytorch.cluster"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    monkeypatch.setitem(sys.modules, "psutil", None)
    with pytest.raises(NetsharpError, match="several ranks needs the `torch` extra"):
        lone_rank("cpu").join()


def test_without_nccl_the_network_is_not_blamed(lone_rank, monkeypatch):
    monkeypatch.setattr(cluster, "check_gpu", lambda name: None)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    with pytest.raises(NetsharpError, match=r"several GPUs need NCCL.*train on one GPU"):
        lone_rank("cuda").join()
