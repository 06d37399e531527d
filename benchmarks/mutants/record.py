"""What compute-sanitizer's four tools report for each mutant. Making the record needs a GPU."""

import json
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import sources

PATH = Path(__file__).with_name("record.json")
TOOLS = {
    # The padding keeps an overrun from landing in the next buffer.
    "memcheck": ["--padding=65536", "--destroy-on-device-error=kernel", "--report-api-errors=no"],
    "racecheck": [],
    "initcheck": [],
    "synccheck": [],
}
SHARDS = 4  # processes for each tool
TIMEOUT = 60


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _assemble(path):
    cubin = str(path.with_suffix(".cubin"))
    _output("nvcc", "-cubin", "-lineinfo", "-w", "-arch=native", "-o", cubin, path)
    return cubin


def build(family, folder):
    """For each mutant: its cubin, its place, and its subject with all that a launch needs."""
    if not family[0].subject.is_triton:
        path, places = sources.write_cuda(family, folder)
        cubin = _assemble(path)
        return [(cubin, place, x.subject) for x, place in zip(family, places, strict=True)]
    built = []
    for mutant in family:
        compiled, place = sources.compile_triton(mutant, folder)
        ptx, metadata = folder / f"{place.symbol}.ptx", compiled.metadata
        ptx.write_text(compiled.asm["ptx"])
        launch = {"block": (32 * metadata.num_warps,), "shared_bytes": metadata.shared}
        built.append((_assemble(ptx), place, mutant.subject._replace(**launch)))
    return built


def run_tool(tool, built):
    """Gives all that it printed. After a fault, a new process takes the launches that are left."""
    launches, log = [(cubin, place.symbol, subject) for cubin, place, subject in built], ""
    options = f"--tool={tool}", "--print-limit=0", "--show-backtrace=device", *TOOLS[tool]
    command = "compute-sanitizer", *options, sys.executable, "-m", f"{__package__}.driver"
    while launches:
        done = subprocess.run(
            command, input=pickle.dumps(launches), capture_output=True, timeout=TIMEOUT
        )
        log += (printed := done.stdout.decode())
        if not (ended := re.findall(r"ended \w+ \d+", printed)):
            raise RuntimeError(f"{tool} ran nothing:\n{printed}{done.stderr.decode()}")
        del launches[: len(ended)]
    return log
