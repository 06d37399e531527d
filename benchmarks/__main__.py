"""`python -m benchmarks`. The sections options, memory, stalls and growth run on any device. The
others need an NVIDIA GPU, CuPy, cuda.core and cc, and tensors needs PyTorch too. So do functions,
with transformers, and timing and candidates, with Triton."""

import argparse
import json
import sys
from pathlib import Path

import asyncrt

from .patterns import PATTERNS
from .sections import AGAINST_PEERS, ON_ANY_DEVICE, jobs_of, run_apart
from .stalls import GROUPS

SECTIONS = AGAINST_PEERS | ON_ANY_DEVICE


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all that the device has)")
    add("--json", type=Path, help="also write the figures to this file")
    add("--limit", type=positive, default=600, help="seconds for each process (default: 600)")
    add = parser.add_argument_group(", ".join(ON_ANY_DEVICE)).add_argument
    add("--device", default="cuda", help="as for open_device (default: cuda)")
    add(
        "--isolated",
        action=argparse.BooleanOptionalAction,
        help="default on a GPU: both, of which stalls takes one for each loop",
    )
    add = parser.add_argument_group("stalls").add_argument
    add("--stalls", nargs="+", choices=GROUPS, default=list(GROUPS), help="default: all")
    add("--mebibytes", type=positive, default=2048, help="of a large buffer (default: 2048)")
    add("--blocks", type=positive, default=400, help="of a flood (default: 400)")
    add("--queued", type=positive, default=100_000, help="in a backlog (default: 100000)")
    add = parser.add_argument_group("growth").add_argument
    names = list(PATTERNS)
    add("--patterns", nargs="+", choices=names, default=names, metavar="P", help=", ".join(names))
    add("--size", type=positive, default=1000, help="the smaller of the two (default: 1000)")
    add("--turns", type=positive, help="for each pattern (default: up to 5, as time allows)")
    return parser


def main():
    parser = make_parser()
    settings = parser.parse_args()
    if unknown := set(settings.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}")
    possible = SECTIONS if settings.device in ("cuda", "cuda:0") else ON_ANY_DEVICE
    if impossible := set(settings.sections) - set(possible):
        parser.error(f"the section {impossible.pop()!r} runs only with --device cuda")
    if settings.device == "cpu" and settings.isolated is False:
        parser.error("the CPU device is always isolated")
    devices = asyncrt.devices()
    found = [info for info in devices if settings.device in (info.name, info.backend)]
    if not found:
        names = ", ".join(info.name for info in devices)
        parser.error(f"there is no device {settings.device!r}; give --device one of: {names}")
    print(found[0].model, flush=True)

    figures, failures = {}, []
    for name in settings.sections or possible:
        for job in jobs_of(name, settings):
            reported, failure = run_apart(job, settings.limit)
            for title, values in reported.items():
                figures.setdefault(title, {}).update(values)
            if settings.json:
                settings.json.write_text(json.dumps(figures, indent=1))
            if failure:
                failures.append(f"FAILED: {job} {failure}")
    if failures:
        sys.exit("\n".join(failures))


main()
