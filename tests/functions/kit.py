"""Functions for an engine to import, which is quick since this module needs little."""

import os
import time
from pathlib import Path

SOURCE = """
__global__ void add(int* x, int n) { x[threadIdx.x] += n; }
__global__ void poke(int* x) { *x = 1; }
"""
FOUR = {"grid": 1, "block": 4}
ONE = {"grid": 1, "block": 1}
PATIENCE = 30


class Gate:
    """Holds a function until the test opens it. It is two files, so that it can be pickled."""

    def __init__(self, folder, name="gate"):
        self._reached, self._opened = Path(folder, f"{name}.reached"), Path(folder, f"{name}.open")

    def __call__(self, *held):
        self._reached.touch()
        deadline = time.monotonic() + PATIENCE
        while not self._opened.exists():
            assert time.monotonic() < deadline
            time.sleep(0.002)
        return os.getpid()

    def was_reached(self):
        return self._reached.exists()

    def open(self):
        self._opened.touch()


def count_call(path):
    """Returns how many there have been, in any engine."""
    with open(path, "a") as file:
        print(os.getpid(), file=file)
    return len(calls(path))


def calls(path):
    return [*map(int, Path(path).read_text().split())] if Path(path).exists() else []


def on_host(view):
    """The contents of a `memory="host"` buffer."""
    import numpy as np

    return np.from_dlpack(view)


def hold_the_gil(gate, fifo):
    """Until something is written to the pipe."""
    import ctypes

    descriptor = os.open(fifo, os.O_RDWR)
    os.close(os.open(gate._reached, os.O_CREAT))
    ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)
    os.close(descriptor)


def crash():
    import ctypes

    ctypes.memset(0, 1, 1)


def fail(error):
    raise error
