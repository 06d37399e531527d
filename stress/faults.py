"""Faults, kills, timeouts and cancellations at random moments.

Isolated devices take turns: one that locates faults, one with a standby, and on CUDA one with both.
"""

import contextlib
import itertools

import anyio
import numpy as np

import asyncrt

from . import processes
from .common import PATIENCE, Trial, main, outcome, require
from .kernels import FAULTS, ONE, load_culprit, load_kernels

LAUNCHES = 24
MOMENT = 0.004  # seconds: about as long as a round's launches take
DATA = np.arange(1 << 19, dtype="i4")  # large enough to be read in pieces
Errors = tuple[type[Exception], ...]


class Subject:
    """An open device, and what every round on it uses."""

    async def open(self, stack: contextlib.AsyncExitStack, trial: Trial, **options: bool) -> None:
        device = self.device = await stack.enter_async_context(
            trial.open_device(isolated=True, **options)
        )
        backend, self.has_standby = device.info.backend, options.get("standby", False)
        self.locates = backend == "cpu" or (backend == "cuda" and options["locate_faults"])
        self.kernels = await load_kernels(device)
        self.kernels["illegal"] = await load_culprit(device, "illegal")
        kept = "host" if backend == "rocm" else "device"  # through a recovery
        self.original = await device.array(DATA, memory=kept, readonly=True)
        self.first, self.second = [await device.array(0 * DATA, memory=kept) for _ in range(2)]
        self.marks = await device.empty((LAUNCHES, 1), "i4", memory=kept)

    async def settle(self) -> None:
        await self.device.queue.fill(self.marks, 0)
        while self.has_standby and not self.device.statistics().standby_ready:
            await anyio.sleep(0.005)


