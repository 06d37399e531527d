"""The streams on which users' functions run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .api import Context, check, ffi, lib, number

# None is ever destroyed, since PyTorch keeps memory and a workspace for each that it has seen.
_spare: defaultdict[tuple[int, int], list[tuple[Any, int]]] = defaultdict(list)


class Stream:
    """It is a blocking one, so an extension that launches on the default stream is in order too."""

    def __init__(self, context: Context, priority: int) -> None:
        self._context, self._api = context, context.api
        self._spare = _spare[context.id, priority]
        try:
            self._stream, self._word = self._spare.pop()
        except IndexError:
            self._word = context.get("cuMemAlloc_v2", "unsigned long long", 8)
            self._stream = context.get("cuStreamCreateWithPriority", "void *", 0, -priority)
        self.handle = number(self._stream)

    def _check(self, name: str, code: int) -> None:
        if code and self._context.has_engine:
            lib.asyncrt_cuda_note(self._context.native, code)
        check(name, code)

    def begin(self, events: Sequence[int]) -> None:
        lib.asyncrt_cuda_adopt_thread(self._context.native)
        for event in events:
            code = self._api.cuStreamWaitEvent(self._stream, ffi.cast("void *", event), 0)
            self._check("cuStreamWaitEvent", code)

    def copy(self, to: int, source: int, size: int) -> None:
        self._check("cuMemcpyAsync", self._api.cuMemcpyAsync(to, source, size, self._stream))

    def finish(self) -> None:
        if code := lib.asyncrt_cuda_finish(self._context.native, self._stream, self._word):
            self._check("waiting for the stream", code)

    def release(self) -> None:
        self._spare.append((self._stream, self._word))
