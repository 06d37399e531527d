"""`queue.run` with a 12-layer transformer: its cost, and getting back to work after an assert."""

import asyncio
import contextlib
import subprocess
import sys
import tempfile

import anyio
import numpy as np
import torch
import transformers

import asyncrt

from .common import interleaved, now, timed, timed_blocking

LENGTH, RESTARTS, FAULTS = 128, 3, 5
BATCH, LARGE = (8, 512), "a batch of 8 x 512"
RESTART = f"""
import os, sys, torch, transformers
transformers.logging.disable_progress_bar()
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]).cuda()
with torch.no_grad():
    model(torch.arange({LENGTH}, device="cuda")[None]).logits.argmax(-1).tolist()
os._exit(0)
"""
CASES = {
    "a standby": ({"standby": True}, 0.05),
    "no standby": ({}, 0.2),
    "no standby, no line": ({"locate_faults": False}, None),
}


def nothing():
    pass


def answer(model, tokens):
    with torch.no_grad():
        return model(tokens).logits.argmax(-1)


def answer_list(model, tokens):
    return answer(model, torch.tensor(tokens, device="cuda")).tolist()


def warm_up(model):
    answer_list(model, [[0] * LENGTH])
    return model


async def measure_empty_runs(report):
    async with (
        asyncrt.open_device("cuda") as local,
        asyncrt.open_device("cuda", isolated=True) as isolated,
    ):
        steps = {
            "asyncio.to_thread": lambda: asyncio.to_thread(nothing),
            "an empty run": lambda: local.queue.run(nothing),
            "an empty run, isolated": lambda: isolated.queue.run(nothing),
            "an empty lambda, isolated": lambda: isolated.queue.run(lambda: None),
        }
        samples = await interleaved({name: timed(x, 300) for name, x in steps.items()}, 10)
    time = {name: np.median(taken) for name, taken in samples.items()}
    for name in steps:
        report.figure(name, time[name], "µs")
    for name in [*steps][1:]:
        report.target(f"{name} / to_thread", time[name] / time["asyncio.to_thread"], at_most=1.0)


async def measure_forward_passes(report, model, tokens):
    def here(given=tokens):
        answer(model, given)
        torch.cuda.current_stream().synchronize()

    listed = tokens.tolist()
    async with asyncrt.open_device("cuda", isolated=True) as device:
        placed, queue = await device.place(warm_up, model), device.queue
        assert torch.equal(await queue.run(answer, placed, tokens), answer(model, tokens))
        batch = torch.randint(model.config.vocab_size, BATCH, device="cuda")
        measures = {
            (LARGE, False): timed_blocking(lambda: here(batch), 2),
            (LARGE, True): timed(lambda: queue.run(answer, placed, batch), 2),
            ("tensors", False): timed_blocking(here, 10),
            ("tensors", True): timed(lambda: queue.run(answer, placed, tokens), 10),
            ("lists", False): timed_blocking(lambda: answer_list(model, listed), 10),
            ("lists", True): timed(lambda: queue.run(answer_list, placed, listed), 10),
        }
        samples = await interleaved(measures, 30)
    for kind in "tensors", "lists", LARGE:
        plain, ours = (np.median(samples[kind, each]) for each in (False, True))
        report.figure(f"a forward pass in the program, {kind}", plain, "µs")
        report.figure("through run, isolated", ours, "µs")
        report.target(f"run / in the program, {kind}", ours / plain, at_most=1.05)


async def recover(model, tokens, options):
    """From sending a bad token until the next request has its answer."""
    good, times = tokens.tolist(), []
    expected, bad = answer_list(model, good), [[*good[0][1:], model.config.vocab_size]]
    async with asyncrt.open_device("cuda", isolated=True, **options) as device:
        placed, queue = await device.place(warm_up, model), device.queue
        for _ in range(FAULTS + 1):  # the first may find the fork server still importing
            while options.get("standby") and not device.statistics().standby_ready:
                await anyio.sleep(0.01)
            start = now()
            with contextlib.suppress(asyncrt.TrapError):
                await queue.run(answer_list, placed, bad)
                raise AssertionError("a token out of range did not fault")
            assert await queue.run(answer_list, placed, good) == expected
            times.append((now() - start) / 1e6)
    return times


def restart(folder):
    start = now()
    subprocess.run([sys.executable, "-c", RESTART, folder], check=True)
    return (now() - start) / 1e6


async def measure_recoveries(report, model, tokens):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        peer = np.median([restart(folder) for _ in range(RESTARTS)])
    report.figure("restarting, loading the weights and answering", peer, "ms")
    for name, (options, target) in CASES.items():
        first, *times = await recover(model, tokens, options)
        report.figure(f"from an assert to the next answer, {name}", np.median(times), "ms")
        report.figure("the first time, straight after place()", first, "ms")
        report.target(f"{name} / restart", np.median(times) / peer, at_most=target)


def make_model():
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval().cuda()
    return model, torch.arange(LENGTH, device="cuda")[None]


async def run(report):
    await measure_empty_runs(report)
    await measure_forward_passes(report, *(subject := make_model()))
    await measure_recoveries(report, *subject)
