"""The parts of one open device that its operations work with."""

from __future__ import annotations

import threading
import weakref

from .._backends import capabilities_of, faults_module
from .._backends.protocol import DeviceInfo, Sharing
from .._engine.control import Control
from .._errors import QueueFullError
from .._loop import Loop
from .._loop.pump import Pump
from .._options import Options
from .._scheduler.scheduler import Scheduler, State
from .._scheduler.work import Work
from .borrowed import ForeignMemory
from .placements import Placement
from .pool import Pool
from .scripts import Scripts
from .segments import Segments
from .signals import Signals
from .supervisor import Supervisor
from .workers import Workers

MAX_QUEUES = 1000  # the remaining lanes are the runtime's own


class Runtime:
    scheduler_type, pump_type = Scheduler, Pump

    def __init__(
        self, options: Options, loop: Loop, control: Control, supervisor: type[Supervisor]
    ) -> None:
        self.options, self.name, self.loop, self.control = options, options.name, loop, control
        self.capabilities = capabilities_of(options.backend)
        self.faults = faults_module(options.backend)
        self.scheduler = self.scheduler_type(options, control, self.faults.explain_code)
        self.pump = self.pump_type(loop, self.scheduler, control, self.capabilities.is_host)
        self.supervisor = supervisor(options, loop, self.scheduler, control)
        self.host_pool = self.device_pool = Pool(self.supervisor, on_host=True)
        if not self.capabilities.is_host:
            self.device_pool = Pool(self.supervisor, on_host=False)
        self.pools = list(dict.fromkeys([self.device_pool, self.host_pool]))
        self.foreign_memory = self.scheduler.foreign_memory = ForeignMemory()
        self.segments = Segments(self.supervisor)
        self.scripts = Scripts(self.supervisor, control)
        self.workers = Workers(self.supervisor)
        # By key, and so each after those that it needs.
        self.placements = weakref.WeakValueDictionary[int, Placement]()
        self.signals = Signals(loop, self.scheduler, control)
        self.service = self.scheduler.open_lane("(service)")  # for work that belongs to no queue

    @property
    def info(self) -> DeviceInfo:
        return self.supervisor.info

    @property
    def sharing(self) -> Sharing:
        return self.segments.sharing

    @property
    def closed(self) -> bool:
        return self.scheduler.state >= State.CLOSED

    @property
    def takes_work(self) -> bool:
        return self.scheduler.state <= State.SUSPENDED

    def check_usable(self) -> None:
        scheduler = self.scheduler
        if scheduler.state > State.SUSPENDED or scheduler.thread != threading.get_ident():
            self.pump.check_thread()
            scheduler.check_open()

    def check_room(self) -> None:
        scheduler = self.scheduler
        if scheduler.pending >= scheduler.max_pending:
            scheduler.poll()
        if scheduler.pending >= scheduler.max_pending:
            raise QueueFullError(self.describe_fullness())

    def describe_fullness(self) -> str:
        return (
            f"{self.name} has {self.scheduler.pending:,} unfinished operations, which is its "
            "max_pending; await some of them first"
        )

    async def serve(self, *works: Work) -> None:
        """Runs work outside every queue, so that it is behind none of their operations."""
        self.check_usable()
        try:
            for work in works:
                work.internal = True
                self.scheduler.submit(self.service, work)
            for work in works:
                await self.pump.wait(work)
        finally:
            for work in works:
                if work.runs_on_host:
                    work.call_off()  # if the caller was cancelled, and so may change its array
