"""Ending and pausing a thread. Branches, calls and returns are in ../functions.py."""

from __future__ import annotations

from ..table import Family, Form

FAMILY = Family(
    "access.h",
    [
        Form("exit", "", "platform::exit_thread();", interacts=True),
        Form("trap", "", "__trap();", interacts=True),
        Form("brkpt", "", "__brkpt();", interacts=True),
        Form("nanosleep u32", "ns:u32", "platform::pause($ns);", interacts=True),
        # These speak to a profiler, or to the GPU's own scheduler.
        Form("pmevent [mask]", "event:u32", ";"),
        Form("griddepcontrol action=launch_dependents|wait", "", ";"),
        Form("setmaxnreg action=inc|dec sync aligned u32", "count:u32", ";"),
    ],
)
