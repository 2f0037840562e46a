"""Which devices this process can use. CuPy is imported only for a GPU."""

import os

from daskgbm.devices.cpu import Device


def get_device(name: str) -> Device:
    if name == "cpu":
        return Device()
    from daskgbm.devices.cuda import Cuda

    return Cuda()


def gpu_problem() -> str | None:
    """Why this process cannot train on a GPU, or ``None`` if a real trial succeeds."""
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
