"""The C++ for an instruction of the table."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .instructions import TABLE
from .operands import SINK, Address, Name, Operand, WithPredicate, read_operands
from .syntax import Instruction, PtxError, quoted
from .table import Entry, Role
from .unsupported import unsupported
from .values import Values

_FIELD = re.compile(r"\$(\w+)")
_PART = re.compile(r"b[0-7]{1,4}|h[0-3]{1,2}")  # of a register, for the video instructions


class Candidate(NamedTuple):
    entry: Entry
    roles: Sequence[Role]


class Match(NamedTuple):
    """An instruction's entry in the table, and its operand for each role, if it has one."""

    entry: Entry
    pairs: Sequence[tuple[Role, Operand | None]]


@functools.lru_cache(maxsize=4096)
def _candidates(mnemonic: str) -> Sequence[Candidate]:
    return [Candidate(x, x.form.operands_for(x.modifiers)) for x in TABLE.find(mnemonic)]


def match_instruction(instruction: Instruction, values: Values) -> Match:
    if not (candidates := _candidates(instruction.mnemonic)):
        raise unsupported(f"the instruction {quoted(instruction.mnemonic)}", instruction.mnemonic)
    operands = read_operands(instruction.operands)
    for entry, roles in candidates:
        if (pairs := _paired(roles, operands, values)) is not None:
            return Match(entry, pairs)
    raise PtxError(f"these are not the operands of {quoted(instruction.mnemonic)}")


def _paired(
    roles: Sequence[Role], operands: Sequence[Operand], values: Values
) -> list[tuple[Role, Operand | None]] | None:
    spare = len(operands) - sum(not role.optional for role in roles)
    if spare < 0 or len(operands) > len(roles):
        return None
    pairs, rest = list[tuple[Role, Operand | None]](), iter(operands)
    for role in roles:
        operand = next(rest) if spare > 0 or not role.optional else None
        spare -= role.optional
        if operand is not None and not _fits(role, operand, values):
            return None
        pairs.append((role, operand))
    return pairs


def _fits(role: Role, operand: Operand, values: Values) -> bool:
    if isinstance(operand, WithPredicate):
        return bool(role.predicate) and _fits(role, operand.value, values)
    if role.is_address or isinstance(operand, Address):
        return role.is_address and isinstance(operand, Address)
    members = values.members(operand)
    return len(members) == (role.length or 1) and all(values.suits(x, role.type) for x in members)


def statement(match: Match, values: Values, amend: Callable[[str], str] | None = None) -> str:
    """`amend` may change the form's code, in which the operands are still `$a` and the like."""
    (entry, pairs), fields, parts = match, {}, {}
    results: list[tuple[Role, Operand]] = []
    for role, operand in pairs:
        fields[f"has_{role.name}"] = str(operand is not None).lower()
        if isinstance(operand, Name) and operand.sign == "-" and entry.form.opcode == "vmad":
            operand, parts[f"minus_{role.name}"] = operand._replace(sign=""), "-"
        if role.suffix:
            operand, parts[role.suffix] = _without_part(operand)
        if role.written:
            predicate = SINK
            if isinstance(operand, WithPredicate):
                operand, predicate = operand
            results.append((role, SINK if operand is None else operand))
            if role.predicate:
                fields[f"has_{role.predicate}"] = str(predicate != SINK).lower()
                results.append(
                    (role._replace(name=role.predicate, type="pred", length=None), predicate)
                )
        else:
            fields[role.name] = _argument(role, operand, values)

    # Only now, since an instruction reads its registers before it replaces any.
    before, after = "", ""
    for role, operand in results:
        fields[role.name] = name = f"out_{role.name}"
        before += f"{_type_of(role)} {name}{{}}; "
        for at, member in enumerate(values.members(operand)):
            after += values.write(member, role.type, f"{name}.at[{at}]" if role.length else name)

    code, words = entry.form.code_for({**entry.modifiers, **parts})
    fields = {**words, **parts, **fields}
    if not code.endswith((";", "}")):
        code = f"${pairs[0][0].name} = {code};"
    code = _FIELD.sub(lambda field: fields[field[1]], amend(code) if amend else code)
    return f"{{ {before}{code} {after}}}"


def _without_part(operand: Operand | None) -> tuple[Operand | None, str]:
    if isinstance(operand, Name) and _PART.fullmatch(operand.suffix):
        return operand._replace(suffix=""), operand.suffix
    return operand, ""


def _argument(role: Role, operand: Operand | None, values: Values) -> str:
    if operand is None:
        return "nullptr" if role.is_address else f"{_type_of(role)}{{}}"
    if isinstance(operand, Address):
        return values.pointer(operand, role.type)
    members = [values.read(each, role.type) for each in values.members(operand)]
    return f"({_type_of(role)}{{{', '.join(members)}}})" if role.length else members[0]


def _type_of(role: Role) -> str:
    return f"vec<{role.type}, {role.length}>" if role.length else role.type
