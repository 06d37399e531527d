"""The kernel that tells the program which grid id each step of a graph has.

It runs once in place of each of an executable's kernels: see bindings/cuda/graphs.c. Ids mostly
count up as steps do, so it posts a message only where the difference between the two changes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from ..._binding import native
from ..._errors import CompileError
from .api import Context

_ffi, _lib = native("core")

# It posts as asyncrt/library/post.h does. A node with clusters runs it in several blocks.
_PROBE = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry asyncrt_probe(
    .param .u64 channel, .param .u64 lane, .param .u64 step, .param .u64 is_first
) {{
    .reg .b64 %channel, %lane, %step, %is_first, %counter, %id, %offset, %ticket, %slot, %word;
    .reg .b32 %x, %y, %z;
    .reg .pred %is_so;
    mov.u32 %x, %ctaid.x;
    mov.u32 %y, %ctaid.y;
    mov.u32 %z, %ctaid.z;
    or.b32 %x, %x, %y;
    or.b32 %x, %x, %z;
    setp.ne.u32 %is_so, %x, 0;
    @%is_so ret;

    ld.param.u64 %channel, [channel];
    ld.param.u64 %lane, [lane];
    ld.param.u64 %step, [step];
    ld.param.u64 %is_first, [is_first];
    mov.u64 %id, %gridid;
    sub.u64 %offset, %id, %step;
    mad.lo.u64 %counter, %lane, {counter_bytes}, %channel;
    ld.volatile.u64 %word, [%counter + {grid_offset}];
    setp.eq.u64 %is_so, %word, %offset;
    setp.eq.and.u64 %is_so, %is_first, 0, %is_so;
    @%is_so ret;
    st.volatile.u64 [%counter + {grid_offset}], %offset;

    atom.add.u64 %ticket, [%channel + {reserved}], 1;
wait_for_room:
    ld.volatile.u64 %word, [%channel + {consumed}];
    add.u64 %word, %word, {slot_count};
    setp.ge.u64 %is_so, %ticket, %word;
    @%is_so bra wait_for_room;

    rem.u64 %word, %ticket, {slot_count};
    mad.lo.u64 %slot, %word, {slot_bytes}, %channel;
    st.volatile.u32 [%slot + {size}], {message_bytes};
    st.volatile.u16 [%slot + {kind}], {probed};
    st.volatile.u16 [%slot + {lane}], %lane;
    st.volatile.u32 [%slot + {payload}], %id;
    st.volatile.u16 [%slot + {payload} + 4], %step;
    st.volatile.u16 [%slot + {payload} + 6], %is_first;
    ld.volatile.u64 %counter, [%counter + {completed}];
    add.u64 %counter, %counter, 1;
    st.volatile.u64 [%slot + {sequence}], %counter;
    membar.sys;
    mad.lo.u64 %slot, %word, 8, %channel;
    add.u64 %ticket, %ticket, 1;
    st.volatile.u64 [%slot + {stamps}], %ticket;
    membar.sys;
    ret;
}}
"""

_loaded: dict[int, Any] = {}  # by the context's id, since unloading would wait for its kernels


def probe_source() -> bytes:
    def offset(*path: str | int) -> int:
        return int(_ffi.offsetof("struct asyncrt_channel", *path))

    message, header_bytes = "struct asyncrt_message", _ffi.sizeof("struct asyncrt_message")
    header = ("size", "kind", "lane", "sequence")
    return _PROBE.format(
        **{name: offset(name) for name in ("reserved", "consumed", "stamps")},
        **{name: offset("counters", 0, name) for name in ("completed", "grid_offset")},
        **{name: offset("slots") + _ffi.offsetof(message, name) for name in header},
        payload=offset("slots") + header_bytes,
        message_bytes=header_bytes + 8,
        counter_bytes=_ffi.sizeof("struct asyncrt_counter"),
        slot_count=_lib.ASYNCRT_SLOTS,
        slot_bytes=_lib.ASYNCRT_SLOT_BYTES,
        probed=_lib.ASYNCRT_MESSAGE_GRID_ID,
    ).encode()


def load_probe(context: Context, load_image: Callable[[bytes], Any]) -> None:
    """In a pause. If the driver has no compiler for PTX, failures name more steps than one."""
    if context.id not in _loaded:
        _loaded[context.id] = None
        with contextlib.suppress(CompileError):
            module = load_image(probe_source())
            _loaded[context.id] = context.find_function(module, "asyncrt_probe")
    if function := _loaded[context.id]:
        context.native.probe_function = function
