"""The types of bindings/scheduler. native.pyi describes them."""

from .._binding import extension

_module = extension("scheduler")
Allocation, Contents, Handle = _module.Allocation, _module.Contents, _module.Handle
Lane, Scheduler, Work = _module.Lane, _module.Scheduler, _module.Work
next_number = _module.next_number