class Round:
    """Launches that each add 1 to a mark of their own, and one mishap among them.

    Each mishap returns the errors that it may cause. Some launches claim to be idempotent, so that
    their marks count their runs.
    """

    def __init__(self, trial: Trial, subject: Subject, others: set[int]) -> None:
        self.others = others  # engines of devices that are not the trial's
        self.chance, self.tally, self.subject = trial.chance, trial.tally, subject
        self.queues = [subject.device.create_queue() for _ in range(self.chance.randrange(1, 4))]
        self.launches: list[asyncrt.Launch] = []
        self.doomed: dict[asyncrt.Launch, type[Exception]] = {}
        self.idempotent: set[asyncrt.Launch] = set()
        self.innocent: set[asyncrt.Launch] = set()

    def launch(self, name: str, *args: object, timeout: float | None = None) -> asyncrt.Launch:
        kernel, mark = self.subject.kernels[name], self.subject.marks[len(self.launches)]
        queue, idempotent = self.chance.choice(self.queues), self.chance.random() < 0.4
        launch = queue.launch(kernel, mark, *args, **ONE, timeout=timeout, idempotent=idempotent)
        self.launches.append(launch)
        self.idempotent |= {launch} if idempotent else set()
        return launch

    def launch_some(self) -> None:
        for _ in range(self.chance.randrange(1, LAUNCHES // 2)):
            name, *args = self.chance.choice(
                [
                    ("linger", 0),
                    ("linger", 500_000),
                    ("loiter", 2_000_000),
                    ("require", 1),
                    ("ask", 1),
                ]
            )
            self.innocent.add(self.launch(name, *args))

    async def pause(self, longest: float = MOMENT) -> None:
        await anyio.sleep(self.chance.uniform(0, longest))

    async def fault(self) -> Errors:
        name = self.chance.choice(["bad_address", "illegal", "trap"])
        self.doomed[self.launch(name)] = FAULTS[name]
        return FAULTS[name], asyncrt.KernelAbortedError

    async def kill(self) -> Errors:
        for longest in [MOMENT, 0.2, 0.2][: self.chance.randrange(1, 4)]:  # later: in a recovery
            await self.pause(longest)
            engines = sorted(processes.engines() - self.others)
            processes.kill(victims := {each for each in engines if self.chance.random() < 0.7})
            while any(map(processes.is_running, victims)):
                await anyio.sleep(0.001)
        return (asyncrt.KernelAbortedError,)

    def _slow(self, timeout: float | None, error: type[Exception]) -> asyncrt.Launch:
        """Endless, or else in a race with whatever is to stop it."""
        if self.chance.random() < 0.5:
            return self.launch("linger", int(self.chance.uniform(0, MOMENT) * 1e9), timeout=timeout)
        self.doomed[launch := self.launch("linger", PATIENCE * 10**9 // 2, timeout=timeout)] = error
        return launch

    async def timeout(self) -> Errors:
        self._slow(self.chance.uniform(MOMENT / 10, MOMENT), asyncrt.KernelTimeoutError)
        return asyncrt.KernelTimeoutError, asyncrt.KernelAbortedError

    async def forced_cancel(self) -> Errors:
        launch = self._slow(None, asyncrt.OperationCancelledError)
        await self.pause()
        launch.cancel(force=True)
        return asyncrt.OperationCancelledError, asyncrt.KernelAbortedError

    async def cancel(self) -> Errors:
        await self.pause(MOMENT / 4)
        for launch in self.chance.choices(self.launches, k=4):
            launch.cancel()
            self.innocent.discard(launch)
        return (asyncrt.OperationCancelledError,)

    async def check(self, possible: Errors) -> int:
        """Returns how many launches failed."""
        errors = [await outcome(launch) for launch in self.launches]
        marks = await self.queues[0].read(self.subject.marks[: len(errors)])
        for launch, error, mark in zip(self.launches, errors, marks[:, 0], strict=True):
            require(mark <= 1 or launch in self.idempotent, f"{launch!r} ran {mark} times")
            require(error or mark >= 1, f"{launch!r} is a false success")
            require(not error or type(error) in possible, f"{launch!r} raised {error!r}")
            expected = self.doomed.get(launch, type(error))
            require(type(error) is expected, f"{launch!r} raised {error!r}, not {expected}")
            if launch in self.innocent and launch in self.idempotent:
                require(not error, f"{launch!r} is idempotent and innocent, but raised {error!r}")
            if self.subject.locates and isinstance(error, asyncrt.HardwareFaultError):
                require(launch in self.doomed, f"{launch!r} is innocent, but raised {error!r}")
                require(error.line, f"{error!r} has no line: {vars(error)}")
            self.tally["lines found"] += bool(getattr(error, "line", None))
            self.tally["second runs"] += int(mark > 1)
        return sum(map(bool, errors))


MISHAPS = [Round.fault, Round.kill, Round.timeout, Round.forced_cancel, Round.cancel]


async def play(trial: Trial, subject: Subject, others: set[int]) -> None:
    device, first, second = subject.device, subject.first, subject.second
    await device.queue.fill(subject.marks, 0)
    (round_ := Round(trial, subject, others)).launch_some()
    device.queue.copy(second, subject.original)
    device.queue.fill(first, 0)
    device.queue.copy(first, second)
    device.queue.fill(second, 0)
    read = device.queue.read(first)
    mishap = trial.chance.choice(MISHAPS)
    possible = await mishap(round_)
    round_.launch_some()
    trial.tally["failed launches"] += await round_.check(possible)
    require((await read == DATA).all(), "a copy went wrong")
    for queue in round_.queues:
        await queue.aclose()
    await device.synchronize()
    trial.tally[f"{mishap.__name__.replace('_', ' ')}s"] += 1


async def run(trial: Trial) -> None:
    others, subjects = processes.engines(), [Subject(), Subject()]
    async with contextlib.AsyncExitStack() as stack:
        await subjects[0].open(stack, trial, locate_faults=True)
        await subjects[1].open(stack, trial, locate_faults=False, standby=True)
        if subjects[0].device.info.backend == "cuda":
            subjects.append(Subject())
            await subjects[2].open(stack, trial, locate_faults=True, standby=True)
        engines = sum(1 + each.has_standby for each in subjects)
        # Two rounds each, so that the second may find the standby starting.
        for subject in itertools.cycle(each for each in subjects for _ in range(2)):
            with anyio.fail_after(PATIENCE):
                await play(trial, subject, others)
                for each in subjects if trial.measures_after() else ():
                    await each.settle()
                while trial.measures_after() and len(processes.engines() - others) != engines:
                    await anyio.sleep(0.005)
            trial.tally["recoveries"] = sum(x.device.statistics().recoveries for x in subjects)
            if not trial.goes_on():
                return


if __name__ == "__main__":
    main(run, __doc__, 1000)
