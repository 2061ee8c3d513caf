"""Where PyTorch works. All that only a GPU needs is here: its memory, its queue, and CUDA graphs."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from netsharp.backends.pytorch.cudnn import faithful_convolutions
from netsharp.errors import NetsharpError

_SHARE_FOR_DATA = 0.5
"""Of the free memory. The rest is for the network."""
_MOST_GRAPHS = 8
_preparing = threading.Lock()
"""A process may capture one graph at a time, and a warm-up that waits for the whole device would spoil it."""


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
        """Whatever modes the caller is in. Buffers made in inference mode could not be written after it."""
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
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
        # What earlier fits gave back, PyTorch keeps, and the driver counts as taken.
        kept = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return size <= _SHARE_FOR_DATA * (torch.cuda.mem_get_info(self.device)[0] + kept)

    def uploaded(self, tensor: torch.Tensor) -> torch.Tensor:
        """The copy is queued, so the processor gathers the next rows while the GPU works."""
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def repeat(self, key: Hashable, work: Callable[[], None]) -> None:
        """The first time is the warm-up that capturing needs. The second is captured, and then replayed."""
        if key not in self._graphs:
            self._warm_up(work)
            if len(self._graphs) < _MOST_GRAPHS:
                self._graphs[key] = None
            return
        if (graph := self._graphs[key]) is None:
            graph = self._graphs[key] = self._captured(work)
        graph.replay()

    def _warm_up(self, work: Callable[[], None]) -> None:
        main = torch.cuda.current_stream()
        with _preparing:
            self._side.wait_stream(main)
            try:
                with torch.cuda.stream(self._side):
                    work()
            finally:  # after Ctrl-C too, or the state would be read while it changes
                main.wait_stream(self._side)

    def _captured(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph:
        with _preparing:
            gc.collect()  # an old runner's graphs would spoil the capture if they were freed during it
            graph = torch.cuda.CUDAGraph()
            # Graphs can share memory because none leaves a result in it. Other threads may use the GPU.
            with torch.cuda.graph(graph, self._pool, self._side, "thread_local"):
                work()
        return graph

    def keep_pace(self) -> None:
        before, self._last = self._last, torch.cuda.current_stream().record_event()
        if before is not None:
            before.synchronize()

    @contextmanager
    def working(self) -> Iterator[None]:
        with _explained(), super().working(), torch.cuda.device(self.device), faithful_convolutions():
            yield


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise NetsharpError("the GPU is out of memory; use a smaller batch or a smaller network") from error
    except torch.AcceleratorError as error:
        cause = str(error).partition("\n")[0]
        raise NetsharpError(
            f"the GPU failed ({cause}); see if `nvidia-smi` shows it full or busy, or use the device cpu"
        ) from error


def engine_for(device: str) -> Engine:
    if device.startswith("cuda"):
        index = torch.device(device).index
        with _explained():
            return CudaEngine(torch.device("cuda", torch.cuda.current_device() if index is None else index))
    return Engine(torch.device(device.removeprefix("torch-")))
