"""Serves a language model over HTTP. A request that faults on the GPU fails alone.

python examples/model_server.py [--model distilbert/distilgpt2] [--port 8080]
curl http://127.0.0.1:8080/generate -d '{"text": "The capital of France is", "count": 8}'
curl http://127.0.0.1:8080/generate -d '{"tokens": [464, 99999]}'   # 400: a token out of range

It needs the packages torch, transformers and aiohttp.
"""

import argparse
import asyncio
import contextlib

import torch
import transformers
from aiohttp import web

import asyncrt

MAX_COUNT = 256


def generate(model, tokens, count):
    """Runs in the engine. Nothing checks the tokens, so a bad one fails an assert on the GPU."""
    given = torch.tensor([tokens], device=model.device)
    output = model.generate(
        given, attention_mask=torch.ones_like(given), max_new_tokens=count, do_sample=False
    )
    return output[0, len(tokens) :].tolist()


def warm_up(model):
    """Runs once in each engine, so that a standby's first answer is as quick as any."""
    generate(model, [0, 0], 2)
    return model


def read_request(body, tokenizer):
    tokens = tokenizer.encode(body["text"]) if "text" in body else body["tokens"]
    count = body.get("count", 16)
    if not (tokens and all(type(x) is int for x in [*tokens, count]) and 0 < count <= MAX_COUNT):
        raise ValueError
    return tokens, count


async def serve(device, name, port):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device.info.name)
    # The weights stay in this program's memory, and each engine maps them.
    model = await device.place(warm_up, model)

    async def answer(request):
        try:
            tokens, count = read_request(await request.json(), tokenizer)
        except (AttributeError, KeyError, TypeError, ValueError):
            usage = f'send JSON with "text" or "tokens", and a "count" from 1 to {MAX_COUNT}'
            return web.json_response({"error": usage}, status=400)
        try:
            # On one queue, a fault has one suspect, and the requests behind it run afterwards.
            new = await device.queue.run(generate, model, tokens, count, timeout=60)
        except Exception as error:
            is_the_clients = isinstance(error, asyncrt.TrapError | IndexError | ValueError)
            report = {"error": type(error).__name__, "message": str(error).partition("\n")[0]}
            return web.json_response(report, status=400 if is_the_clients else 500)
        return web.json_response({"tokens": new, "text": tokenizer.decode(new)})

    app = web.Application()
    app.router.add_post("/generate", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        print(f"serving on http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


async def main(name, port):
    async with asyncrt.open_device(isolated=True, standby=True) as device:
        await serve(device, name, port)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--model", default="distilbert/distilgpt2", help="its name, or a folder")
parser.add_argument("--port", type=int, default=8080, help="0 picks a free one")
options = parser.parse_args()
try:
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(options.model, options.port))
except OSError as error:  # no such model, or the port is taken
    parser.exit(1, f"{error}\n")
