"""What these tests share: the kernels, the two ways to launch one, and a process to run in."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNELS = Path(__file__).with_name("kernels.cu")


def line_of(text, source):
    return source[: source.index(text)].count("\n") + 1


def ways_to_launch(device):
    """A direct call and a queued launch on a blocking device. Both wait for the kernel."""

    def direct(kernel, *args, **geometry):
        kernel(*args, **geometry).result(timeout=30)

    def queued(kernel, *args, **geometry):
        device.queue.launch(kernel, *args, **geometry).result(timeout=30)

    return direct, queued


def python_path():
    """The checkout, and all that this process can import."""
    return os.pathsep.join([str(ROOT), *sys.path])


def run_python(*arguments, timeout=170, **environment):
    """Returns what it printed. A recovery takes seconds on a GPU that other tests are using."""
    ran = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": python_path(), **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def in_new_process(function, *args, **environment):
    """For what changes a library for good, or could leave CUDA unusable if it went wrong."""
    name = function.__name__
    program = f"from {function.__module__} import {name}; {name}(*{args!r})"
    return run_python("-c", program, **environment)
