"""Runs each test that takes `device` or `open_device` on every device and on every loop.

The loops are trio, asyncio and `blocking`, which is a blocking device behind adaptor.py.
`--devices cpu,cuda,cuda+isolated` chooses the devices; the default is all that are present.
`cpu+sanitize`, `cuda+sanitize` and `cuda+isolated+sanitize` are opened with `sanitize=True`.
`@pytest.mark.devices("cuda", ...)` keeps a test to some back ends, `@pytest.mark.isolated` to
isolated devices, `@pytest.mark.loops("trio")` to one loop, and `@pytest.mark.options(...)` gives
`open_device` options. `@pytest.mark.both_paths` adds the device `cpu+translated`, which takes every
source through PTX. Such tests use anyio for tasks and cancellation, so that they run on all.
"""

import asyncio
import functools
import inspect
import signal

import pytest
import trio

import asyncrt

from . import adaptor

pytest_plugins = [
    "tests.gpu_subset",
    "tests.overheads",
    "tests.ptx.paths",
    "tests.rocm.differences",
]

TRANSLATED = "cpu+translated"
RUNNERS = {"trio": trio.run, "asyncio": lambda main: asyncio.run(main()), "blocking": adaptor.run}


def pytest_addoption(parser):
    parser.addoption("--devices", help="for example cpu,cuda,cuda+isolated (default: all present)")
    parser.addoption("--loops", default=",".join(RUNNERS))


def pytest_configure(config):
    # A background job ignores Ctrl-C, and would pass that on to the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for line in (
        "both_paths: on the CPU, also translated from PTX",
        "devices(*backends): only on these back ends",
        "isolated: only on isolated devices",
        "loops(*names): only on these of trio, asyncio and blocking",
        "options(**options): passed to open_device",
    ):
        config.addinivalue_line("markers", line)


@functools.cache
def targets(chosen):
    if chosen:
        return chosen.split(",")
    gpus = dict.fromkeys(info.backend for info in asyncrt.devices() if info.backend != "cpu")
    return ["cpu", *(gpu + suffix for gpu in gpus for suffix in ("", "+isolated"))]


def pytest_generate_tests(metafunc):
    def allowed(marker, value):
        mark = metafunc.definition.get_closest_marker(marker)
        return mark is None or value in mark.args

    if "target" in metafunc.fixturenames:
        chosen = targets(metafunc.config.getoption("devices"))
        chosen = [each for each in chosen if allowed("devices", each.partition("+")[0])]
        if metafunc.definition.get_closest_marker("both_paths") and "cpu" in chosen:
            chosen = list(dict.fromkeys([*chosen, TRANSLATED]))
        if metafunc.definition.get_closest_marker("isolated"):
            chosen = [each for each in chosen if {"cpu", "isolated"} & set(each.split("+"))]
        metafunc.parametrize("target", chosen or [None])
    if "loop" in metafunc.fixturenames:
        loops = [x for x in metafunc.config.getoption("loops").split(",") if allowed("loops", x)]
        metafunc.parametrize("loop", loops or [None])


def pytest_collection_modifyitems(config, items):
    def has_nowhere_to_run(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        if chosen.get("target") == TRANSLATED and chosen.get("loop", "trio") != "trio":
            return True  # the loops have no part in compiling
        return chosen.get("target", "") is None or chosen.get("loop", "") is None

    config.hook.pytest_deselected(items=[item for item in items if has_nowhere_to_run(item)])
    items[:] = [item for item in items if not has_nowhere_to_run(item)]
    for item in items:
        if "loop" in item.fixturenames and inspect.iscoroutinefunction(item.obj):
            # pytest-trio runs the other async tests. These are run here, on the chosen loop.
            item.own_markers = [mark for mark in item.own_markers if mark.name != "trio"]
            item.obj = on_chosen_loop(item, item.obj)


def on_chosen_loop(item, test):
    @functools.wraps(test)
    def run(**arguments):
        async def main():
            if "device" not in arguments:
                return await test(**arguments)
            async with item.funcargs["open_device"]() as device:
                await test(**{**arguments, "device": device})

        RUNNERS[item.funcargs["loop"]](main)

    return run


@pytest.fixture
def device_options(request, target):
    """What `open_device` needs to open this test's device, for tests that start a program."""
    name, *features = target.split("+")
    if target == TRANSLATED:
        request.getfixturevalue("through_ptx")
    mark = request.node.get_closest_marker("options")
    options = {"name": name, "isolated": "isolated" in features or None}
    if "sanitize" in features:
        options["sanitize"] = True
    return {**options, **(mark.kwargs if mark else {})}


def open_on_this_loop(*args, **options):
    return asyncrt.open_device(*args, **options)  # looked up now, since the adaptor replaces it


@pytest.fixture
def open_device(device_options, loop):
    """`asyncrt.open_device`, aimed at this test's device."""
    return functools.partial(open_on_this_loop, **device_options)


@pytest.fixture
def device(open_device):
    """An open device: `on_chosen_loop` opens it inside the test's loop."""
