"""NVIDIA's compute-sanitizer reports under asyncrt what it reports under CuPy."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from asyncrt._backends import may_be_present

pytestmark = pytest.mark.skipif(
    not (
        may_be_present("cuda")
        and shutil.which("compute-sanitizer")
        and importlib.util.find_spec("cupy")
    ),
    reason="needs an NVIDIA GPU, compute-sanitizer and CuPy",
)

TOOLS = "memcheck", "racecheck", "initcheck", "synccheck"
UNWRITTEN = "read_unwritten"  # initcheck does not follow the memory of an isolated device
USES = "queues,a_graph,memory,services,two_kernels_at_once,an_image,cupy"
MISTAKES = {
    "write_past": "memcheck",
    "read_past": "memcheck",
    "shared_past": "memcheck",
    "race": "racecheck",
    UNWRITTEN: "initcheck",
    "wrong_mask": "synccheck",
}
# What happened, on which line, and in which thread.
FACTS = re.compile(
    r"(?:Invalid|Uninitialized) __\w+__ [\w ]+|Barrier error[\w .]+|Race reported"
    r"|sanitized\.cu:\d+|by thread \(.*"
)


def output_of(tool, *arguments):
    options = ["--tool", tool, "--show-backtrace", "no", "--print-limit", "0"]
    options += ["--padding", "256"] if tool == "memcheck" else []
    program = [sys.executable, Path(__file__).with_name("sanitized.py"), *arguments]
    done = subprocess.run(["compute-sanitizer", *options, *program], capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == 0 and "finished\n" in output, output
    return output


@pytest.mark.parametrize(
    ("kernel", "program", "options"),
    [
        *((kernel, "launch", "sanitize") for kernel in MISTAKES),
        *((kernel, "launch", "sanitize isolated") for kernel in MISTAKES if kernel != UNWRITTEN),
        *((kernel, "launch", "") for kernel in ("write_past", UNWRITTEN)),
        *((kernel, x, "sanitize") for kernel in ("write_past", "race") for x in ("replay", "call")),
        ("read_past", "read_only", "sanitize"),
    ],
)
def test_a_mistake_is_reported_as_under_cupy(kernel, program, options):
    theirs = output_of(MISTAKES[kernel], "cupy", kernel)
    ours = output_of(MISTAKES[kernel], program, kernel, *options.split())
    assert "sanitized.cu:" in theirs, theirs
    assert set(FACTS.findall(ours)) == set(FACTS.findall(theirs)), ours + theirs
    assert ("the launch failed" in ours) == ("the launch failed" in theirs), ours + theirs


@pytest.mark.parametrize(
    ("tool", "options"),
    [
        *((tool, options) for tool in TOOLS for options in ("profile", "sanitize")),
        *((tool, "sanitize isolated") for tool in TOOLS if tool != "initcheck"),
    ],
)
def test_a_correct_program_is_clean(tool, options):
    output = output_of(tool, "use", USES, *options.split())
    _, *reports, summary = (line for line in output.splitlines() if line.startswith("====="))
    assert not reports and re.search(r"\b0 errors", summary), output
    assert "x[0] is 199" in output
