"""What a GPU gave for memory_cases.py: a checksum of each case.

After changing the cases or their values, record them again on an sm_90 GPU:

    python -m tests.ptx.memory_record
"""

import asyncio
import json
import lzma
import zlib
from pathlib import Path

import numpy as np

import asyncrt

from .memory_cases import GROUPS, run

PATH = Path(__file__).with_suffix(".json.xz")


def checksum(case, rows):
    if case.type == "f64" and ".add" in case.text:  # PTX does not say which NaN a sum is
        rows = np.where(np.isnan(rows.view("f8")), 2**63 - 1, rows.view("i8"))
    return zlib.crc32(rows)


def checksums(outcomes):
    return {" ".join(map(str, case)): checksum(case, rows) for case, rows in outcomes.items()}


def read():
    return json.loads(lzma.decompress(PATH.read_bytes()))


async def main():
    results = {}
    async with asyncrt.open_device("cuda") as device:
        for group in GROUPS:
            results |= checksums(await run(device, group))
        record = {"model": device.info.model, "results": results}
    PATH.write_bytes(lzma.compress(json.dumps(record).encode()))


if __name__ == "__main__":
    asyncio.run(main())
