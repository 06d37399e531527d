"""Ctrl-C in whole programs. pipelines/test_ctrl_c.py sends it at each line of each call."""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time

import pytest
import trio

from asyncrt import DeviceUnavailableError, blocking
from asyncrt._loop import threads
from asyncrt._scheduler.native import locked
from stress import processes
from stress.kernels import ONE

from ..isolation.helpers import assert_ends
from ..isolation.test_blocked_output import SOURCE, unread_bytes
from .helpers import load_kernels, loop_threads, start_endless, until


def wait_for_an_endless_kernel(open_device, how):
    with open_device() as device:
        launch = start_endless(device, load_kernels(device))
        waits = {
            "result": launch.result,
            "timeout": lambda: launch.result(1000),
            "faults": lambda: next(device.faults()),
            "closing": lambda: None,
        }
        print("running", *processes.engines(), flush=True)
        if how == "within trio":
            trio.run(call_it, launch.result)
        waits[how]()


async def call_it(function):
    print("waiting", flush=True)
    function()


def is_asleep(program):
    with open(f"/proc/{program.pid}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] == "S"


@pytest.mark.parametrize("how", ["result", "timeout", "faults", "closing", "within trio"])
def test_it_ends_the_program_and_names_the_kernel(start, how):
    program = start(wait_for_an_endless_kernel, how)
    engines = program.expect("running")
    if how == "within trio":
        program.expect("waiting")
    until(lambda: is_asleep(program))
    os.killpg(program.pid, signal.SIGINT)  # as a terminal does
    program.wait(20)  # sooner than the kernel would end
    code, errors = program.finish()
    assert code == -signal.SIGINT, errors
    assert "KeyboardInterrupt" in errors and "the launch of endless" in errors
    assert "During handling" not in errors
    assert_ends(engines)


def block_in_a_call(open_device):
    def block():
        print("running", flush=True)
        time.sleep(60)

    with open_device() as device:
        device.queue.call(block).result()


def test_it_does_not_wait_for_a_function_that_blocks(start):
    program = start(block_in_a_call)
    program.expect("running")
    os.killpg(program.pid, signal.SIGINT)
    assert program.wait(20) == -signal.SIGINT


def print_a_lot(open_device, waits):
    with open_device() as device:
        say, gate = device.compile(SOURCE)["say"], device.create_signal()
        launch = device.queue.launch(say, **ONE, after=gate.reaches(1))
        gate.set(1)
        launch.result() if waits else time.sleep(60)


@pytest.mark.parametrize("waits", [True, False])
def test_it_ends_a_program_whose_stdout_nobody_reads(start, waits):
    program = start(print_a_lot, waits)
    assert until(lambda: unread_bytes(program.stdout) > 30_000 or program.poll()) is True
    assert program.keep_interrupting() == -signal.SIGINT


def test_output_arrives_whole_through_a_pipe_that_fills(start):
    program = start(print_a_lot, True)
    assert until(lambda: unread_bytes(program.stdout) > 30_000 or program.poll()) is True
    output, errors = program.communicate(timeout=120)
    assert (output.splitlines(), errors) == ([f"this is line {i}" for i in range(20000)], "")


@contextlib.contextmanager
def interrupted_before(rescue):
    """With system calls set to restart, as an old NVRTC leaves them if CuPy uses it first."""
    rescued = threading.Event()
    press = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    give_up = threading.Timer(10, lambda: (rescued.set(), rescue()))
    signal.siginterrupt(signal.SIGINT, False)
    try:
        with pytest.raises(KeyboardInterrupt):
            give_up.start()
            press.start()
            yield
        assert not rescued.is_set()
    finally:
        signal.siginterrupt(signal.SIGINT, True)
        give_up.cancel()
        rescue()


def test_it_ends_a_wait_where_system_calls_restart(device):
    gate = device.create_signal()
    with interrupted_before(lambda: gate.set(1)):
        gate.reaches(1).result()


def test_it_ends_a_wait_for_another_thread_where_system_calls_restart():
    holding, done = threading.Event(), threading.Event()
    holder = threading.Thread(target=locked, args=[lambda: (holding.set(), done.wait())])
    holder.start()
    holding.wait()
    with interrupted_before(done.set):
        locked(lambda: None)
    holder.join()


def test_at_each_line_of_starting_the_runtimes_thread_it_leaves_none():
    def trace(frame, event, argument):
        if frame.f_code.co_filename not in (blocking.__file__, threads.__file__):
            return None
        if event == "line" and next(lines) == point:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)
        return trace

    earlier, tracer = loop_threads(), sys.gettrace()
    for point in itertools.count():  # noqa: B007, since `trace` reads it
        lines = itertools.count()
        with pytest.raises((KeyboardInterrupt, DeviceUnavailableError)) as caught:
            sys.settrace(trace)
            try:
                blocking.open_device("abacus")
            finally:
                sys.settrace(tracer)
        assert until(lambda: loop_threads() <= earlier)
        if caught.type is not KeyboardInterrupt:
            break
    assert point > 20
