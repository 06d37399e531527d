"""Machines that are set up otherwise than ours, as the stand-in imitates them."""

import contextlib
import logging
import os
import traceback

import pytest

import asyncrt
from asyncrt import blocking
from asyncrt._harness.engines import WarmEngines

from ..isolation.test_exiting import fork
from ..isolation.test_small_addresses import narrow_environment
from ..libraries.kit import python_path
from . import toy_library as toy
from .standin import KERNELS
from .test_dispatch import on_the_standin
from .test_faults import ONE, error_of, fault_between_two_launches
from .test_unavailable import assert_refused, output

pytestmark = pytest.mark.loops("trio")
PROHIBITED, EXCLUSIVE = "2", "3"
RECOVER = """
from asyncrt import MemoryFaultError, blocking
from tests.cuda.standin import KERNELS

with blocking.open_device("cuda", isolated=True) as device:
    store, x = device.compile(KERNELS)["store"], device.array([5], "i4")
    try:
        device.queue.launch(store, None, 0, grid=1, block=1).result()
    except MemoryFaultError:
        print(x.address < 1 << 39, device.queue.read(x).result())
"""


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []
        logging.getLogger("asyncrt").addHandler(self)
        logging.getLogger("asyncrt").setLevel(logging.INFO)

    def emit(self, record):
        self.lines.append(f"{record.levelname} {record.getMessage()}")

    @property
    def warnings(self):
        return [line for line in self.lines if line.startswith("WARNING")]


@pytest.mark.parametrize(
    ("setting", "phrases"),
    [
        ({"STANDIN_WSL": "1"}, ["another address", "WSL2", "native Linux", "ASYNCRT_DEVICE=cpu"]),
        ({"STANDIN_COMPUTE_MODE": PROHIBITED}, ["Prohibited", "--compute-mode=DEFAULT"]),
    ],
    ids=["wsl", "prohibited"],
)
def test_a_gpu_that_cannot_be_used_says_why_and_is_not_listed(
    standin_environment, setting, phrases
):
    environment = standin_environment | setting
    assert_refused(environment, *phrases)
    listing = "import asyncrt; print([each.backend for each in asyncrt.devices()])"
    assert "cuda" not in output(environment, "-c", listing)


def test_info_names_what_limits_isolation(standin_environment):
    environment = standin_environment | {"STANDIN_MPS": "1", "STANDIN_WATCHDOG": "1"}
    report = output(environment, "-m", "asyncrt", "info")
    assert "under MPS, a fault in any client" in report and "watchdog" in report


def test_an_isolated_gpu_recovers_with_39_bit_addresses(standin_environment, tmp_path):
    environment = standin_environment | narrow_environment(tmp_path, 39)
    environment["PYTHONPATH"] = python_path()
    assert output(environment, "-c", RECOVER) == "True [5]\n"


@on_the_standin
async def test_in_exclusive_mode_engines_take_turns(driver, tmp_path):
    os.environ.update(STANDIN_COMPUTE_MODE=EXCLUSIVE, STANDIN_FOLDER=str(tmp_path))
    log = Log()
    async with asyncrt.open_device("cuda", isolated=True, standby=True) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        await (await fault_between_two_launches(device, module, counter, "address"))
        assert await device.queue.read(counter) == [2]
        assert not device.statistics().standby_ready
        assert not (tmp_path / "refusals").exists()
        (warning,) = log.warnings
        assert "has no standby: in exclusive compute mode" in warning

        with pytest.raises(BufferError, match="exclusive compute mode"):
            counter.__dlpack__()
        for isolated in False, True:
            with pytest.raises(asyncrt.DeviceUnavailableError, match="exclusive compute") as caught:
                await asyncrt.open_device("cuda", isolated=isolated)
            assert caught.type is asyncrt.DeviceUnavailableError


@on_the_standin
async def test_in_exclusive_mode_the_plugin_keeps_no_idle_engine(driver, tmp_path):
    os.environ.update(STANDIN_COMPUTE_MODE=EXCLUSIVE, STANDIN_FOLDER=str(tmp_path))
    with contextlib.closing(WarmEngines()) as engines:
        for profile in False, True:
            device = await engines.open_device("cuda", isolated=True, profile=profile)
            await device.aclose()
    assert not (tmp_path / "refusals").exists()


@on_the_standin
async def test_under_mps_isolation_warns_and_a_recovery_outlasts_the_servers(driver, tmp_path):
    os.environ.update(STANDIN_MPS="1", STANDIN_FOLDER=str(tmp_path))
    log = Log()
    async with asyncrt.open_device("cuda", isolated=True, standby=True) as device:
        isolation, standby = log.warnings
        assert "not fully isolated: under MPS" in isolation
        assert "no standby: under MPS" in standby
        module, counter = await device.compile(KERNELS), await device.array([5], "i4")
        (refusals := tmp_path / "not ready").write_bytes(bytes(6))  # more than a recovery's tries
        fault = await error_of(device.queue.launch(module["store"], None, 0, **ONE))
        assert "may be another process's" in str(fault)
        assert await device.queue.read(counter) == [5]
        assert refusals.read_bytes() == b""
    refusals.write_bytes(bytes(1))
    with pytest.raises(asyncrt.DeviceUnavailableError, match="MPS takes no new client"):
        await asyncrt.open_device("cuda")


@on_the_standin
async def test_a_watchdog_is_logged_and_survived(driver):
    os.environ.update(STANDIN_WATCHDOG="1", STANDIN_TRAP_CODE="702")
    log = Log()
    async with asyncrt.open_device("cuda", isolated=True, locate_faults=False) as device:
        assert any(line.startswith("INFO") and "watchdog" in line for line in log.lines)
        module, counter = await device.compile(KERNELS), await device.array([5], "i4")
        fault = await error_of(device.queue.launch(module["trap"], **ONE))
        assert (type(fault), fault.code) == (asyncrt.HardwareFaultError, 702)
        assert "the display's watchdog; use shorter launches" in str(fault)
        assert await device.queue.read(counter) == [5]
    assert log.warnings == []


def use_in_a_fork(device, count, array):
    for attempt in (
        lambda: count(array, **ONE),
        lambda: device.queue.launch(count, array, **ONE),
        lambda: device.from_dlpack(array),
    ):
        with pytest.raises(asyncrt.ClosedError, match='"spawn"'):
            attempt()
    with pytest.raises(asyncrt.DeviceUnavailableError, match=r'in a fork.*"spawn"'):
        blocking.open_device("cuda")
    with blocking.open_device("cuda", isolated=True) as own:  # whose engine is no such fork
        buffer = own.array([7])
        assert own.queue.read(buffer).result() == [7]
        with pytest.raises(BufferError, match='"spawn"'):
            buffer.__dlpack__()


async def test_a_fork_of_a_process_that_has_used_cuda_is_told_to_spawn(driver):
    with blocking.open_device("cuda") as device:
        count, array = device.compile(KERNELS)["count"], toy.FastArray.of([0], "i4")
        for _ in range(2):  # after which C alone would make the call
            count(array, **ONE)
        if not (child := fork()):
            try:
                use_in_a_fork(device, count, array)
            except BaseException:
                traceback.print_exc()  # any output fails the test
            os._exit(0)
        assert os.waitpid(child, 0) == (child, 0)
        assert array.tolist() == [2]
