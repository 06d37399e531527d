"""The streams on which users' functions run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .api import Context, check, ffi, lib, number

# None is ever destroyed, since PyTorch keeps memory and a workspace for each that it has seen.
_spare: defaultdict[tuple[int, int], list[tuple[Any, Any]]] = defaultdict(list)


class Stream:
    """It is a blocking one, so an extension that launches on the default stream is in order too."""

    def __init__(self, context: Context, priority: int) -> None:
        self._context, self._api = context, context.api
        self._spare = _spare[context.id, priority]
        self._mode = ffi.new("int *")
        try:
            self._stream, self._event = self._spare.pop()
        except IndexError:
            self._event = context.get(
                "cuEventCreate", "void *", lib.ASYNCRT_CU_EVENT_DISABLE_TIMING
            )
            self._stream = context.get("cuStreamCreateWithPriority", "void *", 0, -priority)
        self.handle = number(self._stream)

    def _check(self, name: str, code: int) -> None:
        if code and self._context.has_engine:
            lib.asyncrt_cuda_note(self._context.native, code)
        check(name, code)

    def begin(self, events: Sequence[int]) -> None:
        self._mode[0] = lib.ASYNCRT_CU_STREAM_CAPTURE_MODE_RELAXED  # so as to spoil no capture
        self._api.cuThreadExchangeStreamCaptureMode(self._mode)
        self._api.cuCtxSetCurrent(self._context.native.context)
        for event in events:
            code = self._api.cuStreamWaitEvent(self._stream, ffi.cast("void *", event), 0)
            self._check("cuStreamWaitEvent", code)

    def copy(self, to: int, source: int, size: int) -> None:
        self._check("cuMemcpyAsync", self._api.cuMemcpyAsync(to, source, size, self._stream))

    def finish(self) -> None:
        """Synchronizing the stream would miss what came later on the default stream."""
        code = self._api.cuEventRecord(self._event, self._stream)
        self._check("waiting for the stream", code or self._api.cuEventSynchronize(self._event))

    def release(self) -> None:
        self._spare.append((self._stream, self._event))
