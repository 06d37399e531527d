"""A pytest plugin that spares the tests two costs which have nothing to do with what they check."""

import gc
import os
import sys

# Idle threads of OpenBLAS and OpenMP would spin, for 0.1 s in each process that imports NumPy.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

LARGE_IMPORT = 100  # modules

_frozen_modules = 0


def pytest_runtest_setup():
    """Many tests call `gc.collect`, which would walk through pytest's items and all of PyTorch."""
    global _frozen_modules
    if len(sys.modules) > _frozen_modules + LARGE_IMPORT:
        _frozen_modules = len(sys.modules)
        gc.collect()
        gc.freeze()
