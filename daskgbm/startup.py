"""Starting quickly and small, in the processes that run nothing but daskgbm."""

import gc
import sys
from importlib import import_module


def import_lean() -> None:
    """Import XGBoost without scikit-learn, which it would load for its estimators: a second and 60 MiB."""
    # Imports make many objects and no garbage.
    gc.disable()
    hidden = "sklearn" not in sys.modules
    try:
        if hidden:
            sys.modules["sklearn"] = None  # type: ignore[assignment]
        for name in ("xgboost", "distributed", "pyarrow.parquet"):
            import_module(name)
    finally:
        if hidden:
            del sys.modules["sklearn"]
        gc.freeze()
        gc.enable()
