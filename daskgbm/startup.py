"""Starting in less time and memory, for processes that run nothing but daskgbm."""

import ctypes
import gc
import sys
from importlib import import_module

#: The number of glibc's ``M_ARENA_MAX`` setting.
_ARENA_MAX = -8


def use_one_malloc_arena() -> None:
    """Make all threads of a driver share one arena, because glibc cannot trim what another thread's arena has freed."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_ARENA_MAX, 1)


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
