"""The reader of core dumps on damaged input, and the line tables that it relies on."""

import os
import random
import subprocess
import sys

import pytest

from asyncrt import _backends
from asyncrt._backends.cuda.locating import read_dump
from asyncrt._backends.evidence import Sighting, UnreadableError
from asyncrt._compiler.elf import Elf
from asyncrt._compiler.request import make_request

from .standin import KERNELS

DUMPER = f"""
import asyncrt, pathlib, sys
with asyncrt.blocking.open_device("cuda", isolated=True, core_dump=sys.argv[1]) as device:
    module, started = device.compile(pathlib.Path({str(KERNELS)!r})), device.create_signal()
    one = dict(grid=1, block=1)
    device.create_queue().launch(module["hold"], started, device.create_signal(), **one).detach()
    started.reaches(1).result()
    device.queue.launch(module["store"], None, 0, grid=1, block=64).detach()
"""


@pytest.fixture(scope="module")
def dump(standin_environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    command = [sys.executable, "-c", f"import asyncrt.blocking\n{DUMPER}", folder]
    subprocess.run(command, env=standin_environment, check=True, capture_output=True)
    (path,) = folder.iterdir()
    return path.read_bytes()


def read(data):
    with open(os.memfd_create("dump"), "wb") as file:
        file.write(data)
        file.flush()
        return read_dump(file.fileno(), range(1 << 64))


def test_a_sound_dump_shows_each_launch(dump):
    found = {each.kernel: each for each in read(dump)}
    assert (found["hold"].code, found["store"].code) == (None, 700)
    assert (
        found["store"].shape == (1, 1, 1, 64, 1, 1) and found["store"].order > found["hold"].order
    )
    assert [frame.symbol for frame in found["store"].frames] == ["store"]


def test_a_damaged_dump_is_read_or_refused(dump):
    chance, refused, rounds = random.Random(16), 0, 1500
    table_at = int.from_bytes(dump[40:48], "little")
    image_at = dump.rindex(b"\x7fELF")
    lines = bytes(Elf(dump[image_at:]).sections[".debug_line"].data)
    lines_at = dump.index(lines, image_at)
    regions = [
        range(len(dump)),
        range(600),  # the header, and the first tables
        range(table_at - 400, len(dump)),  # the last, and the list of them all
        range(image_at, image_at + 64),
        range(lines_at, lines_at + len(lines)),
    ]
    for _ in range(rounds):
        data, region = bytearray(dump), chance.choice(regions)
        for _ in range(chance.choice([1, 2, 8, 40])):
            at, width = chance.choice(region), chance.choice([1, 1, 4, 8])
            data[at : at + width] = chance.choice([bytes(8), b"\xff" * 8, chance.randbytes(8)])[
                :width
            ]
        if chance.random() < 0.1:
            del data[chance.randrange(len(data)) :]
        try:
            assert all(isinstance(each, Sighting) for each in read(data))
        except UnreadableError:
            refused += 1
    assert rounds / 10 < refused < rounds * 9 / 10


def test_line_tables_change_no_machine_code(cuda_headers):
    def code(name):
        image = _backends.compiler("cuda", "sm_90").compile(make_request(source, name=name))
        sections = Elf(image.binary).sections
        assert (".debug_line" in sections) == ('"' not in name)
        return {x: bytes(each.data) for x, each in sections.items() if x.startswith(".text.")}

    source = KERNELS.read_text().replace("assert(ok);", "")  # whose message has the file's name
    assert code("with.cu") == code('"without".cu')
