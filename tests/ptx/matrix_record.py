"""What a GPU gave for matrix_cases.py: a checksum of each case, and samples of sums that round.

After changing the cases or their values, record them again on an sm_90 GPU:

    python -m tests.ptx.matrix_record
"""

import asyncio
import json
import lzma
import zlib
from pathlib import Path

import asyncrt

from .matrix_cases import FAMILIES, FLOAT_TRIALS, cases, run

PATH = Path(__file__).with_suffix(".json.xz")


def summary(case, results):
    if case.trials is not FLOAT_TRIALS:
        return zlib.crc32(results), []
    registers = results[-1]["d"][::5].astype("u4")  # of seven lanes
    sums = registers.view("f2" if case.result_type == "f16" else "f4")
    return zlib.crc32(results[:-1]), sums.ravel().tolist()


async def summaries(device, family):
    chosen = cases(FAMILIES[family])
    return {x: summary(x, y) for x, y in zip(chosen, await run(device, chosen), strict=True)}


def read():
    return json.loads(lzma.decompress(PATH.read_bytes()))


def write(model, found):
    record = {"model": model, "results": {case.name: each for case, each in found.items()}}
    PATH.write_bytes(lzma.compress(json.dumps(record).encode()))


async def main():
    found = {}
    async with asyncrt.open_device("cuda") as device:
        for family in FAMILIES:
            found |= await summaries(device, family)
        write(device.info.model, found)


if __name__ == "__main__":
    asyncio.run(main())
