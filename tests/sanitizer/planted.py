"""Kernels with planted mistakes, on a sanitized CPU device that one file's tests share.

A kernel's line is named by the comment at its end.
"""

from pathlib import Path

import pytest

import asyncrt
import asyncrt.blocking


class Planted:
    def __init__(self, device, path, module):
        self.device, self.path, self.module = device, path, module

    def run(self, kernel, *args, grid=1, **options):
        shape = {"grid": grid} if self.path.suffix == ".py" else {"grid": grid, "block": 1}
        self.device.queue.launch(self.module[kernel], *args, **shape | options).result()

    def fails(self, kind, at, kernel, *args, **options):
        with pytest.raises(asyncrt.KernelError) as caught:
            self.run(kernel, *args, **options)
        error = caught.value
        assert type(error) is kind, error
        lines = {error.line, error.other.line} if kind is asyncrt.DataRaceError else {error.line}
        assert (error.file, lines) == (str(self.path), {*map(self.line, at.split())}), error
        assert self.device.statistics().recoveries == 0
        return error

    def line(self, name):
        comments = tuple(f"  {sign} {name.replace('-', ' ')}" for sign in ("//", "#"))
        lines = enumerate(self.path.read_text().splitlines(), 1)
        (number,) = (number for number, text in lines if text.endswith(comments))
        return number

    def ints(self, count):
        return self.device.zeros(count, "i4")

    def read(self, buffer):
        return self.device.queue.read(buffer).result().tolist()


def planted(name):
    @pytest.fixture(scope="module")
    def kernels():
        path = Path(__file__).with_name(name)
        with asyncrt.blocking.open_device("cpu", sanitize=True, timeout=30, echo=False) as device:
            try:
                module = device.compile(path)
            except asyncrt.DeviceUnavailableError as error:
                pytest.skip(str(error))
            yield Planted(device, path, module)

    return kernels
