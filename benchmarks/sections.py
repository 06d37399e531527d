"""The sections, each run in processes of its own, so that a crash or a hang loses only the rest of
that process's figures."""

import argparse
import importlib
import itertools
import json
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import anyio

from .common import Report

# Each section is the module of its name. These are the loops that each of its processes runs.
_TRIO, _BOTH = [("trio",)], [("trio", "asyncio")]
AGAINST_PEERS = {
    "latency": _BOTH,
    "throughput": _BOTH,
    "waiting": _BOTH,
    "kernels": _TRIO,
    "pipeline": _TRIO,
    "graphs": _BOTH,
    "timing": _TRIO,
    "recovery": _TRIO,
    "faults": _TRIO,
    "tensors": _BOTH,
    "functions": [("asyncio",)],
    "candidates": _TRIO,
}
ON_ANY_DEVICE = {
    "options": _BOTH,
    "memory": _TRIO,
    "stalls": [("trio",), ("asyncio",)],  # its fault can end CUDA for the process
    "growth": [("asyncio",)],
}


class Job(NamedTuple):
    section: str
    loops: tuple[str, ...]
    settings: argparse.Namespace | None = None  # for a section that runs on any device

    def __str__(self):
        isolated = ", isolated" if self.settings and self.settings.isolated else ""
        return f"{self.section} ({' and '.join(self.loops)}{isolated})"


def jobs_of(section, settings):
    if section in AGAINST_PEERS:
        return [Job(section, loops) for loops in AGAINST_PEERS[section]]
    if settings.isolated is not None:
        isolations = [settings.isolated]
    else:
        isolations = [True] if settings.device == "cpu" else [False, True]
    pairs = itertools.product(ON_ANY_DEVICE[section], isolations)
    if section == "stalls" and len(isolations) == 2:  # all four pairs would take minutes
        pairs = zip(ON_ANY_DEVICE[section], isolations, strict=True)
    return [
        Job(section, loops, argparse.Namespace(**vars(settings) | {"isolated": isolated}))
        for loops, isolated in pairs
    ]


class SavedReport(Report):
    """Each figure is in the file as soon as it is known."""

    def __init__(self, path):
        super().__init__()
        self._path = path

    def figure(self, name, value, unit):
        super().figure(name, value, unit)
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps(self.figures))
        partial.replace(self._path)


def _run(job, path):
    run = importlib.import_module(f".{job.section}", __package__).run
    report, settings = SavedReport(path), [job.settings] if job.settings else []
    for loop in job.loops:
        report.begin(f"{job.section}, {loop}")
        anyio.run(run, report, *settings, backend=loop)


def run_apart(job, limit):
    """Returns the figures that the job reported, and what went wrong with it, if anything."""
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "figures.json"), time.monotonic()
        process = multiprocessing.get_context("spawn").Process(target=_run, args=(job, path))
        process.start()
        try:
            process.join(limit)
            status = process.exitcode
        finally:
            process.kill()
            process.join()
        figures = json.loads(path.read_text()) if path.exists() else {}
    print(f"{job} took {time.monotonic() - start:.0f} s", flush=True)
    if status is None:
        return figures, f"was stopped after {limit} s"
    return figures, f"ended with status {status}" if status else None
