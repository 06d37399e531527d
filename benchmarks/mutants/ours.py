"""Runs mutants on the CPU device, under its sanitizer."""

from typing import NamedTuple

import asyncrt

from . import sources
from .subject import Array

TIMEOUT = 20


class Finding(NamedTuple):
    error: asyncrt.KernelError
    lines: set[int]  # its own and that of a race's other access, as the subject numbers them

    def __str__(self):
        return f"{type(self.error).__name__} at {sorted(self.lines)}"


async def _load(device, family, folder):
    if not family[0].subject.is_triton:
        path, places = sources.write_cuda(family, folder)
        module = await device.compile(path)
        return [
            (module[f"{sources.namespace(mutant)}::{place.symbol}"], place)
            for mutant, place in zip(family, places, strict=True)
        ]
    compiled = [sources.compile_triton(mutant, folder) for mutant in family]
    return [((await device.load(each))[place.symbol], place) for each, place in compiled]


async def _argument(device, value):
    if not isinstance(value, Array):
        return value
    if value.below is None:
        return await device.empty(value.length, value.dtype)
    return await device.array(value.contents())


async def _launch(device, kernel, subject):
    arguments = [await _argument(device, each) for each in subject.arguments.values()]
    options = {"grid": subject.grid, "timeout": TIMEOUT}
    if not subject.is_triton:
        options |= {
            "block": subject.block,
            "shared_bytes": subject.shared_bytes,
            "cooperative": subject.cooperative,
        }
    await device.queue.launch(kernel, *arguments, **options)


async def findings_of(device, family, folder):
    """For each mutant a `Finding`, or `None`. Running out of time is no finding, and is raised."""
    findings = []
    for mutant, (kernel, place) in zip(family, await _load(device, family, folder), strict=True):
        try:
            await _launch(device, kernel, mutant.subject)
        except asyncrt.KernelTimeoutError:
            raise
        except asyncrt.KernelError as error:
            sides = filter(None, (error, getattr(error, "other", None)))
            lines = {place.own_line(each.file, each.line) for each in sides}
            findings.append(Finding(error, lines - {None}))
        else:
            findings.append(None)
    return findings
