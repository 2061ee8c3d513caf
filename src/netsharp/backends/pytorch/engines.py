"""Engines, which hold all that differs on a GPU: its memory, its queue, CUDA graphs and cuDNN's settings."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import torch

from netsharp.errors import NetsharpError

_SHARE_FOR_DATA = 0.5
"""The share of the free memory that data may take. The rest is for the network."""
_MOST_GRAPHS = 8
_preparing = threading.Lock()
"""A process may capture one graph at a time, and a warm-up that waits for the whole device would spoil it."""

_cudnn_lock, _cudnn_undo = threading.Lock(), ExitStack()
_cudnn_users = 0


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
        """Does work that reads and writes the same memory whenever it has the same key."""
        work()

    def keep_pace(self) -> None:
        """Waits until little work is queued, so that progress is true and Ctrl-C is prompt."""

    @contextmanager
    def working(self) -> Iterator[None]:
        """Sets the caller's modes aside. Buffers made in inference mode could not be written after it."""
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
        """Queues a copy to the GPU, so that the processor gathers the next rows while the GPU works."""
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def repeat(self, key: Hashable, work: Callable[[], None]) -> None:
        """Runs the work once as a warm-up, captures it the second time, and from then on replays it."""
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


def check_gpu(name: str) -> None:
    """Refuses a CUDA device that this machine lacks, and says what it would take."""
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise NetsharpError(
            f"the device {name} needs a build of PyTorch with CUDA, but {torch.__version__} has none; "
            "install one from pytorch.org/get-started, or use the device cpu"
        )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        raise NetsharpError(
            "PyTorch finds no GPU; install NVIDIA's driver (`nvidia-smi` should list the GPU) and check "
            "CUDA_VISIBLE_DEVICES, or use the device cpu"
        )
    if (torch.device(name).index or 0) >= count:
        raise NetsharpError(f"there is no device {name}; this machine's last GPU is cuda:{count - 1}")


def engine_for(device: str) -> Engine:
    if device.startswith("cuda"):
        index = torch.device(device).index
        with _explained():
            return CudaEngine(torch.device("cuda", torch.cuda.current_device() if index is None else index))
    return Engine(torch.device(device.removeprefix("torch-")))


@contextmanager
def faithful_convolutions() -> Iterator[None]:
    """Keeps cuDNN to repeatable methods, and to the precision chosen for matrix products.

    Those settings belong to the whole process. So the first thread to enter changes them, and the last to
    leave puts them back.
    """
    global _cudnn_users
    with _cudnn_lock:
        if not _cudnn_users:
            _borrow()
        _cudnn_users += 1
    try:
        yield
    finally:
        with _cudnn_lock:
            _cudnn_users -= 1
            if not _cudnn_users:
                _cudnn_undo.close()


def _borrow() -> None:
    """Changes the settings. `cudnn.flags` reads older switches, which raise once the newer have been used."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    _set(cudnn, "deterministic", True, cudnn.deterministic)
    _set(cudnn, "benchmark", False, cudnn.benchmark)
    # A precision follows the wider one until it is set. So the narrower is set only if it doesn't follow.
    wanted = "tf32" if backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    if cudnn.conv.fp32_precision != wanted:
        follows = cudnn.fp32_precision == backends.fp32_precision
        _set(cudnn, "fp32_precision", wanted, "none" if follows else cudnn.fp32_precision)
    if cudnn.conv.fp32_precision != wanted:
        _set(cudnn.conv, "fp32_precision", wanted, cudnn.conv.fp32_precision)


def _set(owner: Any, name: str, value: object, usual: object) -> None:
    setattr(owner, name, value)
    _cudnn_undo.callback(setattr, owner, name, usual)
