"""Getting a device by name, and testing whether this process can use a GPU. CuPy is imported only for a GPU."""

import os

from daskgbm.devices.cpu import Device


def get_device(name: str) -> Device:
    """Return the device named ``"cpu"`` or ``"cuda"``."""
    if name == "cpu":
        return Device()
    from daskgbm.devices.cuda import Cuda

    return Cuda()


def gpu_problem() -> str | None:
    """Return why this process cannot train on a GPU, or ``None`` if a trial round succeeds."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"

    try:
        from daskgbm.devices.cuda import try_boosting

        try_boosting()
    except ModuleNotFoundError as error:
        return f"{error.name}, of the cuda12 and cuda13 extras, is not installed"
    except Exception as error:  # CuPy, the CUDA driver and XGBoost each fail in their own way.
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
