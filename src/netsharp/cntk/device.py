"""There is one device, the processor."""

from dataclasses import dataclass
from enum import IntEnum

from netsharp.cntk.mistakes import refuse


class DeviceKind(IntEnum):
    CPU = 0
    GPU = 1


@dataclass(frozen=True)
class DeviceDescriptor:
    def id(self) -> int:
        return 0

    def type(self) -> DeviceKind:
        return DeviceKind.CPU

    def __repr__(self) -> str:
        return "CPU"


def cpu() -> DeviceDescriptor:
    return DeviceDescriptor()


def gpu(device_id: int) -> DeviceDescriptor:
    refuse("a GPU", "use C.cpu()")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    return (cpu(),)


def use_default_device() -> DeviceDescriptor:
    return cpu()


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    return new_default_device == cpu()
