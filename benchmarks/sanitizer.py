"""What the CPU device's sanitizer costs: `python -m benchmarks.sanitizer`.

It is set beside an ordinary run, and beside Oclgrind with its checks for races and uninitialised
values, each at two sizes. Needs NVRTC, `pip install pyopencl` and Oclgrind (Debian: `apt install
oclgrind`). The sides take turns, each figure is a median, and no time includes compiling.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys

from .common import Report
from .sanitizer_cases import CASES

SIZES = 1_024_000, 10_240_000  # threads
OCLGRIND_SIZES = 10_240, 102_400  # at the larger, it takes 25 s for the matrix product
OCLGRIND = "oclgrind", "--data-races", "--uninitialized"
LINEAR = 12  # the most that a cost may grow at ten times the size


def cost(side, name, size):
    wrapper, launches = (OCLGRIND, 1) if side == "oclgrind" else ((), 3)
    module = f"{__package__}.sanitizer_sides"
    command = *wrapper, sys.executable, "-m", module, side, name, str(size), str(launches)
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or done.stderr:  # which is where Oclgrind puts its findings
        sys.exit(f"{name} failed on the {side} side:\n{done.stderr}")
    return json.loads(done.stdout)


def medians(sides, name, size, rounds):
    turns = [[cost(side, name, size) for side in sides] for _ in range(rounds)]
    return [
        {key: statistics.median(each[key] for each in costs) for key in costs[0]}
        for costs in zip(*turns, strict=True)
    ]


def beside_ordinary(report, name, rounds):
    costs = [medians(("ordinary", "sanitized"), name, size, rounds) for size in SIZES]
    for title, key, scale, unit, target in (
        ("time", "seconds", 1e3, "ms", 30),
        ("memory", "bytes", 2**-20, "MiB", 10),
    ):
        for size, (ordinary, sanitized) in zip(SIZES, costs, strict=True):
            report.figure(f"{title}, {size:,} threads, ordinary", ordinary[key] * scale, unit)
            report.figure(f"{title}, {size:,} threads, sanitized", sanitized[key] * scale, unit)
            ratio = sanitized[key] / ordinary[key]
            report.target(f"{title}, {size:,} threads, ratio", ratio, at_most=target)
        small, large = (sanitized[key] for _, sanitized in costs)
        report.target(f"{title}, sanitized, at ten times the size", large / small, at_most=LINEAR)


def beside_oclgrind(report, name, rounds):
    for size in OCLGRIND_SIZES:
        ours, theirs = (
            x["seconds"] for x in medians(("sanitized", "oclgrind"), name, size, rounds)
        )
        report.figure(f"time, {size:,} threads, sanitized", ours * 1e3, "ms")
        report.figure(f"time, {size:,} threads, Oclgrind", theirs * 1e3, "ms")
        report.target(f"time, {size:,} threads, faster", theirs / ours, at_least=10)


def main():
    peers = {"ordinary": beside_ordinary, "oclgrind": beside_oclgrind}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--beside", nargs="+", choices=peers, default=peers)
    arguments, report = parser.parse_args(), Report()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if "oclgrind" in arguments.beside and not shutil.which("oclgrind"):
        sys.exit("Oclgrind is not installed; on Debian: apt install oclgrind")
    for name in arguments.kernels:
        for peer in arguments.beside:
            report.begin(f"{name}, beside {peer}")
            peers[peer](report, name, arguments.rounds)


if __name__ == "__main__":
    main()
