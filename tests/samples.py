"""Finds the code samples of a Markdown page, and runs them: python -P samples.py PAGE DEVICE

The samples run in this process, in the current folder. What becomes of a fenced block:

- One whose first line is a comment with only a file name in it is saved under that name.
- `python` that calls `trio.run` or `asyncio.run` is a program, and runs by itself.
- Other `python` blocks continue one another, may `await`, and are given an isolated `device`.
- `cpp` is compiled on that device.
- In `sh`, the lines that start with `python -m asyncrt` run.
- `text output` is what the block before it prints, with `...` for any text.
- Further words: `cuda` keeps a block to that back end, `nvrtc` to CUDA and the CPU, `torch` to
  where PyTorch is installed and the back end takes its tensors, `triton` to where that is
  installed, and `skip` leaves it out.
"""

import ast
import contextlib
import dataclasses
import doctest
import importlib.util
import io
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import trio

import asyncrt

FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclasses.dataclass
class Sample:
    page: Path
    line: int
    language: str
    words: list[str]
    text: str
    output: str | None = None

    @property
    def file_name(self):
        named = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def is_program(self):
        return self.language == "python" and bool(re.search(r"\b(trio|asyncio)\.run\(", self.text))

    def compile(self):
        """Tracebacks and `launched_at` then point into the page."""
        source = "\n" * self.line + self.text
        return compile(source, self.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    @contextlib.contextmanager
    def checking_output(self):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            yield
        printed, flags = stream.getvalue(), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        if self.output and not doctest.OutputChecker().check_output(self.output, printed, flags):
            raise AssertionError(f"{self.page}:{self.line} printed instead:\n{printed}")


def find_samples(page, backend):
    text, samples = page.read_text("utf-8"), []
    for fence in FENCE.finditer(text):
        language, *words = fence[1].split() or [""]
        if words == ["output"]:
            samples[-1].output = fence[2]
        else:
            line = text.count("\n", 0, fence.start(2))
            samples.append(Sample(page, line, language, words, fence[2]))
    takes_tensors = backend != "rocm" and importlib.util.find_spec("torch")
    holds = {
        "cuda": backend == "cuda",
        "nvrtc": backend != "rocm",
        "torch": takes_tensors,
        "skip": False,
    }
    holds["triton"] = importlib.util.find_spec("triton")
    return [sample for sample in samples if all(holds[word] for word in sample.words)]


def run_commands(sample):
    for line in re.findall(r"^python -m (asyncrt\b.*)", sample.text, re.MULTILINE):
        with mock.patch("sys.argv", shlex.split(line, comments=True)):
            try:
                runpy.run_module("asyncrt", run_name="__main__")
            except SystemExit as stop:
                if stop.code:
                    raise


async def run_fragments(fragments, name):
    async with asyncrt.open_device(name, isolated=True, profile=True) as device:
        names = {"asyncrt": asyncrt, "device": device, "np": np, "trio": trio}
        for sample in fragments:
            with sample.checking_output():
                if sample.language == "cpp":
                    await device.compile(sample.text, name=f"{sample.page.stem}_{sample.line}.cu")
                elif coroutine := eval(sample.compile(), names):
                    await coroutine


def main(page, name):
    samples, fragments = find_samples(Path(page), name), []
    for sample in samples:
        if sample.file_name:
            Path(sample.file_name).write_text(sample.text, "utf-8")
    for sample in (each for each in samples if not each.file_name):
        if sample.is_program:
            with sample.checking_output():
                exec(sample.compile(), {"__name__": "__main__"})
        elif sample.language == "sh":
            with sample.checking_output():
                run_commands(sample)
        elif sample.language in ("python", "cpp"):
            fragments.append(sample)
    if fragments:
        trio.run(run_fragments, fragments, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
