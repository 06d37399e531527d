"""Instructions that reach memory or other threads give what a GPU gave."""

import pytest

from asyncrt._backends.cpu.ptx import functions, instructions, translation
from asyncrt._backends.cpu.ptx.parser import parse

from . import memory_record
from .memory_cases import GROUPS, module_of, run

pytestmark = pytest.mark.loops("trio")

FAMILIES = ["movement", "memory", "atomics", "copies", "barriers", "warp", "control"]
# These end a thread, as test_library.py has them do, or need a kernel that is built for them.
ELSEWHERE = {"exit", "trap", "brkpt", "setmaxnreg"}


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("group", GROUPS)
async def test_every_case_gives_what_a_gpu_gave(device, group):
    if device.info.backend == "cuda" and device.info.architecture != "sm_90":
        pytest.skip("the record is of sm_90")
    recorded = memory_record.read()["results"]
    found = memory_record.checksums(await run(device, group))
    assert [case for case in found if found[case] != recorded[case]] == []


def test_every_form_has_a_case(monkeypatch):
    def noting(match, *rest):
        untried.discard(match.entry.form)
        return write(match, *rest)

    forms = [form for name in FAMILIES for form in getattr(instructions, name).FAMILY.forms]
    untried, write = {form for form in forms if form.opcode not in ELSEWHERE}, functions.statement
    monkeypatch.setattr(functions, "statement", noting)
    cases = [case for group in GROUPS.values() for case in group()]
    kernels = [f"case_{number}" for number in range(len(cases))]
    translation.translate(parse(module_of(cases).decode()), kernels, [])
    assert sorted((form.pattern, form.operands) for form in untried) == []
