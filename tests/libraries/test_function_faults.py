"""Faults in PyTorch's, Triton's and CuPy's own kernels."""

import json
import os
import time

import pytest

import asyncrt
from asyncrt import blocking

from ..functions.kit import Gate, calls, count_call
from ..functions.test_programs import NOTEBOOK
from .kit import in_new_process, run_python

pytestmark = pytest.mark.devices("cuda")
LOCATES = pytest.mark.parametrize("locates", [False, True])


def look_up(table, tokens):
    import torch

    return table(torch.tensor(tokens, device=table.weight.device))


@pytest.mark.isolated
@LOCATES
def test_a_token_out_of_range_fails_alone(device_options, torch, where, locates):
    table = torch.nn.Embedding(10, 4).to(where)
    with blocking.open_device(**device_options, locate_faults=locates) as device:
        placed = device.place(lambda given: given, table)
        for _ in range(2):
            before, bad, after = (device.queue.run(look_up, placed, [x]) for x in (1, 10, 2))
            with pytest.raises(asyncrt.TrapError) as caught:
                bad.result()
            assert "function look_up failed CUDA's own assert" in str(caught.value)
            assert (caught.value.kernel == "look_up") != locates
            assert locates or caught.value.expression
            assert torch.equal(torch.cat([before.result(), after.result()]), table.weight[1:3])
        assert device.statistics().recoveries == 2


@pytest.mark.isolated
def test_the_innocent_among_idempotent_functions_notice_nothing(
    device_options, torch, where, tmp_path
):
    table, gate = torch.nn.Embedding(10, 4).to(where), Gate(tmp_path)

    def late(given):
        gate()
        return look_up(given, [3])

    with blocking.open_device(**device_options, standby=True) as device:
        placed = device.place(lambda given: given, table)
        innocent = device.create_queue().run(late, placed, idempotent=True)
        while not gate.was_reached():
            time.sleep(0.01)
        culprit = device.queue.run(look_up, placed, [99], idempotent=True)
        while not device.statistics().recoveries:
            time.sleep(0.01)
        gate.open()
        with pytest.raises(asyncrt.TrapError) as caught:
            culprit.result()
        assert caught.value.suspects == ["look_up"]
        assert torch.equal(innocent.result(), table.weight[3:4])


@pytest.mark.isolated
def test_cupys_bad_address_and_endless_kernel(device_options):
    cupy = pytest.importorskip("cupy")
    source = """extern "C" {
        __global__ void poke() { *(volatile int*)8 = 1; }
        __global__ void spin() { for (int i = 0; i < 20000; i++) __nanosleep(1000000); }
    }"""

    def launch(name):
        cupy.RawKernel(source, name)((1,), (1,), ())

    with blocking.open_device(**device_options) as device:
        with pytest.raises(asyncrt.MemoryFaultError) as caught:
            device.queue.run(launch, "poke").result()
        assert caught.value.kernel == "poke"
        with pytest.raises(asyncrt.KernelTimeoutError, match="the function had returned"):
            device.queue.run(launch, "spin", timeout=3).result()
        assert device.queue.run(lambda: cupy.arange(3)).result().tolist() == [0, 1, 2]


@pytest.mark.isolated
@LOCATES
def test_a_place_that_faults_in_the_next_engine(device_options, torch, where, tmp_path, locates):
    def build(table):
        return look_up(table, [1 if count_call(tmp_path / "calls") == 1 else 99])

    with blocking.open_device(**device_options, standby=True, locate_faults=locates) as device:
        placed = device.place(build, torch.nn.Embedding(10, 4).to(where))
        assert device.queue.run(len, placed).result() == 1
        with pytest.raises(asyncrt.KernelAbortedError):
            device.queue.run(os._exit, 1).result()
        with pytest.raises(asyncrt.DependencyError, match="TrapError"):
            device.queue.run(len, placed).result()
        assert len(calls(tmp_path / "calls")) == 2


def lose_the_device(device_options):
    import torch

    with blocking.open_device(**device_options) as device:
        with pytest.raises(asyncrt.TrapError, match="the device is lost"):
            device.queue.run(look_up, torch.nn.Embedding(2, 2).cuda(), [2]).result()
        assert device.lost


@pytest.mark.not_isolated
def test_without_isolation_the_fault_is_typed_and_the_device_is_lost(device_options, torch):
    in_new_process(lose_the_device, device_options)


TRITON = """
import json, sys, torch, triton, triton.language as tl
import asyncrt
from asyncrt import blocking

@triton.jit
def twice(x):
    return 2 * x

@triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 32)], key=[])
@triton.jit
def scale(x, out, stride, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK).to(tl.int64)
    tl.store(out + at, twice(tl.load(x + at * stride, at < 4)), at < 4)

def launch(x, stride):
    was_tuned = bool(scale.cache)
    scale[(1,)](x, out := torch.empty_like(x), stride)
    return out, was_tuned

with blocking.open_device(**json.loads(sys.argv[1])) as device:
    x = torch.arange(4.0, device="cuda")
    for _ in range(2):
        out, was_tuned = device.queue.run(launch, x, 1).result()
        print(out.tolist(), was_tuned)
    if device.isolated:
        try:
            device.queue.run(launch, x, 1 << 40).result()
        except asyncrt.MemoryFaultError as fault:
            print(fault.kernel, fault.line)
        print(device.queue.run(launch, x, 0).result()[0].tolist())
"""


@pytest.mark.parametrize("home", ["script", "notebook"])
def test_tritons_kernels_of_main_are_made_once_and_fault_with_their_line(
    device_options, home, tmp_path
):
    pytest.importorskip("triton")
    options = json.dumps(device_options)
    (script := tmp_path / "script.py").write_text(TRITON)
    arguments = [script, options] if home == "script" else ["-c", NOTEBOOK, options, TRITON]
    expected = ["[0.0, 2.0, 4.0, 6.0] False", "[0.0, 2.0, 4.0, 6.0] True"]
    if device_options["isolated"]:
        expected += ["scale 14", "[0.0, 0.0, 0.0, 0.0]"]
    assert run_python(*arguments).splitlines() == expected
