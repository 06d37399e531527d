"""A kernel with a small launch."""

from typing import NamedTuple

import numpy as np


class Array(NamedTuple):
    """It holds seeded whole numbers below `below`. If that is `None`, nothing has written it."""

    dtype: str
    length: int
    below: int | None = 100

    @property
    def nbytes(self):
        return np.dtype(self.dtype).itemsize * self.length

    def contents(self):
        return (
            np.random.RandomState(self.length)
            .randint(0, self.below, self.length)
            .astype(self.dtype)
        )


def zeros(dtype, length):
    return Array(dtype, length, below=1)


def empty(dtype, length):
    return Array(dtype, length, below=None)


class Subject(NamedTuple):
    """`arguments` has an `Array`, an `int` or a `float` for each parameter's name."""

    name: str
    source: str
    arguments: dict
    grid: tuple[int, ...]
    block: tuple[int, ...] = ()  # Triton chooses its own
    shared_bytes: int = 0
    cooperative: bool = False

    @property
    def is_triton(self):
        return "@triton.jit" in self.source
