"""The processor, and any GPUs that PyTorch finds."""

from dataclasses import dataclass
from enum import IntEnum
from importlib.util import find_spec

from netsharp.backends.devices import check_device
from netsharp.cntk.cntk_py import SETTINGS
from netsharp.options import CPU


class DeviceKind(IntEnum):
    CPU = 0
    GPU = 1


@dataclass(frozen=True)
class DeviceDescriptor:
    name: str = CPU

    def id(self) -> int:
        return int(self.name.partition(":")[2] or 0)

    def type(self) -> DeviceKind:
        return DeviceKind.GPU if self.name.startswith("cuda") else DeviceKind.CPU

    def __repr__(self) -> str:
        return f"GPU[{self.id()}]" if self.type() == DeviceKind.GPU else "CPU"


def cpu() -> DeviceDescriptor:
    return DeviceDescriptor()


def gpu(device_id: int) -> DeviceDescriptor:
    check_device(name := f"cuda:{device_id}")
    return DeviceDescriptor(name)


def all_devices() -> tuple[DeviceDescriptor, ...]:
    if not find_spec("torch"):
        return (cpu(),)
    import torch

    return (*map(gpu, range(torch.cuda.device_count() if torch.cuda.is_available() else 0)), cpu())


def use_default_device() -> DeviceDescriptor:
    return DeviceDescriptor(SETTINGS.device)


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Choose the device for the code that is compiled from now on."""
    SETTINGS.device = new_default_device.name
    return True
