"""What compute-sanitizer's four tools report for each mutant. Making the record needs a GPU."""

import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import sources
from .subject import Subject

PATH = Path(__file__).with_name("record.json")
TOOLS = "memcheck", "racecheck", "initcheck", "synccheck"
SHARDS = 4  # processes for each tool
TIMEOUT = 60  # seconds, for one of them

_ENDED = re.compile(r"ended \w+ \d+")
_OURS = ".cu", ".py"


class Built(NamedTuple):
    key: str
    cubin: str
    place: sources.Placed
    subject: Subject  # with all that a launch needs


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _assemble(path):
    cubin = str(path.with_suffix(".cubin"))
    _output("nvcc", "-cubin", "-lineinfo", "-w", "-arch=native", "-o", cubin, path)
    return cubin


def build(family, folder):
    if not family[0].subject.is_triton:
        path, places = sources.write_cuda(family, folder)
        cubin = _assemble(path)
        return [
            Built(x.key, cubin, place, x.subject) for x, place in zip(family, places, strict=True)
        ]
    built = []
    for mutant in family:
        compiled, place = sources.compile_triton(mutant, folder)
        ptx, metadata = folder / f"{place.symbol}.ptx", compiled.metadata
        ptx.write_text(compiled.asm["ptx"])
        launch = {"block": (32 * metadata.num_warps,), "shared_bytes": metadata.shared}
        built.append(Built(mutant.key, _assemble(ptx), place, mutant.subject._replace(**launch)))
    return built


def _options(tool, launches):
    yield from (f"--tool={tool}", "--print-limit=0", "--show-backtrace=device")
    if tool == "memcheck":
        yield "--report-api-errors=no"
        yield "--padding=65536"  # so that no overrun lands in the next buffer
        # This spares a new process for each finding, by ending only the threads at fault. But the
        # rest of a cooperative launch would wait for those for ever.
        if not any(subject.cooperative for _, _, subject in launches):
            yield "--destroy-on-device-error=kernel"


def _run_until_fault(tool, launches):
    options = _options(tool, launches)
    driver = sys.executable, "-m", f"{__package__}.driver"
    command = "timeout", "--signal=KILL", str(TIMEOUT), "compute-sanitizer", *options, *driver
    done = subprocess.run(command, input=pickle.dumps(launches), capture_output=True)
    printed = done.stdout.decode()
    if "SUMMARY" not in printed or not (began := re.findall(r"began (\w+)", printed)):
        raise RuntimeError(f"{tool} did not finish:\n{printed[-2000:]}{done.stderr.decode()}")
    if f"ended {began[-1]}" not in printed:
        print(f"{tool} stalled on {began[-1]}; what it had reported by then counts")
        printed += f"ended {began[-1]} 1"
    return printed


def run_tool(tool, built):
    """What it printed for each launch. After a fault, a new process takes those that are left."""
    launches, logs = [(each.cubin, each.place.symbol, each.subject) for each in built], []
    while left := launches[len(logs) :]:
        logs += _ENDED.split(_run_until_fault(tool, left))[:-1]
    return logs


def reported_lines(log, place):
    """`None` if the tool reported nothing. A warning counts, and a line of a header does not."""
    if not (frames := re.findall(r"\+0x[0-9a-f]+(?: in (\S+):(\d+))?", log)):
        return None
    lines = {place.own_line(file, int(line)) for file, line in frames if file.endswith(_OURS)}
    if None in lines:
        raise RuntimeError(f"a report for {place.symbol} names another kernel's line:\n{log}")
    return sorted(lines)


def split(built):
    """Into the launches of each process. A cooperative launch has one to itself."""
    cooperative = [[each] for each in built if each.subject.cooperative]
    others = [each for each in built if not each.subject.cooperative]
    return [others[start::SHARDS] for start in range(SHARDS)] + cooperative


def make(families, folder):
    with ThreadPoolExecutor(SHARDS * len(TOOLS)) as pool:
        built = [x for each in pool.map(partial(build, folder=folder), families) for x in each]
        runs = [
            (t, shard, pool.submit(run_tool, t, shard)) for shard in split(built) for t in TOOLS
        ]
    reports = {each.key: {} for each in built}
    for tool, shard, logs in runs:
        for each, log in zip(shard, logs.result(), strict=True):
            if (lines := reported_lines(log, each.place)) is not None:
                reports[each.key][tool] = lines
    version = re.search(r"Version (\S+)", _output("compute-sanitizer", "--version"))[1]
    gpu = _output("nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader")
    text = json.dumps({"tool": f"compute-sanitizer {version}", "gpu": gpu, "reports": reports})
    PATH.write_text(re.sub(r' ?("\w{10}": {)', r"\n\1", text) + "\n")  # a line for each mutant


def load(families):
    record = json.loads(PATH.read_text())
    for family in families:
        if stale := [each for each in family if each.key not in record["reports"]]:
            sys.exit(f"{PATH.name} lacks {stale[0]}\nMake it anew with --record, on a GPU.")
    return record
