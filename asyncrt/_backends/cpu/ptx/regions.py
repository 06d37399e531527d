"""Cuts a kernel at its barriers, so that its threads need no fibers.

A *region* is all that a thread can run from one barrier before it reaches another, and becomes a
loop over the block's threads. Each thread has a record, of the region that it runs next and of the
registers that are live there. So threads may wait at different barriers, as fibers may.
include/ptx/regions.h has the parts.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from .pieces import BASES, Statement, body_text
from .places import NOWHERE, line_of
from .values import Cell

BARRIER = "__syncthreads();"

_MAX_STATEMENTS = 1000  # in all regions. A longer kernel gains little, and compiles more slowly
_MAX_REGIONS = 64  # the bits of a mask
_MAX_KEPT = 1024  # registers, which fit ASYNCRT_CPU_SLOT_BYTES
# A thread reaches a barrier more often than it ends. Saying so saves it a jump.
_LIKELY = "{ __label__ here; here: __attribute__((hot)); } "
_MENTION = re.compile(r"\b(v_\d+|carry)\b( = )?")


def cut_kernel(
    head: str, arguments: Sequence[str], cells: Sequence[Cell], statements: Sequence[Statement]
) -> str | None:
    """For a kernel that waits only at barriers. The first cells point at its arguments.

    The others must be registers. Returns None if the kernel is better left as it is.
    """
    starts = [0, *(at + 1 for at, each in enumerate(statements) if BARRIER in each.code)]
    if not 1 < len(starts) <= _MAX_REGIONS or len(statements) > _MAX_STATEMENTS:
        return None
    flow, registers = _Flow(statements), cells[len(arguments) :]
    live = set[str]().union(*(flow.live[each] for each in starts[1:]))
    kept = [each for each in registers if each.name in live]
    size = sum(len(flow.region(each)) for each in starts)
    if size > _MAX_STATEMENTS or len(kept) > _MAX_KEPT or "carry" in live:
        return None
    pointers = (f"{x.declaration} = {y}; " for x, y in zip(cells, arguments, strict=False))
    members = (f"{each.declaration.removesuffix('{}')}; " for each in kept)
    loops = (_loop(flow, starts, number, registers, kept) for number in range(len(starts)))
    return (
        f"{NOWHERE}{head} {{\n{BASES}{''.join(pointers)}\n"
        f"struct record {{ u32 next; {''.join(members)}}};\n"
        f"{line_of(flow.first_place)}cpu::thread_loop loop; "
        "for (pass<record> now(loop.threads); now.due; now.advance()) {\n"
        f"{''.join(loops)}}}\n{NOWHERE}cpu::leave(ASYNCRT_CPU_BLOCK_DONE); }}\n"
    )


def _loop(
    flow: _Flow, starts: Sequence[int], number: int, registers: Sequence[Cell], kept: Sequence[Cell]
) -> str:
    start, names = starts[number], {each.name for each in kept}
    region = flow.region(start)
    written = {name for at in region for name in flow.writes[at]}
    if number == 0:
        written |= names  # a register that is never set is zero
    used = written.union(*(flow.reads[at] for at in region))
    body = []
    for at in region:
        each = flow.statements[at]
        code = "L_start:; " * (at == start) + each.code
        if BARRIER in code:
            following = starts.index(at + 1)
            saving = _copies("mine->{0} = {0}; ", flow.live[at + 1] & written & names)
            going = f"now.wait(mine, {following}); goto L_next;"
            code = f"{code.partition(BARRIER)[0]}{_LIKELY}{saving}{going} }}"
        body.append(each._replace(code=code))
    labels = "".join(f", L_{each.label}" for each in body if each.label is not None)
    # The sanitizer has a check after the barrier, within the braces of its statement.
    resuming = f"{{ {flow.statements[start - 1].code.partition(BARRIER)[2]}"
    loading = _copies("{0} = mine->{0}; ", flow.live[start] & used & names)
    return (
        f"{line_of(flow.statements[start - 1].place if number else flow.first_place)}"
        f"if (record* mine = now.records; now.due >> {number} & 1) "
        "for (loop.row = 0; loop.begin_row(); loop.end_row()) "
        f"for (; loop.x < loop.width; loop.x++, mine++) {{ __label__ L_start, L_next{labels}; "
        f"if (__builtin_expect(!now.is_turn(mine, {number}), 0)) continue; "
        "auto* const me = now.thread(loop.rank()); "
        "const uint3 threadIdx = loop.begin_thread(); pred carry{}; u32 choice{}; "
        f"{''.join(f'{each.declaration}; ' for each in registers if each.name in used)}"
        f"{loading + resuming if number else ''}goto L_start;\n{body_text(body)}"
        "mine->next = has_ended; L_next:; }\n"
    )


class _Flow:
    """Of control and of registers. Statements are known by their positions."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.first_place = next((each.place for each in statements if each.place), 0)
        self._labelled = {x.label: at for at, x in enumerate(statements) if x.label is not None}
        mentions = [_MENTION.findall(each.code) for each in statements]
        self.reads = [{name for name, assigns in each if not assigns} for each in mentions]
        self.writes = [{name for name, assigns in each if assigns} for each in mentions]
        self.live: list[set[str]] = [set() for _ in statements]  # before each
        is_settled = False
        while not is_settled:
            is_settled = True
            for at in reversed(range(len(statements))):
                after = set[str]().union(*(self.live[each] for each in self._successors(at)))
                overwritten = set() if self.statements[at].is_guarded else self.writes[at]
                live = self.reads[at] | after - overwritten
                is_settled &= live == self.live[at]
                self.live[at] = live

    def region(self, start: int) -> list[int]:
        reached, pending = {start}, [start]
        while pending:
            at = pending.pop()
            if self.statements[at].is_guarded or BARRIER not in self.statements[at].code:
                pending += (fresh := set(self._successors(at)) - reached)
                reached |= fresh
        return sorted(reached)

    def _successors(self, at: int) -> list[int]:
        targets = [self._labelled[each] for each in self.statements[at].targets]
        goes_on = at + 1 < len(self.statements) and (self.statements[at].is_guarded or not targets)
        return targets + [at + 1] * goes_on


def _copies(form: str, names: Iterable[str]) -> str:
    return "".join(map(form.format, sorted(names)))
