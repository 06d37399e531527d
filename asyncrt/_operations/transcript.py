"""All that one launch tells the host as it runs: output, failures and hostcalls."""

from __future__ import annotations

import codecs
from collections.abc import Sequence

from .._engine.control import Message, lib
from .._loop import output
from .._messages import payloads
from .._messages.findings import Finding, decode_finding
from .._resources.runtime import Runtime
from .execution import Execution
from .hostcalls import Hostcalls

MAX_OUTPUT_BYTES = 16 << 20  # of one launch


class Transcript:
    # What the first thread to fail reported, and then its place.
    assertion: tuple[str, str, int, Sequence[int]] | None = None
    raised: tuple[int, str, Sequence[int]] | None = None
    finding: Finding | None = None  # the last and gravest, of the first step that has any
    hostcalls: Hostcalls | None = None
    stranded = garbled = False
    _decoder: codecs.IncrementalDecoder | None = None

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._echo = runtime, runtime.options.echo
        self._hears_findings = runtime.options.sanitizes_kernels
        self._output = bytearray()
        self._lost = self._echoed = 0

    def hear(self, launch: Execution, message: Message) -> None:
        try:
            if message.kind == lib.ASYNCRT_MESSAGE_PRINT:
                self._add(*payloads.decode_print(message.payload))
            elif message.kind == lib.ASYNCRT_MESSAGE_HOSTCALL:
                self.hostcalls = self.hostcalls or Hostcalls(self._runtime)
                self.hostcalls.add(launch, message)
            elif message.kind == lib.ASYNCRT_MESSAGE_ASSERT:
                self.assertion = *payloads.decode_assert(message.payload), message.place
            elif message.kind == lib.ASYNCRT_MESSAGE_RAISE:
                self.raised = *payloads.decode_raise(message.payload), message.place
            elif message.kind == lib.ASYNCRT_MESSAGE_STRANDED:
                self.stranded = True
            elif message.kind == lib.ASYNCRT_MESSAGE_FINDING and self._hears_findings:
                if not self.finding or self.finding.step == message.place[-1]:
                    self.finding = decode_finding(message.payload, message.place[-1])
            else:
                self.garbled = True
        except ValueError:
            self.garbled = True

    def _add(self, text: bytes, lost: int) -> None:
        room = MAX_OUTPUT_BYTES - len(self._output)
        self._output += text[:room]
        self._lost += lost + len(text[room:])

    def _loss(self) -> str:
        if not self._lost:
            return ""
        new_line = "" if self._output.endswith(b"\n") else "\n"
        return f"{new_line}[asyncrt: {self._lost} more bytes of output were dropped]\n"

    def text(self) -> str:
        return self._output.decode(errors="replace") + self._loss()

    def echo(self, final: bool = False) -> None:
        if self._echo and (final or self._echoed < len(self._output)):
            self._decoder = self._decoder or codecs.getincrementaldecoder("utf-8")("replace")
            text = self._decoder.decode(self._output[self._echoed :], final)
            self._echoed = len(self._output)
            self._echo = output.echo(text + (self._loss() if final else ""))

    def close(self) -> None:
        """From now on it keeps only the output."""
        if self._output or self._lost:
            self.echo(final=True)
        if self.hostcalls:
            self.hostcalls.cancel()
        self.assertion = self.raised = self.hostcalls = None
