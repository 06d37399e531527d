"""Functions of whole programs: a script's, a notebook's, and those of one that is killed."""

import json
import os
import signal
import subprocess
import sys

import pytest

from stress import processes

from ..isolation.helpers import assert_ends, until
from ..libraries.kit import python_path, run_python
from .kit import Gate, calls

SCRIPT = """
import json, sys
from asyncrt import blocking

print("top")
FACTOR = 3

class Trouble(Exception):
    pass

def helper(x):
    return FACTOR * x

def work(x):
    if x < 0:
        raise Trouble("é")
    return helper(x)

device = blocking.open_device(**json.loads(sys.argv[1]))
print(device.queue.run(work, 2).result())
FACTOR = 5
print(device.queue.run(work, 2).result())
try:
    device.queue.run(work, -1).result()
except Trouble as error:
    import traceback
    print(traceback.extract_tb(error.__traceback__)[-1].line)
"""
PRINTED = 'top\n6\n10\nraise Trouble("é")\n'
# As IPython runs a cell: the source is in `linecache`, and in no file.
NOTEBOOK = """
import linecache, sys
cell, name = sys.argv.pop(), "<ipython-input-1>"
linecache.cache[name] = len(cell), None, cell.splitlines(True), name
exec(compile(cell, name, "exec"))
"""


def test_a_script_needs_no_guard(device_options, tmp_path):
    (script := tmp_path / "é script.py").write_text(SCRIPT, "utf-8-sig", newline="\r\n")
    assert run_python(script, json.dumps(device_options)) == PRINTED


def test_a_notebooks_functions_work(device_options):
    assert run_python("-c", NOTEBOOK, json.dumps(device_options), SCRIPT) == PRINTED


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package of many modules, which counts its imports and then runs the code."""
    (folder := tmp_path / "site-packages").mkdir()

    def install(name, code=""):
        (folder / name).mkdir()
        for number in range(40):
            (folder / name / f"part{number}.py").touch()
        log = tmp_path / f"{name}.imports"
        (folder / name / "__init__.py").write_text(
            f"from . import {', '.join(f'part{number}' for number in range(40))}\n"
            f"import tests.functions.kit as kit; kit.count_call({str(log)!r})\n{code}"
        )
        monkeypatch.syspath_prepend(folder)
        return log

    return install


@pytest.mark.isolated
async def test_later_engines_start_with_what_can_be_imported_ahead(install, open_device):
    starts_a_thread = "import threading, time\n"
    starts_a_thread += "(thread := threading.Thread(target=time.sleep, args=[99])).start()"
    threaded, heavy = install("threaded", starts_a_thread), install("heavy")

    def use():
        import heavy  # noqa: F401
        import numpy as np
        import threaded

        return threaded.thread.is_alive(), np.random.random(), os.environ.get("SET_LATER")

    earlier = processes.descendants()
    async with open_device() as device:
        assert (await device.queue.run(use))[0]
        await until(lambda: len(calls(heavy)) == 3)  # the server has had to start over
        seen = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SET_LATER", "yes")
            for status in 3, 4:
                with pytest.raises(Exception, match=f"exited with status {status}"):
                    await device.queue.run(os._exit, status)
                seen.append(await device.queue.run(use))
        assert [(alive, variable) for alive, _, variable in seen] == [(True, "yes")] * 2
        assert seen[0][1] != seen[1][1]
        assert (len(calls(heavy)), len(calls(threaded))) == (3, 4)

        processes.kill(server := {calls(heavy)[-1]})
        assert_ends(server)
        with pytest.raises(Exception, match="exited with status 5"):
            await device.queue.run(os._exit, 5)
        await device.queue.run(use)
        assert calls(heavy)[3:] == [*processes.fork_servers() - earlier] * 2  # a new one, likewise
        started = processes.descendants() - earlier
    assert_ends(started)


KILLED = """
import json, os, subprocess, sys, time
from asyncrt import blocking
from tests.functions.kit import Gate, hold_the_gil

def misbehave(folder):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    hold_the_gil(Gate(folder), f"{folder}/fifo")

device = blocking.open_device(**json.loads(sys.argv[1]), standby=True)
kept = device.place(lambda: __import__("heavy"))
for _ in range(int(sys.argv[3])):
    device.queue.run(os._exit, 1).detach()
    device.queue.run(int).result()
device.queue.run(misbehave, sys.argv[2]).result()
"""


@pytest.mark.isolated
@pytest.mark.loops("trio")
@pytest.mark.parametrize("recoveries", [0, 2])  # after which the engine is a fork
async def test_no_process_outlives_a_killed_program(
    device_options, loop, install, tmp_path, recoveries
):
    install("heavy")
    os.mkfifo(tmp_path / "fifo")
    command = [KILLED, json.dumps(device_options), tmp_path, str(recoveries)]
    environment = {**os.environ, "PYTHONPATH": python_path()}
    with subprocess.Popen([sys.executable, "-c", *command], env=environment) as program:
        try:
            await until(Gate(tmp_path).was_reached)
            started = processes.descendants(program.pid)
        finally:
            program.send_signal(signal.SIGKILL)
    assert len(started) >= 4  # an engine and its child, a standby and the fork server
    assert_ends(started)
