"""Where PyTorch works. All that only a GPU needs is here: its memory, its queue, and CUDA graphs."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch

from netsharp.errors import NetsharpError

_SHARE_FOR_DATA = 0.5
"""Of the free memory. The rest is for the network."""
_MOST_GRAPHS = 8


class Engine:
    """Does work as it comes, which is all that PyTorch's CPU device needs."""

    fuses = False
    """Whether `torch.compile` is there, and worth its time for a training step."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def has_room_for(self, size: int) -> bool:
        return True

    def uploaded(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def repeat(self, key: Hashable, work: Callable[[], None]) -> None:
        """Do work that reads and writes the same memory whenever it has the same key."""
        work()

    def keep_pace(self) -> None:
        """Wait until little work is queued, so that progress is true and Ctrl-C is prompt."""

    @contextmanager
    def working(self) -> Iterator[None]:
        with torch.no_grad():
            yield


class CudaEngine(Engine):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.fuses = bool(find_spec("triton"))
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph | None] = {}
        self._side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle()
        self._last: torch.Event | None = None

    def has_room_for(self, size: int) -> bool:
        return size <= _SHARE_FOR_DATA * torch.cuda.mem_get_info(self.device)[0]

    def uploaded(self, tensor: torch.Tensor) -> torch.Tensor:
        """The copy is queued, so the processor gathers the next rows while the GPU works."""
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def repeat(self, key: Hashable, work: Callable[[], None]) -> None:
        """The first time is the warm-up that capturing needs. The second is captured, and then replayed."""
        if key not in self._graphs:
            if len(self._graphs) < _MOST_GRAPHS:
                self._graphs[key] = None
            main = torch.cuda.current_stream()
            self._side.wait_stream(main)
            with torch.cuda.stream(self._side):
                work()
            main.wait_stream(self._side)
            return
        if (graph := self._graphs[key]) is None:
            gc.collect()  # an old runner's graphs would spoil the capture if they were freed during it
            graph = torch.cuda.CUDAGraph()
            # Graphs can share memory because none leaves a result in it. Other threads may use the GPU.
            with torch.cuda.graph(graph, self._pool, self._side, "thread_local"):
                work()
            self._graphs[key] = graph
        graph.replay()

    def keep_pace(self) -> None:
        before, self._last = self._last, torch.cuda.current_stream().record_event()
        if before is not None:
            before.synchronize()

    @contextmanager
    def working(self) -> Iterator[None]:
        try:
            with super().working(), torch.cuda.device(self.device), faithful_convolutions():
                yield
        except torch.OutOfMemoryError as error:
            raise NetsharpError(
                "the GPU is out of memory; use a smaller batch or a smaller network"
            ) from error


@contextmanager
def faithful_convolutions() -> Iterator[None]:
    """cuDNN keeps to repeatable methods, and to the precision chosen for matrix products.

    `cudnn.flags` won't do: it reads the older switches, which raise once a program has used the newer ones.
    """
    cudnn: Any = torch.backends.cudnn
    usual = cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.deterministic, cudnn.benchmark = True, False
    cudnn.allow_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    try:
        yield
    finally:
        cudnn.allow_tf32 = usual[2] == "tf32"
        cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = usual


def engine_for(device: str) -> Engine:
    if device.startswith("cuda"):
        index = torch.device(device).index
        return CudaEngine(torch.device("cuda", torch.cuda.current_device() if index is None else index))
    return Engine(torch.device(device.removeprefix("torch-")))
