"""Compiling leaves the program's signals alone. NVRTC before 13.1 would take them once."""

import signal
import threading
import time

import pytest

from asyncrt._backends.cuda.nvrtc import open_nvrtc

from ..libraries.kit import in_new_process

SOURCE = "__global__ void nothing() {}"


def compile_among_signals(number):
    heard, outcomes, nvrtc = [], [], open_nvrtc()
    signal.signal(number, lambda *_: heard.append(number))
    compiler = threading.Thread(target=lambda: outcomes.append(nvrtc.compile(SOURCE, [])))
    compiler.start()
    sent = 0
    while compiler.is_alive():
        signal.raise_signal(number)
        sent += 1
        time.sleep(0.001)
    assert (outcomes[0].failure, len(heard)) == (None, sent)


def wait_after_compiling(number):
    signal.signal(number, signal.default_int_handler)
    open_nvrtc().compile(SOURCE, [])
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), number]).start()
    with pytest.raises(KeyboardInterrupt):
        threading.Event().wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
@pytest.mark.parametrize("program", [compile_among_signals, wait_after_compiling])
def test_the_programs_handler_gets_a_signal(compile_cuda, program, number):
    in_new_process(program, int(number), timeout=30)
