"""A replay of a graph: one command, which runs the script of a recording."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._backends.evidence import Sighting
from .._engine.control import Message, lib
from .._errors import ArgumentError, KernelError, KernelTimeoutError
from .._messages import payloads
from .._resources.allocation import Allocation
from .._resources.grid_ids import GridIds
from .._resources.programs import Function
from .._resources.runtime import Runtime
from .._resources.scripts import GraphIndex, Script, Scripts
from .copied_launch import CopiedLaunch
from .execution import MAX_GUARDED, place_of
from .kernel_launch import agrees
from .launch import KernelWork
from .steps import LaunchStep, Locate, RecordedStep

_Error = TypeVar("_Error", bound=KernelError)

_MAX_SHOWN = 8  # steps, in a message
_MAX_WAIT_BYTES = 48 << 10  # so that a replay fits in its lane's ring


class GraphName(NamedTuple):
    """All that a replay keeps of its graph once it has ended."""

    name: str
    runtime: Runtime


class Recording:
    """A graph as it was at one moment."""

    __slots__ = ("_rendered", "index", "script", "steps", "varying")

    def __init__(
        self,
        index: GraphIndex,
        steps: tuple[RecordedStep, ...],
        varying: tuple[RecordedStep, ...],
        script: Script | None,  # unless some vary
    ) -> None:
        self.index, self.steps, self.varying, self.script = index, steps, varying, script
        self._rendered: dict[int, tuple[list[bytes], Script]] = {}  # the last on each lane

    def render(self, scripts: Scripts, lane: int, locate: Locate) -> Script:
        """Steps that may vary seldom do, so most replays get the script of the one before."""
        varied = [step.render(locate) for step in self.varying]
        if (last := self._rendered.get(lane)) and last[0] == varied:
            return last[1]
        commands = dict(zip(self.varying, varied, strict=True))
        script = scripts.write(
            self.index, b"".join(commands.get(x, x.commands) for x in self.steps)
        )
        self._rendered[lane] = varied, script
        return script


class Replay(KernelWork):
    """It `keeps` its recording. An ordinary one is filled in by bindings/scheduler/replay.c."""

    name = "replay"
    function: Any  # a `GraphName`
    max_guarded = None
    whose_threads = ", of this step or later ones"

    _grid_ids: GridIds | None = None  # of the executable that ran it
    _locate: Locate | None = None
    _script: Script | None = None  # its own, if its recording has none
    _checks: Script | None = None  # of more guards than its own commands have room for

    @property
    def runtime(self) -> Runtime:  # type: ignore[override]
        runtime: Runtime = self.function.runtime
        return runtime

    @property
    def title(self) -> str:
        return f"graph {self.function.name!r}"

    @property
    def recording(self) -> Recording:
        (recording,) = self.kept
        assert isinstance(recording, Recording)
        return recording

    @property
    def launches(self) -> Sequence[LaunchStep]:
        return [*self._launches().values()]

    @property
    def is_only_kernels(self) -> bool:  # type: ignore[override]
        return all(isinstance(step, LaunchStep) for step in self.recording.steps)

    def _launches(self, numbers: Iterable[int] = ()) -> dict[int, LaunchStep]:
        """By index: those of these steps that run a kernel, or if none does, all that do."""
        steps = self.recording.steps if self.kept else ()
        named = ((x - 1, steps[x - 1]) for x in numbers if 0 < x <= len(steps))
        return _launches_among(named) or _launches_among(enumerate(steps))

    def _numbers_of(self, grid_id: int) -> Iterable[int]:
        known = self._grid_ids or self._latest_grid_ids()
        return known.steps_of(grid_id) if known else ()

    def _latest_grid_ids(self) -> GridIds | None:
        return (
            self.recording.index.grid_ids.get(self.lane.index) if self.lane and self.kept else None
        )

    def _launches_seen(self, sighting: Sighting) -> dict[int, LaunchStep]:
        numbers = [sighting.step] if sighting.order is None else self._numbers_of(sighting.order)
        return {at: step for at, step in self._launches(numbers).items() if agrees(step, sighting)}

    def _speakers(self, number: int) -> dict[int, LaunchStep]:
        """Those that may have posted a message with this step."""
        if self.runtime.capabilities.is_host:  # where translated PTX has its step for a grid's id
            number %= lib.ASYNCRT_GRID_IDS
        is_grid_id = number & lib.ASYNCRT_GRID_IDS
        found = self._launches(self._numbers_of(number) if is_grid_id else [number]).items()
        return {at: step for at, step in found if step.function.module.image.uses_channel}

    def prepare(self) -> None:
        super().prepare()
        self.plain &= not self.recording.varying

    def approach(self) -> bytes | None:
        if (waits := super().approach()) and len(waits) > _MAX_WAIT_BYTES:
            problem = "too many buffers from from_dlpack(); record the arrays themselves"
            raise ArgumentError(f"{self.describe()} would wait for {problem}")
        return waits

    def present_commands(self) -> bytes:
        assert self.lane
        if script := self.recording.script:
            return script.command
        locate = self._locate or (lambda span: span)
        self._script = self.recording.render(self.runtime.scripts, self.lane.index, locate)
        return self._script.command

    def copy_guards(self) -> bytes:
        checks, scripts, index = super().copy_guards(), self.runtime.scripts, self.recording.index
        if len(self.guarded) <= MAX_GUARDED:
            return checks
        index.of_checks = index.of_checks or scripts.take_index()
        self._checks = scripts.write(index.of_checks, checks)
        return self._checks.command

    def over_copies(self, copy_of: Locate) -> KernelWork:
        piece = Replay()
        piece.declare(kept=(self.recording,))
        piece._locate = copy_of
        return piece

    def hear(self, message: Message) -> None:
        if message.kind == lib.ASYNCRT_MESSAGE_GRID_ID:
            with contextlib.suppress(ValueError):  # or the transcript finds it garbled
                return self._hear_probe(message.lane, *payloads.decode_grid_id(message.payload))
        # Now, since a later replay's probes may be heard before this one is concluded.
        self._grid_ids = self._latest_grid_ids()
        super().hear(message)

    def _hear_probe(self, lane: int, grid_id: int, step: int, offset: int) -> None:
        known = self.recording.index.grid_ids
        if not offset:
            known[lane] = GridIds(grid_id, len(self.recording.steps))
        elif lane in known:
            known[lane].add(grid_id, step, offset)

    def start_over(self) -> None:
        self._grid_ids = None
        super().start_over()

    def handler(self, name: str, step: int) -> Callable[..., Any]:
        modules = {each.function.module: None for each in self._speakers(step).values()}
        found = [module.handler(name) for module in modules if module.has_handler(name)]
        if any(each != found[0] for each in found):
            problem = f"several modules of {self.title} have a hostcall {name!r}"
            raise LookupError(f"{problem}, and the device does not say whose this is; rename one")
        return found[0] if found else next(iter(modules)).handler(name)

    def culprits(self, sighting: Sighting) -> dict[str, Any]:
        return {"steps": [*self._launches_seen(sighting)]}

    def launch_at(self, step: int) -> LaunchStep:
        return next(iter(self._launches([step]).values()))

    def function_seen(self, sighting: Sighting) -> Function | None:
        found = {step.function for step in self._launches_seen(sighting).values()}
        return found.pop() if len(found) == 1 else None

    def writers(self, allocation: Allocation) -> dict[str, Any]:
        locate, found = self._locate or (lambda span: span), self._launches().items()
        writing = ((at, locate(span)) for at, step in found for span in step.writes)
        return {"steps": sorted({at for at, span in writing if span.allocation is allocation})}

    def _where(self, place: Sequence[int], **fields: Any) -> dict[str, Any]:
        return super()._where(place, steps=[*self._speakers(place[-1])], **fields)

    def error(self, kind: type[_Error], deed: str, *details: str, **fields: Any) -> _Error:
        steps = self.recording.steps
        indices = fields["steps"] = fields.get("steps") or self._able_to_cause(kind)
        launches = _launches_among((at, steps[at]) for at in indices)
        names = [*dict.fromkeys(each.name for each in launches.values())]
        named = names if len(launches) == len(indices) else []
        fields["kernel"] = named[0] if len(named) == 1 else None
        others = [each for each in fields.get("suspects", ()) if each != self.title]
        fields["suspects"] = names + others
        title = " or ".join(named) if 0 < len(named) <= 3 else f"of {self.title}"
        return super().error(kind, deed, *self._list(indices), *details, title=title, **fields)

    def _able_to_cause(self, kind: type[KernelError]) -> list[int]:
        launches, steps = self._launches(), enumerate(self.recording.steps)
        if kind is not KernelTimeoutError:
            return [*launches]
        return [at for at, step in steps if at in launches or not isinstance(step, LaunchStep)]

    def _list(self, indices: list[int]) -> list[str]:
        def recorded(index: int) -> str:
            step = self.recording.steps[index]
            return f"recorded at {place_of(step.code, step.instruction)}"

        if len(indices) < 2:
            return [f"in step {at} of {self.title}, {recorded(at)}" for at in indices]
        steps, more = self.recording.steps, len(indices) - _MAX_SHOWN
        return [
            f"in one of {len(indices):,} steps of {self.title}:",
            *(f"  step {at}, {steps[at].name}, {recorded(at)}" for at in indices[:_MAX_SHOWN]),
            *[f"  and {more:,} more"] * (more > 0),
        ]

    def conclude(self, finished: bool) -> list[BaseException]:
        for step in self.recording.varying if finished and not self.refusal else ():
            if not isinstance(step, LaunchStep) and step.writes[0].allocation.mirror:
                step.writes[0].allocation.note_mirrored()
        return super().conclude(finished)

    def ended(self) -> None:
        if self._script or self._checks or self._locate:  # or it grows a dict
            self._script = self._checks = self._locate = None
        super().ended()


def _launches_among(steps: Iterable[tuple[int, RecordedStep]]) -> dict[int, LaunchStep]:
    return {at: step for at, step in steps if isinstance(step, LaunchStep) and step.commands}


class CopiedReplay(CopiedLaunch, Replay):
    """On the CPU device, with arrays that its engine cannot reach."""
