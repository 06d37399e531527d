"""What cannot be run or sent gets a typed error that names the cause, and the device goes on."""

import sys
import threading
import types

import pytest

import asyncrt

from .kit import fail


async def asynchronous():
    pass


async def test_mistakes_at_the_call(device):
    freed = await device.zeros(1, "i4")
    freed.free()
    for arguments, options, kind, words in [
        ((5,), {}, asyncrt.ArgumentError, "takes a function"),
        ((asynchronous,), {}, asyncrt.ArgumentError, "asynchronous is async"),
        ((id, [threading.Lock()]), {}, asyncrt.ArgumentError, r"id or its arguments.*_thread.lock"),
        ((lambda: device,), {}, asyncrt.ArgumentError, "Device .* cannot be pickled"),
        ((id, freed), {}, asyncrt.ClosedError, "was freed"),
        ((int,), {"reads": [5]}, asyncrt.ArgumentError, "reads= takes arrays"),
        ((int,), {"timeout": -1}, asyncrt.LaunchConfigError, "timeout"),
        ((int,), {"after": 1}, asyncrt.ArgumentError, "after="),
        ((int,), {"idempotent": "yes"}, asyncrt.ArgumentError, "idempotent"),
    ]:
        with pytest.raises(kind, match=words):
            device.queue.run(*arguments, **options)
        if not options:
            with pytest.raises(kind, match=words):
                await device.place(*arguments)
    assert device.statistics().pending == 0


async def test_what_cannot_come_back(device):
    class Brittle:
        def __reduce__(self):
            return int, ("not a number",)

    def raise_with(make):
        raise ValueError("the reason", make())

    x = await device.zeros(1, "i4")
    for arguments, words in [
        ((threading.Lock,), r"result of \w+\(\) cannot be pickled.*lock"),
        ((lambda: (yield),), "cannot be pickled.*generator"),
        ((lambda: asynchronous(),), "returned a coroutine"),
        ((lambda view: view, x), "is the program's already"),
        ((Brittle,), "result of Brittle.. cannot be unpickled.*not a number"),
        ((id, Brittle()), "engine cannot unpickle id.*not a number"),
        ((raise_with, threading.Lock), "raised ValueError..the reason.* cannot be pickled.*lock"),
        ((raise_with, Brittle), "(?s)exception raised by .* cannot be unpickled.*the reason"),
    ]:
        with pytest.raises(asyncrt.ArgumentError, match=words):
            await device.queue.run(*arguments)
    assert await device.queue.run(abs, -1) == 1
    assert device.statistics().recoveries == 0


async def test_an_exception_whose_cause_cannot_be_pickled_still_comes_back(device):
    def wrap():
        try:
            fail(ValueError(threading.Lock()))
        except ValueError as error:
            raise KeyError("outer") from error

    with pytest.raises(KeyError, match=r"(?s)outer.*ValueError"):
        await device.queue.run(wrap)


@pytest.mark.isolated
async def test_a_module_that_only_the_program_has_is_named(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "phantom", module := types.ModuleType("phantom"))
    exec("def haunt(): pass", vars(module))
    with pytest.raises(asyncrt.ArgumentError, match="No module named 'phantom'"):
        await device.queue.run(module.haunt)


async def test_what_belongs_to_another_device(device, open_device):
    async with open_device() as other:
        strangers = await other.place(dict), await other.zeros(1, "i4")
        for each in strangers:
            with pytest.raises(asyncrt.ArgumentError, match="belongs to another open device"):
                device.queue.run(id, {"deep": each})
    for each in strangers:
        with pytest.raises(asyncrt.ClosedError, match="a device that has closed"):
            device.queue.run(id, each)
    with pytest.raises(asyncrt.ClosedError):
        other.queue.run(int)
