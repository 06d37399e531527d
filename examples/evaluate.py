"""Judges a folder of candidate kernels against a reference, whatever they do to their process.

python examples/evaluate.py examples/candidates [--timeout 30] [--ray HOST:PORT]

As in KernelBench, `reference.py` defines `Model`, `get_inputs()` and `get_init_inputs()`, and each
other `.py` file defines `ModelNew`, in PyTorch or Triton. Each `.cu` file defines a kernel
`forward(inputs..., out, n)`, which gets a thread for each of the `n` elements of `out`.

It needs the packages torch and tqdm.
"""

import argparse
import importlib.util
import linecache
import statistics
import sys
import time
import types
from pathlib import Path

import torch
from tqdm import tqdm

import asyncrt
from asyncrt import blocking

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2, "equal_nan": True}
TIMED_CALLS = 20
VERDICTS = [
    (asyncrt.CompileError, "does not compile"),
    (asyncrt.KernelTimeoutError, "hangs"),
    (asyncrt.KernelAbortedError, "exits"),
    (asyncrt.KernelError, "faults"),
    (Exception, "raises"),
]


def load(name, source):
    """From text, since a cluster's machines need not have the file. Triton reads `linecache`."""
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    module = sys.modules["candidate"] = types.ModuleType("candidate")
    exec(compile(source, name, "exec"), vars(module))
    return module


def build(kind, settings, where):
    torch.manual_seed(0)  # so that every model starts with the same weights
    return kind(*settings).to(where)


def copies(values, where):
    return [x.to(where, copy=True) if torch.is_tensor(x) else x for x in values]


def bytes_of(tensor):
    """Unlike numbers, these are equal even where they are NaN."""
    return tensor.cpu().contiguous().view(-1).view(torch.uint8)


def microseconds(call, where):
    if where == "cpu":
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e6
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    call()
    torch.cuda.synchronize()  # every stream, so that none hides work from the clock
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


@torch.no_grad()
def try_python(name, source, settings, inputs, where):
    """Runs in the engine. Returns the candidate's output, and its time."""
    try:
        kind = load(name, source).ModelNew
    except Exception as error:
        raise asyncrt.CompileError(f"{type(error).__name__}: {error}") from error
    model = build(kind, settings, where)
    try:
        output = model(*inputs)
    except Exception as error:
        if type(error).__module__.startswith("triton."):  # it compiles at the first call
            raise asyncrt.CompileError(str(error).strip().rpartition("\n")[2]) from error
        raise
    if where != "cpu":
        torch.cuda.synchronize()
    output, spares = output.cpu().clone(), copies(inputs, where)
    times = [microseconds(lambda: model(*spares), where) for _ in range(TIMED_CALLS)]
    return output, statistics.median(times)


class Problem:
    """The inputs and the answer stay on the host, where no candidate can reach them."""

    def __init__(self, source, where):
        reference = load("reference.py", source)
        torch.manual_seed(0)
        self.inputs, self.settings = reference.get_inputs(), reference.get_init_inputs()
        with torch.no_grad():
            model = build(reference.Model, self.settings, where)
            self.expected = model(*copies(self.inputs, where)).cpu()

    def check(self, inputs, output, time):
        for number, (used, original) in enumerate(zip(inputs, self.inputs, strict=True), 1):
            if torch.is_tensor(used) and not torch.equal(bytes_of(used), bytes_of(original)):
                return "overwrites its input", f"input {number}"
        try:
            torch.testing.assert_close(output.cpu(), self.expected, **TOLERANCE)
        except AssertionError as error:
            return "wrong", str(error).split("\n\n")[-1].partition("\n")[0]
        return "right", f"{time:.1f} µs"


def warm_up(where):
    """Runs once in each engine, so that the standby has the libraries ready."""
    torch.ones(1, device=where)
    if where != "cpu" and importlib.util.find_spec("triton"):
        importlib.import_module("triton")


