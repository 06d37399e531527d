"""The examples of `run`, as a user runs them."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from stress import processes

from .kit import ROOT, run_python

pytestmark = [pytest.mark.isolated, pytest.mark.devices("cpu", "cuda")]
EXAMPLES = ROOT / "examples"


def save_a_small_model(folder, torch):
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 1.0}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    (model := transformers.GPT2LMHeadModel(config).eval()).save_pretrained(folder)
    return model


def test_model_server(torch, where, tmp_path):
    aiohttp = pytest.importorskip("aiohttp")
    model = save_a_small_model(folder := tmp_path / "é model", torch).to(where)

    def good(first):
        given = torch.tensor([[first, 7]], device=where)
        new = model.generate(given, max_new_tokens=4, do_sample=False)[0, 2:].tolist()
        body = {"tokens": [first, 7]} if first % 2 else {"text": f"w{first} w7"}
        return json.dumps({**body, "count": 4}), 200, new

    sound = [good(first) for first in range(8)]
    assert len({str(each[2]) for each in sound}) > 1
    bad = '{"tokens": [3, 50]}', 400, "IndexError" if where == "cpu" else "TrapError"
    usage = 'send JSON with "text" or "tokens", and a "count" from 1 to 256'
    malformed = ["{", "[]", "{}", '{"tokens": [1.5]}', '{"text": 5}', '{"text": "w1", "count": 0}']
    cases = [*sound, bad, *sound, bad, *sound, *((each, 400, usage) for each in malformed)]

    async def ask(session, body):
        async with session.post("/generate", data=body) as response:
            answer = await response.json()
            return body, response.status, answer.get("error") or answer["tokens"]

    async def ask_all(url):
        async with aiohttp.ClientSession(url) as session:
            return await asyncio.gather(*(ask(session, body) for body, _, _ in cases))

    command = [sys.executable, EXAMPLES / "model_server.py", "--model", folder, "--port", "0"]
    environment = {**os.environ, "ASYNCRT_DEVICE": where}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            shutil.rmtree(folder)  # so nothing can load the weights again
            assert asyncio.run(ask_all(url)) == cases
            if where == "cpu":  # where no token ends an engine
                processes.kill({min(processes.children(server.pid))})
                assert asyncio.run(ask_all(url))[-15:] == cases[-15:]
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
        finally:
            server.kill()


def verdicts_in(output):
    rows = re.findall(r"^(.+\.(?:py|cu))  +(\w.*?)  +(\S.*)$", output, re.MULTILINE)
    for _, verdict, detail in rows:
        assert bool(re.fullmatch(r"[\d.]+ µs", detail)) == (verdict == "right"), detail
    return {name: verdict for name, verdict, _ in rows}


def test_evaluate(torch, where, tmp_path):
    folder = shutil.copytree(EXAMPLES / "candidates", tmp_path / "é candidates")
    plain, clamp = ((folder / x).read_text() for x in ("cuda_plain.cu", "torch_clamp.py"))
    nap = "asyncrt::sleep(20'000'000'000); if"
    for name, source in {
        "cuda_hang.cu": plain.replace("if", nap),
        "cuda_in_place.cu": plain.replace("const ", "").replace("out[i] =", "out[i] = x[i] ="),
        "cuda_cast.cu": plain.replace("out[i] =", "out[i] = ((float*)x)[i] ="),
        "torch é.py": clamp,
        "torch_hang.py": clamp.replace("return", "__import__('time').sleep(99); return"),
        "torch_nan.py": clamp.replace("(x + y)", "(x * torch.nan)"),
        "torch_shape.py": clamp.replace("(x + y)", "(x + y)[1:]"),
        "torch_syntax.py": clamp.replace("def ", "fed "),
        "triton_typo.py": (folder / "triton_blocks.py").read_text().replace("maximum", "most"),
    }.items():
        (folder / name).write_text(source, "utf-8-sig", newline="\r\n")
    on_gpu = where != "cpu"
    if not on_gpu:
        for each in folder.glob("triton*"):
            each.unlink()
    command = [
        sys.executable,
        EXAMPLES / "evaluate.py",
        folder,
        "--timeout",
        str(8 if on_gpu else 2),
    ]
    environment = {**os.environ, "ASYNCRT_DEVICE": where}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=170)
    assert ran.returncode == 0 and "100%" in ran.stderr, ran.stderr
    expected = {
        "cuda_bad_index.cu": "faults",
        "cuda_cast.cu": "overwrites its input",
        "cuda_hang.cu": "hangs",
        "cuda_in_place.cu": "overwrites its input",
        "cuda_no_relu.cu": "wrong",
        "cuda_plain.cu": "right",
        "cuda_typo.cu": "does not compile",
        "torch é.py": "right",
        "torch_bad_index.py": "faults" if on_gpu else "raises",
        "torch_clamp.py": "right",
        "torch_exit.py": "exits",
        "torch_hang.py": "hangs",
        "torch_in_place.py": "overwrites its input",
        "torch_nan.py": "wrong",
        "torch_shape.py": "wrong",
        "torch_syntax.py": "does not compile",
        "triton_bad_index.py": "faults",
        "triton_blocks.py": "right",
        "triton_typo.py": "does not compile",
    }
    assert verdicts_in(ran.stdout) == {x: y for x, y in expected.items() if (folder / x).exists()}


@pytest.mark.devices("cpu")
def test_evaluate_on_ray(torch, where, tmp_path):
    pytest.importorskip("ray")
    expected = {"cuda_bad_index.cu": "faults", "torch_clamp.py": "right", "torch_exit.py": "exits"}
    for name in "reference.py", *expected:
        shutil.copy(EXAMPLES / "candidates" / name, tmp_path)
    command = [sys.executable, EXAMPLES / "evaluate.py", tmp_path, "--ray"]
    output = run_python(ROOT / "tests/ray_cluster.py", *command, ASYNCRT_DEVICE=where)
    assert verdicts_in(output) == expected


def test_a_short_stress(torch, where):
    options = ["--device", where, "--count", "2000", "--shared-gpu"]
    assert run_python("-Werror", "-m", "stress.functions", *options).startswith("ok")


def test_evaluate_takes_nan_as_a_value(torch, where, tmp_path):
    source = (EXAMPLES / "candidates/reference.py").read_text().replace("16), ", "16).log(), ")
    assert ".log()" in source
    (tmp_path / "reference.py").write_text(source)
    (tmp_path / "same.py").write_text(source.replace("Model(", "ModelNew("))
    output = run_python(EXAMPLES / "evaluate.py", tmp_path, ASYNCRT_DEVICE=where)
    assert verdicts_in(output) == {"same.py": "right"}
