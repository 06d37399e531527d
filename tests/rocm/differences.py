"""A pytest plugin: every way in which the shared tests are run differently on an AMD GPU.

Patterns match node ids below tests/. With ASYNCRT_TEST_REQUIRE_ROCM=1, as in CI, a skip fails
unless its reason is listed here.
"""

import functools
import os
import re

import pytest

import asyncrt

# Here, tests marked `isolated` use buffers after a recovery, which on ROCm keeps only host memory.
# So that becomes their default. test_recovery.py, beside this, covers device memory.
IN_HOST_MEMORY = ["(blocking|graphs|isolation|kernels|pipelines)/", "harness/test_inject_fault"]

LEFT_OUT = {
    r"isolation/.*\[.*misaligned": "AMD GPUs allow misaligned accesses",
    r"isolation/.*::test_a_gigabyte_of_pointers": "a recovery loses device memory",
    r"test_docs.py::test_samples_run.*(isolation|faults).md": "their samples keep device memory",
    r"functions/test_(programs|output|mistakes)": "no back end has a part in these",
    r"pipelines/.*::test_perfettos_trace": "needs optional tools, and traces are alike everywhere",
}

EXPECTED_SKIPS = (
    # The test is for the other one of `rocm` and `rocm+isolated`.
    "this device survives",
    "it isolates the device anyway",
    # The machine's own limits.
    "there is only one core",
    "ptrace is not allowed",
    "the GPU's memory cannot be measured",
)


def is_on_rocm(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    return str(chosen.get("target")).startswith("rocm")


def matches(item, patterns):
    name = item.nodeid.removeprefix("tests/")
    return is_on_rocm(item) and any(re.match(pattern, name) for pattern in patterns)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if matches(item, LEFT_OUT)])
    items[:] = [item for item in items if not matches(item, LEFT_OUT)]


@pytest.fixture(autouse=True)
def _host_memory_on_rocm(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("isolated") and matches(request.node, IN_HOST_MEMORY):
            for kind in asyncrt.Device, asyncrt.blocking.Device:
                for name in ("empty", "zeros", "array"):
                    on_host = functools.partialmethod(getattr(kind, name), memory="host")
                    patch.setattr(kind, name, on_host)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.skipped and os.environ.get("ASYNCRT_TEST_REQUIRE_ROCM") == "1":
        reason = str(call.excinfo.value)
        if not reason.startswith(EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"unexpected skip: {reason}"
    return report
