"""Instructions that compute on registers give what a GPU gave. On a GPU this checks the record."""

import numpy as np
import pytest

import asyncrt

from . import scalar_record
from .scalar_cases import FAMILIES, cases, run
from .scalar_record import SAMPLED
from .scalar_values import as_floats, column

pytestmark = [pytest.mark.devices("cpu", "cuda"), pytest.mark.loops("trio")]

# Relative and absolute, by the end of a mnemonic. The absolute ones are a subnormal's last place.
TOLERANCES = {
    "tanh.approx.f32": (2**-15, 0),
    "lg2.approx.f32": (2**-21, 2**-22),
    "lg2.approx.ftz.f32": (2**-21, 2**-22),
    ".f32": (2**-21, 2**-149),
    ".ftz.f64": (2**-19, 0),
    ".f64": (2**-51, 0),
    ".f16": (2**-10, 2**-24),
    ".bf16": (2**-7, 2**-133),
}


def is_close(case, results, recorded):
    mnemonic, name = case.text.split()[0].removesuffix("x2"), case.results[0][1]
    found, wanted = as_floats(results[0, SAMPLED], name), as_floats(np.array(recorded, "u8"), name)
    relative, absolute = next(x for end, x in TOLERANCES.items() if mnemonic.endswith(end))
    if mnemonic.startswith(("sin", "cos")):  # a GPU's error grows with the angle
        angles = as_floats(column(name, 0)[SAMPLED], name)
        absolute = 2**-20 + 2**-22 * np.nan_to_num(abs(angles))
    with np.errstate(invalid="ignore"):
        is_near = np.isfinite(wanted) & (abs(found - wanted) <= absolute + relative * abs(wanted))
    is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    zeros = (found == 0) & (wanted == 0)
    return (is_near | is_same).all() and (np.signbit(found) == np.signbit(wanted))[zeros].all()


def agrees(case, results, recorded):
    if scalar_record.is_approximate(case):
        return is_close(case, results, recorded)
    return scalar_record.checksum(case, results) == recorded


@pytest.mark.parametrize("family", FAMILIES)
async def test_every_spelling_gives_what_a_gpu_gave(device, family):
    if device.info.backend == "cuda" and device.info.architecture != "sm_90":
        pytest.skip("the record is of sm_90")
    recorded, outcomes = scalar_record.read()["results"], await run(device, family)
    assert [x.text for x in cases(family) if not agrees(x, outcomes[x], recorded[x.text])] == []


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("vadd.u32.u32.u32 %r, %r.b4, %r", "no selector `.b4`"),
        ("vadd2.u32.u32.u32 %r, %r.b3210, %r, %r", "no selector `.b3210`"),
        ("vadd4.u32.u32.u32 %r.h0, %r, %r, %r", "no selector `.h0`"),
        ("vadd.u32.u32.u32 %r, %r, %r, %r", "a part of the result"),
        ("vadd.u32.u32.u32 %r, -%r, %r", "should be a register or a number"),
        ("add.rn.f32.f16 %r, %r, %r", "does not support the instruction `add.rn.f32.f16`"),
    ],
)
async def test_what_has_no_meaning_here_is_refused(device, instruction, message):
    head = ".version 8.2\n.target sm_90\n.address_size 64\n"
    text = f"{head}.visible .entry kernel()\n{{\n.reg .b32 %r;\n{instruction};\n}}\n"
    with pytest.raises(asyncrt.CompileError, match=message):
        await device.load(text.encode())
