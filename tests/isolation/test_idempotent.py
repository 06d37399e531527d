"""A launch with `idempotent=True` runs again if a recovery interrupts it, unless it is to blame."""

import anyio
import pytest

import asyncrt
from stress import processes
from stress.common import outcome
from stress.kernels import ONE

from .helpers import until

pytestmark = pytest.mark.isolated

SOURCE = """
// `runs` counts its starts, which a kernel that really is idempotent would not.
__global__ void patient(asyncrt::signal runs, asyncrt::signal gate, int* x) {
    printf("started\\n");
    runs.add(1);
    gate.wait(1);
    *x = 7;
}
__global__ void poke(int* x) { *(volatile int*)x = 1; }
__global__ void brief(asyncrt::signal runs, int* x) {
    runs.add(1);
    if (runs.value() == 1) asyncrt::sleep(20'000'000'000);
    *x = 7;
}
__global__ void ask(int* x) { *x = asyncrt::hostcall<int>("answer"); }
__global__ void endless() { asyncrt::sleep(20'000'000'000); }
"""


async def start(device, module, x, kernel="patient", idempotent=True, **options):
    """On a queue of its own. Returns the launch, its count of runs, and its gate."""
    runs, gate = device.create_signal(), device.create_signal()
    args = (runs, gate, x) if kernel == "patient" else (runs, x)
    queue = device.create_queue()
    launch = queue.launch(module[kernel], *args, **ONE, idempotent=idempotent, **options)
    await runs.reaches(1)
    return launch, runs, gate


@pytest.mark.options(echo=False)
@pytest.mark.parametrize("cause", ["fault", "timeout", "kill"])
async def test_innocents_notice_nothing(open_device, engines, cause):
    async with open_device() as device:
        module, x = await device.compile(SOURCE), await device.zeros((3, 1), "i4")
        faults, started = device.faults(), [await start(device, module, row) for row in x]
        behind = device.queue.read(x, after=[launch for launch, _, _ in started])
        if cause == "kill":
            processes.kill(engines())
            await until(lambda: device.statistics().recoveries)
        else:
            other = device.create_queue()
            culprit = (
                other.launch(module["poke"], None, **ONE)
                if cause == "fault"
                else other.launch(module["endless"], **ONE, timeout=0.05, idempotent=True)
            )
            assert isinstance(await outcome(culprit), asyncrt.KernelError)
            assert (await anext(faults)).kernel == culprit.kernel.name
        for _, _, gate in started:
            gate.set(1)
        assert (await behind).tolist() == [[7]] * 3
        assert [(runs.value, launch.output) for launch, runs, _ in started] == [
            (2, "started\n")
        ] * 3
        statistics = device.statistics()
        assert (statistics.recoveries, statistics.failed) == (1, cause != "kill")


@pytest.mark.options(locate_faults=False, echo=False)
async def test_among_suspects_the_culprit_is_found(device):
    module, x = await device.compile(SOURCE), await device.zeros((3, 1), "i4")
    innocents = [(await start(device, module, row, "brief"))[0] for row in x]
    error = await outcome(device.queue.launch(module["poke"], None, **ONE, idempotent=True))
    assert (type(error), error.suspects) == (asyncrt.MemoryFaultError, ["poke"])
    assert (await device.queue.read(x, after=innocents)).tolist() == [[7]] * 3
    assert device.statistics().recoveries <= 2


@pytest.mark.loops("trio")
@pytest.mark.devices("cpu")
async def test_a_kernel_that_ends_the_process_does_not_run_without_end(device):
    module = await device.compile("#include <unistd.h>\n__global__ void quit() { _exit(3); }")
    for round_ in range(1, 4):  # more deaths in a row than would lose an idle device
        error = await outcome(device.queue.launch(module["quit"], **ONE, idempotent=True))
        assert type(error) is asyncrt.KernelAbortedError and "status 3" in str(error)
        assert device.statistics().recoveries == 5 * round_
    assert not device.lost


@pytest.mark.loops("trio")
@pytest.mark.devices("cpu")
@pytest.mark.options(echo=False, standby=True)
async def test_a_bystander_of_fault_after_fault_gives_up(device):
    module, x = await device.compile(SOURCE), await device.zeros(1, "i4")
    launch, runs, _ = await start(device, module, x)
    for count in range(1, 22):
        await runs.reaches(count)
        await outcome(device.queue.launch(module["poke"], None, **ONE))
    assert (type(await outcome(launch)), runs.value) == (asyncrt.KernelAbortedError, 21)


@pytest.mark.loops("trio")
@pytest.mark.options(echo=False)
async def test_those_that_cannot_start_over_do_not(device):
    module, x = await device.compile(SOURCE), await device.zeros((3, 1), "i4")
    stateful = await device.compile(
        f"__device__ int state;\n__global__ void change() {{ state++; }}\n{SOURCE}"
    )
    started = [
        await start(device, module, x[0], "brief", idempotent=False),
        await start(device, stateful, x[1], "brief"),
        await start(device, module, x[2], "brief"),
    ]
    started[2][0].cancel()
    await outcome(device.queue.launch(module["endless"], **ONE, timeout=0.05))
    for launch, runs, _ in started:
        assert (type(await outcome(launch)), runs.value) == (asyncrt.KernelAbortedError, 1)
    assert "__device__ variables" in (await outcome(started[1][0])).__notes__[0]


async def test_a_hostcall_of_the_first_run_answers_nothing_in_the_second(device):
    calls, asked = [], anyio.Event()

    async def answer():
        calls.append(len(calls))
        asked.set()
        if len(calls) == 1:
            with anyio.CancelScope(shield=True):
                await until(lambda: len(calls) == 2)
            return 1
        await anyio.sleep(0.05)
        return 2

    module, x = (
        await device.compile(SOURCE, hostcalls={"answer": answer}),
        await device.zeros(1, "i4"),
    )
    launch = device.create_queue().launch(module["ask"], x, **ONE, idempotent=True)
    await asked.wait()
    await outcome(device.queue.launch(module["endless"], **ONE, timeout=0.05))
    assert await device.queue.read(x, after=launch) == [2]


async def test_the_promise_is_a_flag(device):
    module = await device.compile(SOURCE)
    with pytest.raises(asyncrt.ArgumentError, match="idempotent is True or False"):
        device.queue.launch(module["endless"], **ONE, idempotent="no")
