"""Planning is plain arithmetic, so it needs neither Dask nor XGBoost."""

import subprocess
import sys

IMPORT_ALL_OF_PLANNING = """
import importlib, pkgutil, sys
import daskgbm.planning

for module in pkgutil.iter_modules(daskgbm.planning.__path__, "daskgbm.planning."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_planning_imports_neither_dask_nor_xgboost():
    modules = set(subprocess.check_output([sys.executable, "-c", IMPORT_ALL_OF_PLANNING], text=True).split())
    assert "daskgbm.planning.planner" in modules
    assert not modules & {"dask", "distributed", "xgboost"}