class Judge:
    def __init__(self, reference, timeout):
        self.device, self.timeout = blocking.open_device(isolated=True, standby=True), timeout
        self.where = self.device.info.name
        self.warmth = self.device.place(warm_up, self.where)
        self.problem = Problem(reference, self.where)

    def try_cuda(self, name, source, inputs):
        queue, kernel = self.device.queue, self.device.compile(source, name=name)["forward"]
        output = torch.full_like(self.problem.expected, torch.nan, device=self.where)
        count = output.numel()

        def launch(*arguments, writes=()):
            options = {"threads": count, "writes": writes, "timeout": self.timeout}
            return queue.launch(kernel, *arguments, count, **options)

        # A candidate can cast `const` away.
        launch(*inputs, output, writes=[x for x in inputs if torch.is_tensor(x)]).result()
        spares = [self.device.array(x) if torch.is_tensor(x) else x for x in [*inputs, output]]
        timing = blocking.benchmark(queue, lambda: launch(*spares), flush_cache=False, seconds=0.02)
        return output, timing.median_ns / 1e3

    def judge(self, name, source):
        """Returns the name, a verdict and a detail."""
        inputs = copies(self.problem.inputs, self.where)
        try:
            if name.endswith(".cu"):
                result = self.try_cuda(name, source, inputs)
            else:
                arguments = name, source, self.problem.settings, inputs, self.where
                result = self.device.queue.run(
                    try_python, *arguments, timeout=self.timeout
                ).result()
        except asyncrt.DeviceLostError:
            raise
        except Exception as error:
            verdict = next(word for kind, word in VERDICTS if isinstance(error, kind))
            complaints = [x for x in (getattr(error, "log", "") or "").split("\n") if "error" in x]
            detail = error.__cause__ if verdict == "exits" else next(iter(complaints), error)
            return name, verdict, f"{type(error).__name__}: {detail}".partition("\n")[0]
        return name, *self.problem.check(inputs, *result)

    def close(self):
        self.device.close()


def judge_here(reference, candidates, timeout):
    judge = Judge(reference, timeout)
    with judge.device:
        for candidate in candidates:
            yield judge.judge(*candidate)


def judge_on_ray(address, reference, candidates, timeout):
    """With a judge for each GPU of the cluster, or else for each of its cores."""
    import ray

    ray.init(address)
    resources = ray.cluster_resources()
    share = {"num_gpus": 1} if resources.get("GPU") else {"num_cpus": 1}
    count = int(resources.get("GPU") or resources["CPU"])
    actor = ray.remote(Judge).options(**share)
    judges = [actor.remote(reference, timeout) for _ in range(min(count, len(candidates)))]
    yield from ray.util.ActorPool(judges).map_unordered(
        lambda judge, candidate: judge.judge.remote(*candidate), candidates
    )
    ray.get([judge.close.remote() for judge in judges])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--timeout", type=float, default=30, help="seconds for each (default: 30)")
    parser.add_argument("--ray", metavar="ADDRESS", help="of a cluster, as ray.init takes it")
    options = parser.parse_args()
    if not options.timeout > 0:
        parser.error("--timeout must be above 0")
    files = sorted(
        x for x in options.folder.glob("*") if x.suffix in (".py", ".cu") and x.is_file()
    )
    try:
        sources = {each.name: each.read_text("utf-8-sig", "replace") for each in files}
    except OSError as error:
        parser.exit(1, f"{error}\n")
    if "reference.py" not in sources or len(sources) < 2:
        parser.exit(1, f"{options.folder} must have a reference.py, and candidates beside it\n")
    job = sources.pop("reference.py"), list(sources.items()), options.timeout
    verdicts = judge_on_ray(options.ray, *job) if options.ray else judge_here(*job)
    width = max(map(len, sources))
    for name, verdict, detail in sorted(tqdm(verdicts, total=len(sources), unit="candidate")):
        print(f"{name:<{width}}  {verdict:<20}  {detail}")


if __name__ == "__main__":
    main()
