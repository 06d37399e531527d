"""The kernels and the helpers of the sections that run on any device."""

import contextlib
import logging

import asyncrt

SOURCE = """
__global__ void increment(int* x) { x[0] += 1; }

__global__ void fail_if(int* x, int fails) {
    assert(!fails);
    x[0] = 1;
}

__device__ void wait_for(asyncrt::signal gate) {
    auto start = asyncrt::now();
    while (gate.value() < 1 && asyncrt::now() - start < 10000000000ll && !asyncrt::cancelled())
        asyncrt::sleep(20000);
}

// Holds its queue until the gate opens or the launch is cancelled, for ten seconds at most.
__global__ void hold(asyncrt::signal gate) { wait_for(gate); }

__global__ void hold_then_store(asyncrt::signal gate, int* x, int* target) {
    wait_for(gate);
    *(volatile int*)target = x[0];
}
"""
ONE = {"grid": 1, "block": 1}


def open_device(settings):
    return asyncrt.open_device(settings.device, isolated=settings.isolated, echo=False)


def subject_name(settings):
    return "asyncrt isolated" if settings.isolated else "asyncrt"


async def expect_error(operation, kind):
    try:
        await operation
    except kind:
        return
    raise AssertionError(f"{operation!r} did not raise {kind.__name__}")


@contextlib.contextmanager
def unlogged():
    """For failures that are detached on purpose."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
