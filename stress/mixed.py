"""Operations of every kind, from tasks that each check their own buffers against a model."""

import contextlib
import itertools
import random
from typing import Any

import anyio
import numpy as np

import asyncrt

from .common import PATIENCE, Trial, main, outcome, require
from .kernels import ONE, load_kernels
from .scenarios import SCENARIOS

TASKS = 8
SIZE = 16
# Bursts of one take the spinning path. The longest overflow a ring into the backlog.
BURSTS = [1, 1, 1, 1, 2, 3, 8, 30, 100, 700]


class Actor:
    """Each step submits work, and updates `value`: what every element of `x` will then hold."""

    def __init__(
        self, device: asyncrt.Device, kernels: dict[str, asyncrt.Kernel], seed: float
    ) -> None:
        self.device, self.kernels, self.chance = device, kernels, random.Random(seed)
        self.queue, self.side = device.create_queue(), device.create_queue()
        self.gate = device.create_signal()
        self.value = 0
        self.promises: list[tuple[asyncrt.Operation[Any], object]] = []

    async def replace_buffers(self) -> None:
        memory = self.chance.choice(["device", "host"])
        self.x = await self.device.array(np.full(SIZE, self.value, "i4"), memory=memory)
        self.y = await self.device.empty(SIZE, "i4")

    def add(self, after: Any = ()) -> None:
        self.value += (amount := self.chance.randrange(-99, 100))
        self.queue.launch(
            self.kernels["add"], self.x, amount, SIZE, grid=1, block=SIZE, after=after
        )

    def fill(self) -> None:
        self.read()
        self.value = self.chance.randrange(1000)
        self.queue.fill(self.x, self.value)

    def write(self) -> None:
        self.read()
        self.value = self.chance.randrange(1000)
        self.queue.write(self.x, np.full(SIZE, self.value, "i4"))

    def read(self) -> None:
        self.promises.append((self.queue.read(self.x), [self.value] * SIZE))

    def copy(self) -> None:
        self.queue.copy(self.y, self.x)
        self.x, self.y = self.y, self.x

    def call(self) -> None:
        self.promises.append((self.queue.call(abs, self.value), abs(self.value)))

    def detour(self) -> None:
        self.add(after=self.side.copy(self.y, self.x, after=self.queue.barrier()))

    def signal(self) -> None:
        self.add(after=self.gate.reaches(self.gate.value + 1))
        self.gate.add()

    def printf(self) -> None:
        launch = self.queue.launch(self.kernels["say"], self.value, **ONE)
        self.promises.append((launch, f"{self.value}\n"))

    def hostcall(self) -> None:
        self.queue.fill(self.y, 1)
        self.queue.launch(self.kernels["ask"], self.y, self.value % 1000, **ONE)
        self.promises.append((self.queue.read(self.y[:1]), [1 + (self.value % 1000) ** 2]))

    def failure(self) -> None:
        self.queue.fill(self.y, 0)  # an earlier failure or cancellation may have spoiled it
        launch = self.queue.launch(self.kernels["require"], self.y, 0, **ONE)
        self.promises.append((launch, asyncrt.KernelAssertionError))
        self.promises.append((self.queue.read(self.y), asyncrt.DependencyError))

    def cancellation(self) -> None:
        never = self.device.create_signal().reaches(1)
        operation = self.queue.fill(self.y, 0, after=never)
        operation.cancel()
        self.promises.append((operation, asyncrt.OperationCancelledError))

    async def burst(self, trial: Trial) -> None:
        length = self.chance.choice(BURSTS)
        for step in self.chance.choices(STEPS, cum_weights=WEIGHTS, k=length):
            step(self)
        self.read()
        promises, self.promises = self.promises, []
        self.chance.shuffle(promises)
        for operation, expected in promises:
            if isinstance(expected, type):
                found = type(await outcome(operation))
                trial.tally["expected failures"] += 1
            else:
                found = await operation
                found = operation.output if found is None else np.asarray(found).tolist()
                trial.tally["results checked"] += 1
            require(found == expected, f"{operation!r} gave {found!r}, not {expected!r}")
        await self.queue.synchronize()

    async def act(self, trial: Trial) -> None:
        await self.replace_buffers()
        await self.side.aclose()
        self.side = self.device.create_queue(priority=self.chance.randrange(-1, 2))
        for _ in range(self.chance.randrange(1, 6)):
            await self.burst(trial)


_MIX = {
    Actor.add: 800,
    Actor.copy: 60,
    Actor.read: 40,
    Actor.fill: 20,
    Actor.write: 20,
    Actor.signal: 10,
    Actor.printf: 10,
    Actor.detour: 5,
    Actor.call: 5,
    Actor.hostcall: 2,
    Actor.failure: 2,
    Actor.cancellation: 2,
}
STEPS, WEIGHTS = list(_MIX), list(itertools.accumulate(_MIX.values()))


async def run(trial: Trial) -> None:
    chance = trial.chance
    async with trial.open_device(echo=False) as device, contextlib.AsyncExitStack() as stack:
        kernels = await load_kernels(device)
        actors = [Actor(device, kernels, chance.random()) for _ in range(TASKS)]
        scenarios = [kind(device, kernels, chance.random()) for kind in SCENARIOS]
        for scenario in scenarios:
            await stack.enter_async_context(scenario.running())
        held = device.statistics().pending  # for the whole run
        buffers = 4 * TASKS + sum(scenario.buffers for scenario in scenarios)
        everyone = players = [*actors, *scenarios]
        before = ended = 0
        while trial.goes_on(ended - before):
            with anyio.fail_after(PATIENCE):
                async with anyio.create_task_group() as tasks:
                    for player in chance.sample(players, len(players)):
                        tasks.start_soon(player.act, trial)
            now = device.statistics()
            require((now.pending, now.recoveries) == (held, 0), f"the device is at {now}")
            require(now.live_buffers <= buffers, f"buffers are kept alive: {now}")
            before, ended = ended, now.completed + now.failed
            players = chance.choice([everyone, [chance.choice(actors)], [chance.choice(scenarios)]])


if __name__ == "__main__":
    main(run, __doc__, 10_000_000)
