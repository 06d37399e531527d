"""Launches kernels through CUDA's driver alone. This is the program that compute-sanitizer runs.

It reads a pickled list of launches, and prints how each ended. A fault ruins the process, so it
stops at the first.
"""

import ctypes
import pickle
import signal
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

from .subject import Array

TIMEOUT = 8  # seconds for a launch, since a mutant can make a tool stall
HIDDEN = 2  # null pointers that Triton's kernels take last, and that the driver ignores for others


class Driver:
    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        self._modules, context = {}, c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self._call("cuCtxSetCurrent", context)

    def _call(self, name, *arguments):
        if status := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with {status}")

    def _allocate(self, nbytes):
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(nbytes))
        return address

    def _arguments(self, subject):
        """No buffer is ever freed, so that none inherits what another held."""
        arguments = []
        for value in subject.arguments.values():
            if isinstance(value, Array):
                arguments.append(self._allocate(value.nbytes))
                if value.below is not None:
                    data = value.contents().tobytes()
                    self._call("cuMemcpyHtoD_v2", arguments[-1], data, c_size_t(len(data)))
            else:
                arguments.append(c_float(value) if isinstance(value, float) else c_int(value))
        return arguments + [c_uint64()] * HIDDEN

    def launch(self, cubin, symbol, subject):
        """Gives the driver's status once the kernel has ended."""
        if cubin not in self._modules:
            self._modules[cubin] = c_void_p()
            self._call("cuModuleLoad", byref(self._modules[cubin]), cubin.encode())
        function, arguments = c_void_p(), self._arguments(subject)
        self._call("cuModuleGetFunction", byref(function), self._modules[cubin], symbol.encode())
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        grid, block = ((*each, 1, 1)[:3] for each in (subject.grid, subject.block))
        launch = function, *grid, *block, subject.shared_bytes, None, pointers
        if subject.cooperative:
            self._call("cuLaunchCooperativeKernel", *launch)
        else:
            self._call("cuLaunchKernel", *launch, None)
        return self._library.cuCtxSynchronize()


if __name__ == "__main__":
    launches, driver = pickle.load(sys.stdin.buffer), Driver()
    for cubin, symbol, subject in launches:
        signal.alarm(TIMEOUT)
        print(f"began {symbol}", flush=True)
        status = driver.launch(cubin, symbol, subject)
        print(f"ended {symbol} {status}", flush=True)
        if status:
            break
    signal.alarm(0)
