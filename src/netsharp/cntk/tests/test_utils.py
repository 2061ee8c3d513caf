"""The call that starts each of CNTK's tutorials."""

import os

from netsharp.cntk.device import cpu, gpu, try_set_default_device


def set_device_from_pytest_env() -> None:
    """Use the device that the environment variable TEST_DEVICE names, if it is set."""
    if name := os.environ.get("TEST_DEVICE"):
        try_set_default_device(cpu() if name == "cpu" else gpu(0))
