"""What a GPU gave for scalar_cases.py: a checksum of each case, or samples if it is approximate.

After changing the cases or their values, record them again on an sm_90 GPU:

    python -m tests.ptx.scalar_record
"""

import asyncio
import json
import lzma
import re
import zlib
from pathlib import Path

import numpy as np

import asyncrt

from .scalar_cases import FAMILIES, run
from .scalar_values import EDGES, ROWS, as_floats

PATH = Path(__file__).with_suffix(".json.xz")
SAMPLED = np.r_[:EDGES, EDGES:ROWS:13]  # rows; the first have every edge of the first operand

# These give the host's NaN. On a GPU it depends on how ptxas orders and merges instructions.
ANY_NAN = re.compile(r"(add|sub|mul|fma|mad|div|rcp|sqrt|abs|neg)\S*\.f(32|64) ")


def is_approximate(case):
    return ".approx" in case.text or ".full" in case.text


def checksum(case, results):
    if ANY_NAN.match(case.text):
        results = np.where(np.isnan(as_floats(results, case.results[0][1])), 2**63 - 1, results)
    return zlib.crc32(results.astype("<u8"))


def read():
    return json.loads(lzma.decompress(PATH.read_bytes()))


def write(model, outcomes):
    entries = {
        case.text: results[0, SAMPLED].tolist() if is_approximate(case) else checksum(case, results)
        for case, results in outcomes.items()
    }
    PATH.write_bytes(lzma.compress(json.dumps({"model": model, "results": entries}).encode()))


async def main():
    outcomes = {}
    async with asyncrt.open_device("cuda") as device:
        for family in FAMILIES:
            outcomes |= await run(device, family)
        write(device.info.model, outcomes)


if __name__ == "__main__":
    asyncio.run(main())
