"""The examples, run as a user runs them."""

import asyncio
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent


def needs(package):
    absent = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(absent, reason=f"needs the {package} package")


def example(name):
    return [sys.executable, ROOT / "examples" / name]


@pytest.fixture
def environment(device_options):
    return {**os.environ, "ASYNCRT_DEVICE": device_options["name"]}


@pytest.fixture
def run(environment):
    def run(*command, status=0):
        ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=170)
        assert ran.returncode == status, ran.stderr
        return ran

    return run


@pytest.mark.isolated
def test_saxpy(run):
    output = run(*example("saxpy.py")).stdout
    assert "MemoryFaultError" in output
    assert output.endswith("and the device goes on: [0. 3. 6. 9.]\n")


@needs("tqdm")
@pytest.mark.isolated  # which only keeps it to one run for each back end
@pytest.mark.parametrize("size", [0, 1, (22 << 20) + 13])
def test_pipeline(run, tmp_path, size):
    source, target, trace = (tmp_path / name for name in ("é in.raw", "é out.raw", "a trace.json"))
    samples = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    samples.tofile(source)
    ran = run(*example("pipeline.py"), source, target, "--trace", trace)
    table = np.rint(255 * (np.arange(256) / 255) ** 2.2).astype("u1")
    assert target.read_bytes() == table[samples].tobytes()
    events = json.loads(trace.read_text())["traceEvents"]
    assert sum(each["name"] == "linearize" for each in events) == -(-size // (4 << 20))
    assert "100%" in ran.stderr or not size


@needs("tqdm")
@pytest.mark.devices("cpu")
def test_pipeline_explains_a_bad_file_and_harms_none(run, tmp_path):
    (data := tmp_path / "data").write_bytes(b"precious")
    for source, target, reason in [
        (tmp_path / "absent", data, "No such file"),
        (data, data, "is the input too"),
        (data, "/dev/full", "No space left"),
    ]:
        complaint = run(*example("pipeline.py"), source, target, status=1).stderr
        assert reason in complaint and "Traceback" not in complaint
        assert data.read_bytes() == b"precious"


@needs("tqdm")
@needs("matplotlib")
@pytest.mark.devices("cpu")
def test_a_pipelines_trace_is_drawn(run, tmp_path):
    source, trace, picture = (tmp_path / name for name in ("in", "trace.json", "trace.png"))
    source.write_bytes(bytes(100))
    run(*example("pipeline.py"), source, tmp_path / "out", "--trace", trace)
    run(sys.executable, ROOT / "docs" / "plot_trace.py", trace, picture)
    assert picture.read_bytes().startswith(b"\x89PNG")


@needs("tqdm")
@needs("matplotlib")
@pytest.mark.isolated
def test_tune(run, tmp_path):
    picture = tmp_path / "é tune.png"
    choices = ["--size=128", "--tile", "32", "96", "--work", "2", "6", "--depth", "16", "24"]
    ran = run(*example("tune.py"), *choices, "--plot", picture)
    rows = [re.split(" {2,}", line.strip())[:4] for line in ran.stdout.splitlines()[1:]]
    assert [" ".join(row) for row in rows] == [
        "32 2 16 right",
        "32 2 24 wrong",
        *(f"32 6 {depth} does not compile" for depth in (16, 24)),
        *(f"96 2 {depth} does not fit" for depth in (16, 24)),
        *(f"96 6 {depth} faults" for depth in (16, 24)),
    ]
    assert "WORK must divide TILE" in ran.stdout and "100%" in ran.stderr
    assert picture.read_bytes().startswith(b"\x89PNG")


@needs("aiohttp")
@pytest.mark.isolated
def test_service(environment):
    import aiohttp

    good = [(f"n={n}&n=999", 200, {"primes": [p, 7919]}) for n, p in enumerate([2, 3, 5, 7])]
    malformed = {"error": "give n=INTEGER, 1 to 1024 times"}
    cases = [
        *good * 3,
        ("n=3&n=-1", 400, {"error": "KernelAssertionError"}),
        *good * 3,
        ("n=1000000000000", 500, {"error": "MemoryFaultError"}),
        *good * 3,
        *((query, 400, malformed) for query in ("", "n=x", f"n={10**30}", "n=1&" * 1025)),
    ]

    async def ask(session, query):
        async with session.get(f"/primes?{query}") as response:
            return query, response.status, await response.json()

    async def ask_all(url):
        async with aiohttp.ClientSession(url) as session:
            return await asyncio.gather(*(ask(session, query) for query, _, _ in cases))

    command = [*example("service.py"), "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as service:
        try:
            url = service.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert asyncio.run(ask_all(url)) == cases
            service.send_signal(signal.SIGINT)
            assert service.wait(30) == 0
        finally:
            service.kill()


@needs("ray")
@pytest.mark.devices("cpu")
def test_ray_actors(run):
    output = run(
        sys.executable, ROOT / "tests" / "ray_cluster.py", *example("ray_actors.py")
    ).stdout
    for line in (
        "KernelAssertionError in count_primes",
        "MemoryFaultError in count_primes",
        "78,498 primes below 1,000,000",
    ):
        assert line in output.splitlines()
