"""examples/evaluate.py over 100 candidates of which 20 fault, against a new process for each.

Half are in Triton and half in PyTorch. Each side starts with an empty Triton cache of its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .common import now

EXAMPLES = Path(__file__).parents[1] / "examples"
COUNT = 100
# The example's own steps, with no device of ours.
ALONE = """
import os, pathlib, sys
from evaluate import Problem, copies, try_python
path = pathlib.Path(sys.argv[1])
problem = Problem(path.with_name("reference.py").read_text(), "cuda")
inputs = copies(problem.inputs, "cuda")
try:
    result = try_python(path.name, path.read_text(), problem.settings, inputs, "cuda")
    print(problem.check(inputs, *result)[0], flush=True)
except RuntimeError:
    print("faults", flush=True)
os._exit(0)
"""


def write_candidates(folder):
    """Returns each one's verdict."""
    shutil.copy(EXAMPLES / "candidates/reference.py", folder)
    verdicts = {}
    for number in range(COUNT):
        faults = number % 5 == 4
        kinds = ("triton_blocks", "triton_bad_index"), ("torch_clamp", "torch_bad_index")
        source = (EXAMPLES / f"candidates/{kinds[number % 2][faults]}.py").read_text()
        path = Path(folder, f"{number:03}.py")
        path.write_text(source.replace("add_relu", f"add_relu_{number}"))  # so that each compiles
        verdicts[path] = "faults" if faults else "right"
    return verdicts


def python(*arguments, cache):
    environment = {**os.environ, "TRITON_CACHE_DIR": cache, "ASYNCRT_DEVICE": "cuda"}
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, cwd=EXAMPLES, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def judge_together(folder, verdicts):
    with tempfile.TemporaryDirectory() as cache:
        start, output = now(), python("evaluate.py", folder, cache=cache)
    assert [line.split()[1] for line in output.splitlines()] == [*verdicts.values()], output
    return (now() - start) / 1e9


def judge_apart(verdicts):
    with tempfile.TemporaryDirectory() as cache:
        start = now()
        for path, verdict in verdicts.items():
            assert python("-c", ALONE, path, cache=cache).split() == [verdict]
        return (now() - start) / 1e9


async def run(report):
    with tempfile.TemporaryDirectory() as folder:
        verdicts = write_candidates(folder)
        report.figure("evaluate.py", ours := judge_together(folder, verdicts), "s")
        report.figure("a new process for each", theirs := judge_apart(verdicts), "s")
    report.target("a process for each / evaluate.py", theirs / ours, at_least=10)
