"""Importing the heavy dependencies in less time and memory, in processes that run nothing but daskgbm."""

import gc
import sys
from importlib import import_module


def import_lean() -> None:
    """Import XGBoost, Dask and Arrow, without scikit-learn and without garbage collection.

    XGBoost would import scikit-learn for its estimators, which takes a second and 60 MiB. scikit-learn itself can
    still be imported afterward.
    """
    # Imports create many objects and no garbage. Freezing them at the end spares later collections too.
    gc.disable()
    hide_sklearn = "sklearn" not in sys.modules
    try:
        if hide_sklearn:
            # With this entry, importing the module raises ImportError.
            sys.modules["sklearn"] = None  # type: ignore[assignment]
        for name in ("xgboost", "distributed", "pyarrow.parquet"):
            import_module(name)
    finally:
        if hide_sklearn:
            del sys.modules["sklearn"]
        gc.freeze()
        gc.enable()
