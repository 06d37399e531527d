"""Runs each test that takes `driver` in a process of its own, on each driver and on every loop.

The drivers are the stand-in, which the loader must find before a process starts, and the real one
where there is a GPU. A fault without isolation also ends CUDA for a whole process.
"""

import inspect
import os

import pytest

from asyncrt._backends import may_be_present
from asyncrt._backends.cuda.nvrtc import open_nvrtc
from asyncrt._errors import DeviceUnavailableError

from . import alone, standin


@pytest.fixture(scope="session")
def cuda_headers():
    try:
        folders = open_nvrtc().include_dirs
    except DeviceUnavailableError as error:
        pytest.skip(str(error))
    if not folders:
        pytest.skip("CUDA's headers were not found; install the `cuda` extra")
    return folders[0]


@pytest.fixture(scope="session")
def standin_environment(request, cuda_headers, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    parent = cache.mkdir("cuda-standin") if cache else tmp_path_factory.mktemp("cuda-standin")
    path = [str(standin.build(parent, cuda_headers)), os.environ.get("LD_LIBRARY_PATH")]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, path))}


@pytest.fixture(scope="package")
def runners(request, standin_environment):
    environments = {"standin": standin_environment, "gpu": None}
    runners = {name: alone.Runner(request.config.rootpath, x) for name, x in environments.items()}
    yield runners
    for runner in runners.values():
        runner.stop()


@pytest.fixture(params=["standin", "gpu"] if may_be_present("cuda") else ["standin"])
def driver(request, loop, runners):
    """The driver's name."""
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    given = pyfuncitem.funcargs
    if "driver" not in given:
        return None
    test = inspect.unwrap(pyfuncitem.obj)
    arguments = {name: given[name] for name in inspect.signature(test).parameters}
    job = test.__module__, test.__name__, given["loop"], arguments
    code, output = given["runners"][given["driver"]].run(job)
    if code or output:  # even after a fault, a program ends with no noise
        text = output.decode(errors="replace")
        pytest.fail(f"its process ended with {code}:\n{text}", pytrace=False)
    return True
